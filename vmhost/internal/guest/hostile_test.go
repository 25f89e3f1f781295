package guest

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
)

func replying(reply Reply) func(Request, *Stream) {
	return func(_ Request, s *Stream) { _ = s.SendJSON(KindJSON, reply) }
}

func silent(_ Request, s *Stream) { _, _ = s.Receive() }

func TestNonsenseIsRefused(t *testing.T) {
	header := func(kind Kind, size uint32) string {
		return string(binary.BigEndian.AppendUint32([]byte{byte(kind), 8: 0}, size))
	}
	for name, c := range map[string]struct {
		sent string
		want error
	}{
		"huge length":    {header(KindJSON, 1<<32-1), ErrGarbled},
		"over the limit": {header(KindJSON, maxMessage+1), ErrGarbled},
		"wrong kind":     {header(KindOutput, 2) + "{}", ErrGarbled},
		"not JSON":       {header(KindJSON, 2) + "{{", ErrGarbled},
		"no status":      {header(KindJSON, 2) + "{}", ErrGarbled},
		"cut short":      {header(KindJSON, 3) + "{}", ErrLinkLost},
		"nothing":        {"", ErrLinkLost},
	} {
		t.Run(name, func(t *testing.T) {
			link := connect(t, func(_ Request, s *Stream) { _, _ = io.WriteString(s.conn, c.sent) })
			if _, err := link.Status(t.Context(), time.Hour); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestAgentMayUseOnlyItsOwnCodes(t *testing.T) {
	for code, allowed := range map[protocol.Code]bool{
		protocol.ErrCwdNotFound: true, protocol.ErrSessionNotFound: false,
		protocol.ErrSnapshotDamaged: false, "invented": false,
	} {
		link := connect(t, replying(Reply{Code: code, Detail: strings.Repeat("é", 100_000)}))
		_, err := link.Call(t.Context(), Request{Start: &Start{}})
		if err == nil || errors.Is(err, code) != allowed || len(err.Error()) > 2100 || !utf8.ValidString(err.Error()) {
			t.Errorf("code %s: got %.100v", code, err)
		}
	}
}

func TestUnknownAgentVersionIsRefused(t *testing.T) {
	for _, version := range []int{-1, 0, Version + 1} {
		c := newCable(t, replying(Reply{Version: version}))
		_, err := Connect(t.Context(), c.plug(whole, whole), Hello{})
		if !errors.Is(err, protocol.ErrSnapshotMismatch) {
			t.Errorf("version %d: %v", version, err)
		}
	}
}

// impostor runs act in place of an agent, and returns the host's end of its port.
func impostor(t *testing.T, act func(port net.Conn)) net.Conn {
	host, guest := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		act(guest)
	}()
	t.Cleanup(func() {
		host.Close()
		<-done
	})
	return host
}

// usurped returns a link whose agent greets the host properly, and then runs act.
func usurped(t *testing.T, act func(*mux, net.Conn)) *Link {
	connected := make(chan struct{})
	defer close(connected)
	link, err := Connect(t.Context(), impostor(t, func(port net.Conn) {
		shared := &agentPort{records: newRecordReader(port), to: port}
		_, _ = shared.readData()
		conn, _ := shared.open()
		m := newMux(conn, firstAgentStream, nil)
		defer m.close()
		if accepted, ok := <-m.arrivals; ok {
			replying(Reply{Version: Version})(Request{}, &Stream{conn: accepted})
			<-connected
			act(m, port)
			<-m.arrivals
		}
	}), Hello{})
	must(t, err)
	t.Cleanup(link.Close)
	return link
}

func TestMisbehaviourEndsTheLink(t *testing.T) {
	for name, act := range map[string]func(*mux, net.Conn){
		"opens streams unasked": func(m *mux, _ net.Conn) {
			for range maxEgressStreams + 1 {
				_, _ = m.open()
			}
		},
		"sends no frame": func(_ *mux, port net.Conn) { _, _ = io.WriteString(port, "Kernel panic") },
		"hangs up":       func(_ *mux, port net.Conn) { port.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			link := usurped(t, act)
			<-link.Done()
			if _, err := link.Call(t.Context(), Request{}); !errors.Is(err, ErrLinkLost) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestWaitForASilentAgentEndsWithItsContext(t *testing.T) {
	ignoring := func(asked func()) func(Request, *Stream) {
		return func(request Request, s *Stream) {
			asked()
			silent(request, s)
		}
	}
	for name, wait := range map[string]func(*testing.T, context.Context, func()) error{
		"handshake": func(t *testing.T, ctx context.Context, giveUp func()) error {
			_, err := Connect(ctx, impostor(t, func(net.Conn) { giveUp() }), Hello{})
			return err
		},
		"hello": func(t *testing.T, ctx context.Context, giveUp func()) error {
			_, err := Connect(ctx, newCable(t, ignoring(giveUp)).plug(whole, whole), Hello{})
			return err
		},
		"call": func(t *testing.T, ctx context.Context, giveUp func()) error {
			_, err := connect(t, ignoring(giveUp)).Call(ctx, Request{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			if err := wait(t, ctx, giveUp); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestGuestThatStopsReadingIsHungAndFreesEveryCaller(t *testing.T) {
	c := newCable(t, greeting(silent))
	port := &freezable{Conn: c.plug(whole, whole), frozen: make(chan struct{}), closed: make(chan struct{})}
	link, err := Connect(t.Context(), port, Hello{})
	must(t, err)
	close(port.frozen)
	waiting := make(chan error)
	go func() {
		_, err := link.Call(t.Context(), Request{})
		waiting <- err
	}()
	if _, err := link.Status(t.Context(), time.Millisecond); !errors.Is(err, ErrHung) {
		t.Errorf("Status: %v", err)
	}
	if err := <-waiting; !errors.Is(err, ErrLinkLost) {
		t.Errorf("the other caller: %v", err)
	}
}

// freezable is a port whose writes, once it is frozen, wait until it is closed.
type freezable struct {
	net.Conn
	frozen, closed chan struct{}
}

func (f *freezable) Write(p []byte) (int, error) {
	select {
	case <-f.frozen:
		<-f.closed
		return 0, net.ErrClosed
	default:
		return f.Conn.Write(p)
	}
}

func (f *freezable) Close() error {
	close(f.closed)
	return f.Conn.Close()
}

func TestEndlessStaleBytesAreGivenUpOn(t *testing.T) {
	port := impostor(t, func(port net.Conn) { _, _ = port.Write(make([]byte, maxStaleBytes+1<<20)) })
	if _, err := Connect(t.Context(), port, Hello{}); !errors.Is(err, ErrGarbled) {
		t.Errorf("got %v", err)
	}
}

func TestRunReturnsOutputUpToItsLimit(t *testing.T) {
	for size, fits := range map[int]bool{5: true, TerminalWindow + 1: false} {
		link := connect(t, func(request Request, s *Stream) {
			if request.Start != nil {
				replying(Reply{})(request, s)
				return
			}
			_ = s.Send(Message{Kind: KindOutput, Data: make([]byte, size)})
			_ = s.SendJSON(KindExit, Exit{Code: 7})
			silent(request, s)
		})
		output, exit, err := link.Run(t.Context(), Start{})
		if (err == nil) != fits || fits && (len(output) != size || exit.Code != 7) {
			t.Errorf("for %d bytes, got %d, %+v, %v", size, len(output), exit, err)
		}
	}
}
