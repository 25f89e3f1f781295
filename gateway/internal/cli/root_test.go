package cli

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/protocol"
)

func runBerth(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	root := Root("test")
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&errOut)
	return Execute(t.Context(), root), out.String(), errOut.String()
}

func emptyDataDir(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("BERTH_DATA", dir)
	t.Setenv("BERTH_URL", "")
	t.Setenv("BERTH_TOKEN", "")
	return dir
}

// serveLocally leaves a data folder as "berth up" would, with handler at its URL.
func serveLocally(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	t.Helper()
	dir := emptyDataDir(t)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	if err := os.WriteFile(urlFile(dir), []byte("\uFEFF"+server.URL+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if code, _, stderr := runBerth(t, "token"); code != 0 {
		t.Fatal(stderr)
	}
	return server
}

func TestMistakesOfUsageExitWith2InOneLine(t *testing.T) {
	emptyDataDir(t)
	for _, line := range []string{
		"shel", "ls a b", "rm", "ls --nope", "create --env A", "create --idle-timeout soon", "create --memory -1",
		"token --scope watch", "token --scope root", "token --ttl 0", "token --tenant a/b",
		"shell --detach-key ctrl-m", "shell --terminal ../x",
		"code", "code a 1 -f b", "code a -l r 1", "code a --context ../x 1", "code a \xff", "context rm a",
		"restart", "resume a --from memory", "create --on-incompatible restore", "update a --on-incompatible never",
		"update a --network-mib 0", "update a --packages-mib -1", "create --network-kib-per-second fast",
	} {
		code, _, stderr := runBerth(t, strings.Fields(line)...)
		if code != exitUsage || !strings.HasPrefix(stderr, "berth: ") || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%s: exit %d, %q", line, code, stderr)
		}
	}
}

func TestNothingRunningSaysWhatToDo(t *testing.T) {
	emptyDataDir(t)
	if code, _, stderr := runBerth(t, "ls"); code != ExitFailure || !strings.Contains(stderr, `no "berth up" has run`) {
		t.Errorf("never started: exit %d, %q", code, stderr)
	}
	// A port that is given up may go to another program.
	// Nobody listens on that of a connection's near end, or is given it.
	held, err := net.Dial("tcp", serveLocally(t, http.NotFound).Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	err = os.WriteFile(urlFile(os.Getenv("BERTH_DATA")), []byte("http://"+held.LocalAddr().String()), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	if code, _, stderr := runBerth(t, "ls"); code != ExitFailure || !strings.Contains(stderr, `start "berth up"`) {
		t.Errorf("stopped: exit %d, %q", code, stderr)
	}
}

func TestLocalTokenGoesOnlyToTheLocalURL(t *testing.T) {
	var strays atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
	defer other.Close()
	local := serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.Count(r.Header.Get("Authorization"), ".") == 2 {
			_, _ = io.WriteString(w, `{"sessions":[]}`)
		}
	})
	code, _, stderr := runBerth(t, "ls", "--url", other.URL)
	if code != ExitFailure || !strings.Contains(stderr, "BERTH_TOKEN") || strays.Load() != 0 {
		t.Errorf("another URL: exit %d, %q, %d requests", code, stderr, strays.Load())
	}
	if code, stdout, stderr := runBerth(t, "ls", "--json", "--url", local.URL+"/"); code != 0 || stdout != "[]\n" {
		t.Errorf("the local URL: exit %d, %q, %q", code, stdout, stderr)
	}
}

func TestListedTextStaysText(t *testing.T) {
	serveLocally(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(protocol.SessionList{Sessions: []protocol.Session{{
			ID:       "s_1",
			Settings: protocol.Settings{Metadata: map[string]string{"k": "\x1b[2J\u009b\u202e\n\t日本"}},
			AwakeFor: []protocol.Hold{{Kind: "job", Process: "main"}},
		}}})
	})
	_, table, _ := runBerth(t, "ls")
	if !strings.Contains(table, `k=\x1b[2J\u009b\u202e\n\t日本`) || !strings.Contains(table, "job main") {
		t.Errorf("the table is %q", table)
	}
	if _, text, _ := runBerth(t, "ls", "--json"); strings.ContainsAny(text, "\x1b\u009b") || !json.Valid([]byte(text)) {
		t.Errorf("the JSON is %q", text)
	}
}

func TestOneFailureDoesNotStopTheRest(t *testing.T) {
	serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/b") {
			http.NotFound(w, r)
		}
	})
	code, stdout, stderr := runBerth(t, "rm", "a", "b", " c\r")
	if code != ExitFailure || stdout != "a terminated\nc terminated\n" || !strings.HasPrefix(stderr, "berth: rm b: ") {
		t.Fatalf("exit %d, %q, %q", code, stdout, stderr)
	}
}

func TestCutDownloadKeepsTheOldFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "demo.cast")
	if err := saveWhole(path, strings.NewReader("old")); err != nil {
		t.Fatal(err)
	}
	err := saveWhole(path, io.MultiReader(strings.NewReader("new"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	kept, _ := os.ReadFile(path)
	files, _ := os.ReadDir(filepath.Dir(path))
	if !errors.Is(err, io.ErrUnexpectedEOF) || string(kept) != "old" || len(files) != 1 {
		t.Fatalf("%v; kept %q among %d files", err, kept, len(files))
	}
}

func TestAValueWithoutItsKeyIsNotPrinted(t *testing.T) {
	var said strings.Builder
	root := Root("")
	root.SetErr(&said)
	root.SetArgs([]string{"create", "--env", "hunter2"})
	status := Execute(t.Context(), root)
	got := said.String()
	if status != exitUsage || !strings.Contains(got, "--env") || strings.Contains(got, "hunter2") {
		t.Errorf("it said %q, and ended with %d", got, status)
	}
}

func TestASettingOfAnyPlainTypeHasAFlag(t *testing.T) {
	var request struct {
		Count   *int
		Mode    protocol.OnCrash
		Timeout *protocol.Duration
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	for field, value := range reflect.ValueOf(&request).Elem().Fields() {
		addSettingFlag(flags, value, field.Name, "")
	}
	if err := flags.Parse([]string{"--Count=0", "--Mode", " wait ", "--Timeout=90"}); err != nil {
		t.Fatal(err)
	}
	if *request.Count != 0 || request.Mode != protocol.OnCrashWait || request.Timeout.Std() != 90*time.Second {
		t.Errorf("got %d, %q and %s", *request.Count, request.Mode, request.Timeout)
	}
}
