package certs

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"testing"
)

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func keyed(t *testing.T, ring string) *Keyed {
	t.Helper()
	link, err := FromKey([]byte(ring))
	must(t, err)
	return link
}

// talks reports whether a byte gets from a server that listens so to a client that dials so.
func talks(t *testing.T, listen func(net.Listener) net.Listener, dial dialFunc) bool {
	t.Helper()
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	listener := listen(plain)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Write([]byte{1})
			_ = conn.Close()
		}
	}()
	conn, err := dial(t.Context(), "tcp", plain.Addr().String())
	if err != nil {
		return false
	}
	defer conn.Close()
	_, err = io.ReadFull(conn, make([]byte, 1))
	return err == nil
}

func TestEndsTalkOnlyIfEachHasTheOthersFirstKey(t *testing.T) {
	for _, c := range []struct {
		server, client string
		want           bool
	}{
		{"old", "old", true},
		{"old", "old\nnew", true},
		{"old\nnew", "new\nold", true},
		{"new", "new\nold", true},
		{"old", "new", false},
		{"old", "new\nold", false},
		{"new\nold", "old", false},
	} {
		if got := talks(t, keyed(t, c.server).Listen, keyed(t, c.client).Dial); got != c.want {
			t.Errorf("a server with %q and a client with %q talk: %t", c.server, c.client, got)
		}
	}
	if _, err := FromKey([]byte("old\n\nnew")); err == nil {
		t.Error("an empty key is accepted")
	}
}

func TestACopyOfTheCertificateOpensNothing(t *testing.T) {
	link := keyed(t, "key")
	copied := tls.Certificate{Certificate: link.own.Certificate, PrivateKey: keyed(t, "stranger").own.PrivateKey}
	for name, c := range map[string]struct {
		own  []tls.Certificate
		want bool
	}{
		"the key": {[]tls.Certificate{link.own}, true}, "a copy": {[]tls.Certificate{copied}, false},
		"nothing": {nil, false},
	} {
		trusting := &tls.Config{Certificates: c.own, InsecureSkipVerify: true}
		if got := talks(t, link.Listen, (&tls.Dialer{Config: trusting}).DialContext); got != c.want {
			t.Errorf("a client with %s is served: %t", name, got)
		}
		listen := func(plain net.Listener) net.Listener { return tls.NewListener(plain, trusting) }
		if got := talks(t, listen, link.Dial); got != c.want {
			t.Errorf("a server with %s is believed: %t", name, got)
		}
	}
}
