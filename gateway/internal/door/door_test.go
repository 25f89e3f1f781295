package door

import (
	"errors"
	"net"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

// visitor is a connection from any address, and the listener that yields it.
type visitor struct {
	net.Conn
	from   string
	closed bool
}

func (v *visitor) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(v.from), Port: 1} }

func (v *visitor) Close() error {
	v.closed = true
	return nil
}

type street struct {
	net.Listener
	next *visitor
}

func (s *street) Accept() (net.Conn, error) { return s.next, nil }

func arrive(d *Door, from string) (*visitor, net.Conn) {
	v := &visitor{from: from}
	d.Listener = &street{next: v}
	c, _ := d.Accept()
	return v, c
}

func TestAFloodDisplacesOnlyItself(t *testing.T) {
	d := New(nil, 10, 4)
	admitted, c := arrive(d, "2001:db8::1")
	if err := Admit(Context(t.Context(), c)); err != nil {
		t.Fatal(err)
	}
	slow, _ := arrive(d, "192.0.2.1")
	var flood []*visitor
	for _, digit := range "123456789" {
		v, _ := arrive(d, "2001:db8::"+string(digit))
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
	d := New(nil, 3, 2)
	_, first := arrive(d, "192.0.2.1")
	_, second := arrive(d, "192.0.2.1")
	admit := func(c net.Conn) error { return Admit(Context(t.Context(), c)) }
	if err := errors.Join(admit(first), admit(first)); err != nil {
		t.Fatal(err)
	}
	if err := admit(second); !errors.Is(err, protocol.ErrUnavailable) {
		t.Errorf("past the limit, got %v", err)
	}
	if err := errors.Join(first.Close(), first.Close(), admit(second), second.Close()); err != nil || d.admitted+d.anonymous+len(d.waiting) != 0 {
		t.Errorf("got %v, and %+v is left", err, d)
	}
}
