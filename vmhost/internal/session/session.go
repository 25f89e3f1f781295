//go:build linux

package session

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stream"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// errStale ends a Session whose record someone else has moved on.
var errStale = fmt.Errorf("%w: this host's copy is out of date", cluster.ErrMoved)

// Session is one session as this host knows it.
type Session struct {
	// Fixed at construction.
	host *Host
	sessionKey
	log   *slog.Logger
	jobs  chan func()
	nudge chan struct{}
	done  chan struct{} // closed when run returns

	users int // guarded by host.mu

	// These need no lock, so events can be recorded from anywhere.
	witness witness

	// Owned by run.
	vault     *snapshot.Vault
	manifests map[snapshot.Ref]*snapshot.Manifest // those of the record that have been loaded
	vm
	vacate       func() // gives back what the machine occupies
	endTurn      func() // of the machine that is starting
	frozen       bool
	lapsedAt     time.Time    // when the machine was last frozen for want of a lease
	unfinished   func() error // what must still be stored of a machine that has stopped
	failures     int          // in a row, of pausing or of unfinished
	retryAt      time.Time
	shortLinks   int // in a row
	agentVersion int
	authority    *egress.Authority
	marker       record.Marker // while this host has written one
	asker        caller        // of the job under way
	checkpoints  checkpoints

	mu sync.Mutex
	// Written by run, which may read them without the lock.
	record  record.Record
	passing passing
	lease   *lease
	conn    *connection // nil unless the guest runs and can be reached
	gone    error       // why run has stopped serving
	// Written by anyone.
	version      int64
	changed      chan struct{} // closed and replaced when version grows
	private      *private      // nil until unsealed; replaced, never edited
	outside      *outside      // nil without a machine
	unwritten    *record.Seen  // of a machine that has stopped, until the session is released
	table        *table        // nil until loaded
	activity     activity
	waiting      int // requests that wait for the guest to be awake
	holding      int // requests that keep it so
	fileRequests int
	tunnels      int    // connections to the guest's ports
	giveWay      func() // tells a pause under way that someone waits
	pauseOwed    protocol.Reason
}

// passing is a state that the record does not hold, or not yet.
type passing struct {
	state  protocol.State
	reason protocol.Reason
	detail string
	ended  time.Time // of a session that is being deleted
}

func newSession(h *Host, key sessionKey) *Session {
	return &Session{
		host: h, sessionKey: key, log: h.Log.With("tenant", key.tenant, "session", key.id),
		jobs: make(chan func()), nudge: make(chan struct{}, 1), done: make(chan struct{}), changed: make(chan struct{}),
		manifests: map[snapshot.Ref]*snapshot.Manifest{},
	}
}

// Close gives up a Session from Open or Create. It stops nothing in the session.
func (s *Session) Close() {
	s.host.mu.Lock()
	s.users--
	s.host.mu.Unlock()
	stream.Nudge(s.nudge)
}

// change makes an edit under the lock, and tells those who watch the session.
func (s *Session) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	s.announce()
}

func (s *Session) announce() {
	s.version++
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Session) leased() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease != nil && s.record.ID != ""
}

func (s *Session) state() protocol.State {
	if s.passing.state != "" {
		return s.passing.state
	}
	return s.record.State
}

// View returns the session as the API shows it.
func (s *Session) View() protocol.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view()
}

func (s *Session) view() protocol.Session {
	current := s.record
	current.Seen = s.seen()
	view := current.Session()
	if p := s.passing; p.state != "" {
		view.State, view.Reason, view.Detail, view.EndedAt = p.state, p.reason, p.detail, p.ended
	}
	if view.State == protocol.StateRunning {
		view.AwakeFor = s.holds(time.Now())
	}
	return view
}

// Moment is a session at one instant, for those who follow it.
type Moment struct {
	State      protocol.State
	Generation int
	Revision   int64
	// Gone is [cluster.ErrMoved] once this Session will change no more.
	Gone error
	// Version grows, and Changed is closed, at the next change of state, of the record or of a process's status.
	Version int64
	Changed <-chan struct{}
}

// Now returns the current moment.
func (s *Session) Now() Moment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Moment{s.state(), s.record.Generation, s.record.Revision, s.gone, s.version, s.changed}
}

// Authorize returns what the principal may do now, or a problem if that is less than need.
func (s *Session) Authorize(p cluster.Principal, need cluster.Access) (cluster.Access, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	access := p.Access(s.id, s.record.User())
	switch {
	case access == cluster.AccessNone:
		return access, record.NotFound(s.id)
	case p.Mint != 0 && p.Mint != s.record.Mint:
		return access, protocol.ErrTokenRevoked.Errorf("the session's minted tokens were revoked")
	case access < need:
		return access, protocol.ErrForbidden.Errorf("a token with the scope %s cannot do that", p.Scopes)
	}
	return access, nil
}

// Ended returns the problem of a session that is crashed or deleted, and otherwise nil.
func (s *Session) Ended() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended()
}

// Attachable is Ended for a new socket. It waits out a restore after a crash: until the
// generation changes, offsets that a client brings would be judged against the output that is left.
func (s *Session) Attachable(ctx context.Context) error {
	for {
		s.mu.Lock()
		restoring := s.record.State == protocol.StateCrashed && s.state() == protocol.StateResuming
		err, changed := cmp.Or(s.ended(), s.gone), s.changed
		s.mu.Unlock()
		if !restoring || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *Session) ended() error {
	switch s.state() {
	case protocol.StateTerminated:
		return protocol.ErrSessionDeleted.Errorf("the session was deleted (%s)", s.view().Reason)
	case protocol.StateCrashed:
		view := s.view()
		return protocol.ErrSessionCrashed.Errorf("the session crashed (%s): %s; resume it to restore its last stored state", view.Reason, view.Detail)
	}
	return nil
}

// checkGeneration refuses what a client meant for a machine that has since gone back. Zero is any generation.
func (s *Session) checkGeneration(generation int) error {
	if generation != 0 && generation != s.record.Generation {
		return protocol.ErrGenerationChanged.Errorf("the session is in generation %d, not %d: it was restored from an earlier state", s.record.Generation, generation)
	}
	return nil
}

func (s *Session) hello() guest.Hello {
	s.mu.Lock()
	defer s.mu.Unlock()
	hello := guest.Hello{
		Hostname: "berth-" + s.id[2:8], Processes: s.record.Limits.Processes, Rules: guest.Rules(s.record.Rules),
		Authority: s.authority.PEM(), Secrets: s.private.files(time.Now()), Mounts: volume.GuestMounts(s.record.Volumes),
	}
	for _, p := range s.table.running() {
		hello.Live = append(hello.Live, p.key)
	}
	return hello
}
