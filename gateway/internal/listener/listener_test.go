package listener

import (
	"errors"
	"net"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

// fakeConn is a connection from any address, and the listener that yields it.
type fakeConn struct {
	net.Conn
	from   string
	closed bool
}

func (v *fakeConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(v.from), Port: 1} }

func (v *fakeConn) Close() error {
	v.closed = true
	return nil
}

type fakeListener struct {
	net.Listener
	next *fakeConn
}

func (s *fakeListener) Accept() (net.Conn, error) { return s.next, nil }

func connect(l *Listener, from string) (*fakeConn, net.Conn) {
	v := &fakeConn{from: from}
	l.Listener = &fakeListener{next: v}
	c, _ := l.Accept()
	return v, c
}

func TestAFloodDisplacesOnlyItself(t *testing.T) {
	l := New(nil, 10, 4)
	admitted, c := connect(l, "2001:db8::1")
	if err := Admit(Context(t.Context(), c)); err != nil {
		t.Fatal(err)
	}
	slow, _ := connect(l, "192.0.2.1")
	var flood []*fakeConn
	for _, digit := range "123456789" {
		v, _ := connect(l, "2001:db8::"+string(digit))
		flood = append(flood, v)
	}
	if admitted.closed || slow.closed {
		t.Errorf("closed the admitted: %t; closed another address's: %t", admitted.closed, slow.closed)
	}
	for i, v := range flood {
		if v.closed != (i < 6) {
			t.Errorf("connection %d of the flood is closed: %t", i, v.closed)
		}
	}
}

func TestAdmissionEndsAtTheLimitUntilOneLeaves(t *testing.T) {
	l := New(nil, 3, 2)
	_, first := connect(l, "192.0.2.1")
	_, second := connect(l, "192.0.2.1")
	admit := func(c net.Conn) error { return Admit(Context(t.Context(), c)) }
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(admit(first))
	must(admit(first))
	if err := admit(second); !errors.Is(err, protocol.ErrUnavailable) {
		t.Errorf("past the limit, got %v", err)
	}
	must(first.Close())
	must(first.Close())
	must(admit(second))
	must(second.Close())
	if l.admitted+l.anonymous+len(l.waiting) != 0 {
		t.Errorf("%+v is left", l)
	}
}
