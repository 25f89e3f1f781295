package certs

import (
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, files Files) *Store {
	t.Helper()
	s, err := Open(files, slog.New(slog.DiscardHandler))
	must(t, err)
	return s
}

func issue(a *servers.Authority, names ...string) (p Pair) {
	p.CertFile, p.KeyFile = a.Issue(names...)
	return p
}

// serve returns a function that connects to a server of these files, and returns the name in its certificate.
func serve(t *testing.T, files Files) func(client Files) (string, error) {
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	listener := open(t, files).Listen(plain)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Write([]byte{1})
			_ = conn.Close()
		}
	}()
	return func(client Files) (string, error) {
		conn, err := open(t, client).Dial(t.Context(), "tcp", plain.Addr().String())
		if err != nil {
			return "", err
		}
		defer conn.Close()
		_, err = io.ReadFull(conn, make([]byte, 1))
		return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName, err
	}
}

// replace copies a file as an editor on Windows might save it.
func replace(t *testing.T, path, with string) {
	text, err := os.ReadFile(with)
	must(t, err)
	must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(text), "\n", " \r\n  ")), 0o600))
}

func TestAServerFollowsItsFilesAndOutlastsHalfAChange(t *testing.T) {
	a := servers.NewAuthority(t)
	live, next := issue(a, "old", "127.0.0.1"), issue(a, "new", "127.0.0.1")
	connect := serve(t, Files{Pair: live})
	want := func(name string) {
		t.Helper()
		if got, err := connect(Files{CAFile: a.File}); err != nil || got != name {
			t.Fatalf("got %q, %v; want %s", got, err, name)
		}
	}
	want("old")
	replace(t, live.CertFile, next.CertFile)
	want("old")
	must(t, os.Remove(live.KeyFile))
	want("old")
	replace(t, live.KeyFile, next.KeyFile)
	want("new")
}

func TestEachEndMustProveItself(t *testing.T) {
	ours, theirs := servers.NewAuthority(t), servers.NewAuthority(t)
	connect := serve(t, Files{Pair: issue(ours, "vmhost"), CAFile: ours.File})
	own := issue(ours, "gateway")
	if _, err := connect(Files{own, ours.File, "vmhost"}); err != nil {
		t.Error(err)
	}
	for name, client := range map[string]Files{
		"no certificate":      {Pair{}, ours.File, "vmhost"},
		"a stranger's":        {issue(theirs, "gateway"), ours.File, "vmhost"},
		"another authority":   {own, theirs.File, "vmhost"},
		"an uncertified name": {own, ours.File, ""},
	} {
		if _, err := connect(client); err == nil {
			t.Errorf("%s: connected", name)
		}
	}
}

func TestUnusableFilesAreNamed(t *testing.T) {
	a := servers.NewAuthority(t)
	one, other := issue(a, "one"), issue(a, "other")
	for mention, files := range map[string]Files{
		"go together":        {Pair: Pair{CertFile: one.CertFile}},
		"does not match":     {Pair: Pair{one.CertFile, other.KeyFile}},
		"has no certificate": {CAFile: one.KeyFile},
		"missing.pem":        {CAFile: "missing.pem"},
	} {
		if _, err := Open(files, nil); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want %q", err, mention)
		}
	}
	if (Mutual{Files{Pair: one}}).Check() == nil {
		t.Error("mutual TLS needs no authority")
	}
}

func TestRootsHaveEveryAuthorityOfJoinedFiles(t *testing.T) {
	var joined string
	want, err := Roots()
	must(t, err)
	for range 2 {
		file := servers.NewAuthority(t).File
		must(t, Trust(want, file))
		text, err := os.ReadFile(file)
		must(t, err)
		joined += "\ufeff" + strings.ReplaceAll(string(text), "\n", " \r\n")
	}
	path := filepath.Join(t.TempDir(), "joined.pem")
	must(t, os.WriteFile(path, []byte(joined), 0o600))
	got, err := Roots(path)
	must(t, err)
	if !got.Equal(want) {
		t.Error("an authority is missing")
	}
}
