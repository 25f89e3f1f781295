package guest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Link is the host's end of one link.
type Link struct {
	// AgentVersion is the [Version] that the agent speaks.
	AgentVersion int
	// Earlier is the last status that the agent took before this link, or nil.
	Earlier *Status
	// Attempts is how many tries [Dial] needed.
	Attempts int

	port  *hostPort
	mux   *mux
	clock clock
	done  chan struct{}
	// egressServer is where the agent's streams go, while its egress is served.
	egressServer atomic.Pointer[egressServer]
}

// firstDialTimeout is how long the first attempt waits for the agent. Each later one waits twice as long.
const firstDialTimeout = 3 * time.Second

// Instance is what [Dial] needs of a runtime's instance.
type Instance interface {
	Dial(ctx context.Context) (net.Conn, error)
	Done() <-chan struct{}
	Err() error
}

// Dial opens a link to a running machine's agent. If the machine dies first, the error is its exit.
//
// An attempt that gets no answer is followed by a fresh one. A serial port that
// was hung up on in mid-write can stay stalled until it is hung up on again, and
// that must not pass for a hung guest, whose memory would be given up.
func Dial(ctx context.Context, m Instance, hello Hello) (*Link, error) {
	for attempts := 1; ; attempts++ {
		conn, err := m.Dial(ctx)
		if err != nil {
			return nil, err
		}
		attempt, cancel := context.WithTimeout(ctx, firstDialTimeout<<(attempts-1))
		link, err := Connect(attempt, conn, hello)
		unanswered := attempt.Err() != nil
		cancel()
		switch {
		case err == nil:
			link.Attempts = attempts
			return link, nil
		case ctx.Err() != nil:
			return nil, err
		case unanswered:
			continue
		}
		// A dying VMM closes its sockets a moment before it is seen to end.
		select {
		case <-m.Done():
			return nil, m.Err()
		case <-time.After(100 * time.Millisecond):
			return nil, err
		}
	}
}

// Connect opens a link over conn, which it then owns, and says hello. It fills
// in the hello's time and seed. ctx bounds only the connecting.
func Connect(ctx context.Context, conn net.Conn, hello Hello) (*Link, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	incoming, err := handshake(conn, recordOpen)
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("wait for the agent: %w", cause(ctx, err))
	}
	port := newHostPort(conn, incoming)
	link := &Link{port: port, mux: newMux(port, firstHostStream, port.awaitResume), done: make(chan struct{})}
	go func() {
		link.accept()
		link.mux.close()
		close(link.done)
	}()

	hello.Now = time.Now()
	hello.Seed = make([]byte, 64)
	rand.Read(hello.Seed)
	reply, err := link.Call(ctx, Request{Hello: &hello})
	if err == nil && (reply.Version < 1 || reply.Version > Version) {
		const mismatch = "the machine's agent has version %d and this host speaks up to %d"
		err = protocol.ErrSnapshotMismatch.Errorf(mismatch, reply.Version, Version)
	}
	if err == nil && !stop() {
		err = context.Cause(ctx) // too late: conn is being closed
	}
	if err != nil {
		link.Close()
		return nil, fmt.Errorf("greet the agent: %w", err)
	}
	link.AgentVersion = reply.Version
	link.Earlier = reply.Status
	return link, nil
}

// SyncsFiles reports whether what a [File] request has changed is on the guest's disk before its last reply.
func (l *Link) SyncsFiles() bool { return l.AgentVersion >= 2 }

// Open sends a request on a new stream, which the caller closes.
func (l *Link) Open(request Request) (*Stream, error) {
	conn, err := l.mux.open()
	if err != nil {
		l.Close()
		return nil, fmt.Errorf("%w: %w", ErrLinkLost, err)
	}
	stream := &Stream{conn: conn, clock: &l.clock}
	if err := stream.SendJSON(KindJSON, request); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

// Call sends a request and returns its reply. A refusal by the agent is a
// [*protocol.Problem]. A guest that takes no bytes at all can hold a call past
// the end of ctx, until the link is closed.
func (l *Link) Call(ctx context.Context, request Request) (Reply, error) {
	stream, err := l.Open(request)
	if err != nil {
		return Reply{}, cause(ctx, err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	reply, err := stream.Reply()
	return reply, cause(ctx, err)
}

// Done is closed when the link has ended.
func (l *Link) Done() <-chan struct{} { return l.done }

// Close ends the link and all its streams.
func (l *Link) Close() {
	l.mux.close()
	<-l.done
}

// cause prefers the end of ctx to the failure that it provoked.
func cause(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// ErrHung means that the guest has stopped answering.
var ErrHung = errors.New("the guest stopped answering")

// Status asks the agent how busy the guest is. If no answer comes within
// timeout it closes the link, which frees every caller that waits on it, and reports ErrHung.
func (l *Link) Status(ctx context.Context, timeout time.Duration) (Status, error) {
	answered := l.Watchdog(timeout, l.Close)
	reply, err := l.Call(ctx, Request{Status: &Clock{Now: time.Now()}})
	switch {
	case !answered():
		return Status{}, ErrHung
	case err != nil:
		return Status{}, err
	case reply.Status == nil:
		return Status{}, ErrGarbled
	}
	return *reply.Status, nil
}

// Run starts a process of Berth's own, and returns how it ended and its
// output, both streams together. The output must fit in one TerminalWindow.
func (l *Link) Run(ctx context.Context, start Start) (output []byte, exit Exit, err error) {
	if _, err := l.Call(ctx, Request{Start: &start}); err != nil {
		return nil, exit, err
	}
	stream, err := l.Open(Request{Follow: &Follow{Key: start.Key}})
	if err != nil {
		return nil, exit, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	for len(output) < TerminalWindow {
		m, err := stream.Receive()
		if err != nil {
			return output, exit, cause(ctx, err)
		}
		if m.Kind == KindExit {
			if err := json.Unmarshal(m.Data, &exit); err != nil {
				return output, exit, ErrGarbled
			}
			return output, exit, stream.Send(Message{Kind: KindForget})
		}
		output = append(output, m.Data...)
	}
	return output, exit, fmt.Errorf("the process wrote more than %d bytes", TerminalWindow)
}
