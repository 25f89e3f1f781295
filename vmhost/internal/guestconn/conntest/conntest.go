// Package conntest stands in for a session, in the tests of what a session is made of.
package conntest

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Agent answers each request but the hello.
type Agent func(guest.Request, *guest.Stream)

// Session is always awake, and keeps the events of its Audit.
type Session struct {
	Link  *guest.Link
	Audit *audit.Recorder

	mu     sync.Mutex
	events []protocol.AuditEvent
}

// New returns a session whose guest is the agent.
func New(t *testing.T, agent Agent) *Session {
	s := &Session{Link: Dial(t, agent)}
	s.Audit = audit.NewRecorder(s, "tenant", "session")
	return s
}

// Dial returns a link to the agent, which lasts until the test ends.
func Dial(t *testing.T, agent Agent) *guest.Link {
	near, far := net.Pipe()
	var serving sync.WaitGroup
	serving.Go(func() {
		_ = guest.Serve(far, func(request guest.Request, stream *guest.Stream) {
			if request.Hello == nil {
				agent(request, stream)
				return
			}
			_ = stream.SendJSON(guest.KindJSON, guest.Reply{Version: guest.Version})
		})
	})
	link, err := guest.Connect(t.Context(), near, guest.Hello{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(serving.Wait)
	t.Cleanup(link.Close)
	return link
}

// WithLink implements guestconn.Waker.
func (s *Session) WithLink(_ context.Context, use func(*guest.Link) error) error { return use(s.Link) }

// Redact implements [audit.Sink].
func (s *Session) Redact(text string) string { return text }

// Record implements [audit.Sink].
func (s *Session) Record(event protocol.AuditEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, event)
}

// Events returns what has been recorded.
func (s *Session) Events() []protocol.AuditEvent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}
