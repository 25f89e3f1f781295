package guest

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/berth-sh/berth/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const whole = math.MaxInt

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cable is a serial port with an agent at its far end. The agent never learns
// that the host hung up, and what it had yet to send reaches the next host.
type cable struct {
	conn net.Conn
	busy sync.RWMutex // read-locked by a plug's reads and writes
}

func newCable(t *testing.T, handle func(Request, *Stream)) *cable {
	host, guest := net.Pipe()
	var agent sync.WaitGroup
	agent.Go(func() { _ = Serve(guest, handle) })
	t.Cleanup(func() {
		host.Close()
		agent.Wait()
	})
	return &cable{conn: host}
}

// plug is one host's use of a cable. It tears when it has written or read its allowance.
type plug struct {
	net.Conn
	cable           *cable
	toWrite, toRead int
	closing         sync.Once
	closed          bool // guarded by cable.busy
}

func (c *cable) plug(toWrite, toRead int) *plug {
	return &plug{Conn: c.conn, cable: c, toWrite: toWrite, toRead: toRead}
}

func (p *plug) Read(data []byte) (int, error)  { return p.transfer(p.Conn.Read, data, &p.toRead) }
func (p *plug) Write(data []byte) (int, error) { return p.transfer(p.Conn.Write, data, &p.toWrite) }

func (p *plug) transfer(move func([]byte) (int, error), data []byte, allowance *int) (n int, err error) {
	p.cable.busy.RLock()
	if err = net.ErrClosed; !p.closed {
		n, err = move(data[:min(len(data), *allowance)])
	}
	p.cable.busy.RUnlock()
	if *allowance -= n; *allowance == 0 {
		return n, errors.Join(io.ErrUnexpectedEOF, p.Close())
	}
	return n, err
}

func (p *plug) Close() error {
	p.closing.Do(func() {
		_ = p.SetDeadline(time.Unix(1, 0))
		p.cable.busy.Lock()
		defer p.cable.busy.Unlock()
		p.closed = true
		_ = p.SetDeadline(time.Time{})
	})
	return nil
}

// greeting answers hellos, and leaves other requests to handle.
func greeting(handle func(Request, *Stream)) func(Request, *Stream) {
	return func(request Request, s *Stream) {
		if request.Hello == nil {
			handle(request, s)
		} else {
			_ = s.SendJSON(KindJSON, Reply{Version: Version})
		}
	}
}

func connect(t *testing.T, handle func(Request, *Stream)) *Link {
	link, err := Connect(t.Context(), newCable(t, greeting(handle)).plug(whole, whole), Hello{})
	must(t, err)
	t.Cleanup(link.Close)
	return link
}

func echo(_ Request, s *Stream) {
	for {
		if m, err := s.Receive(); err != nil || s.Send(m) != nil {
			return
		}
	}
}

func exchange(link *Link, data []byte) error {
	s, err := link.Open(Request{Follow: &Follow{}})
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.Send(Message{Kind: KindInput, Offset: 1 << 40, Data: data}); err != nil {
		return err
	}
	m, err := s.Receive()
	if err == nil && (m.Kind != KindInput || m.Offset != 1<<40 || !bytes.Equal(m.Data, data)) {
		return ErrGarbled
	}
	return err
}

// lookalike is data that could be mistaken for records and padding.
var lookalike = bytes.Repeat(append(appendRecord(nil, recordOpen, []byte("nonce")), 0, 0, recordTrailer), 3000)

// tears lists points in the handshake and first frames after start, then in and around a full frame.
func tears(start int) (points []int) {
	for at := 1; at < 64; at++ {
		points = append(points, start+at)
	}
	for at := 64; at < 600; at += 23 {
		points = append(points, start+at, start+maxFrame+at)
	}
	return append(points, start+maxFrame/2)
}

func TestLinkIsWholeAfterAnyTear(t *testing.T) {
	c := newCable(t, greeting(func(_ Request, s *Stream) {
		m, err := s.Receive()
		if errors.Is(err, ErrGarbled) || err == nil && !bytes.Equal(m.Data, lookalike) {
			t.Errorf("the agent was given %d bytes that were never sent: %v", len(m.Data), err)
		} else if err == nil {
			_ = s.Send(m)
		}
	}))
	use := func(p *plug) error {
		link, err := Connect(t.Context(), p, Hello{})
		if err != nil {
			return err
		}
		defer link.Close()
		return exchange(link, lookalike)
	}
	tear := func(plugs ...*plug) {
		t.Helper()
		toWrite, toRead := plugs[0].toWrite, plugs[0].toRead
		for _, p := range plugs {
			if err := use(p); err == nil || errors.Is(err, ErrGarbled) {
				t.Fatalf("torn after writing %d or reading %d: %v", toWrite, toRead, err)
			}
		}
		if err := use(c.plug(whole, whole)); err != nil {
			t.Fatalf("the link after one torn after writing %d or reading %d: %v", toWrite, toRead, err)
		}
	}
	for _, at := range tears(paddingBytes) {
		tear(c.plug(at, whole))
	}
	for _, at := range tears(0) {
		tear(c.plug(whole, at))
	}
	for _, at := range []int{1, 1000, paddingBytes, paddingBytes + 10} {
		// The padding that should mend one tear is itself torn.
		tear(c.plug(paddingBytes+1000, whole), c.plug(at, whole))
	}
}

func TestOldOutputDoesNotReachANewLink(t *testing.T) {
	ended := make(chan struct{})
	c := newCable(t, greeting(func(request Request, s *Stream) {
		if request.Follow != nil {
			echo(request, s)
			return
		}
		defer close(ended)
		for err := error(nil); err == nil; {
			err = s.Send(Message{Kind: KindOutput, Data: lookalike})
		}
	}))
	old, err := Connect(t.Context(), c.plug(whole, whole), Hello{})
	must(t, err)
	flood, err := old.Open(Request{Settle: &struct{}{}})
	must(t, err)
	_, err = flood.Receive()
	must(t, err)
	old.Close()

	link, err := Connect(t.Context(), c.plug(whole, whole), Hello{})
	must(t, err)
	defer link.Close()
	must(t, exchange(link, []byte("fresh")))
	<-ended
}

func TestStreamsDoNotMix(t *testing.T) {
	link := connect(t, echo)
	var streams sync.WaitGroup
	for i, size := range []int{0, 1, MaxData, MaxData + 1, PipeWindow, maxMessage} {
		streams.Go(func() {
			if err := exchange(link, bytes.Repeat([]byte{byte(i)}, size)); err != nil {
				t.Errorf("%d bytes: %v", size, err)
			}
		})
	}
	streams.Wait()
}

func TestLargestValidStartFitsInAMessage(t *testing.T) {
	// JSON spells this character with six bytes.
	text := func(size int) string { return strings.Repeat("\x01", size) }
	_, err := connect(t, replying(Reply{})).Call(t.Context(), Request{Start: &Start{
		Command: text(protocol.MaxCommandBytes), Cwd: text(protocol.MaxPathBytes),
		Env: map[string]string{"SESSION": text(protocol.MaxEnvBytes), "PROCESS": text(protocol.MaxEnvBytes)},
	}})
	must(t, err)
}

func TestEveryHelloHasTheTimeAndANewSeed(t *testing.T) {
	hellos := make(chan *Hello, 2)
	c := newCable(t, func(request Request, s *Stream) {
		hellos <- request.Hello
		greeting(nil)(request, s)
	})
	began := time.Now()
	for range 2 {
		link, err := Connect(t.Context(), c.plug(whole, whole), Hello{Hostname: "box"})
		must(t, err)
		link.Close()
	}
	a, b := <-hellos, <-hellos
	if a.Hostname != "box" || a.Now.Before(began) || len(a.Seed) < 32 || bytes.Equal(a.Seed, b.Seed) {
		t.Errorf("got %+v, then %+v", a, b)
	}
}
