package harness

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// Site is a gateway, as its users know it.
type Site struct {
	URL  string
	Data string // holds its keys
	// Admin is a token for the tenant default, and client uses it.
	Admin  string
	Client *client.Client
}

func NewSite(t testing.TB, url, data string) *Site {
	t.Helper()
	s := &Site{URL: url, Data: data}
	s.Admin = s.Token(t, "--ttl", "12h")
	s.Client = s.ClientFor(t, s.Admin)
	return s
}

// Token runs berth token.
func (s *Site) Token(t testing.TB, flags ...string) string {
	t.Helper()
	return s.CLI(t, append([]string{"token"}, flags...)...)
}

func (s *Site) ClientFor(t testing.TB, token string) *client.Client {
	t.Helper()
	c, err := client.New(s.URL, token)
	Must(t, err)
	return c
}

// CLI returns the trimmed output of a client verb that must succeed.
func (s *Site) CLI(t testing.TB, args ...string) string {
	t.Helper()
	cmd := Berth(t,
		append([]string{"BERTH_DATA=" + s.Data, "BERTH_URL=" + s.URL, "BERTH_TOKEN=" + s.Admin}, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("berth %s: %v: %s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func (s *Site) NewBox(t testing.TB, request protocol.CreateRequest) Box {
	t.Helper()
	return Box{s, s.Create(t, request)}
}

// NoCheckpoints asks for a session that is stored only when a request or its host's end calls for that.
func NoCheckpoints() protocol.CreateRequest {
	return protocol.CreateRequest{CheckpointInterval: Duration(0)}
}

// ForTenant returns the site as an admin of the tenant sees it.
func (s *Site) ForTenant(t testing.TB, tenant string) *Site {
	t.Helper()
	token := s.Token(t, "--tenant", tenant)
	return &Site{URL: s.URL, Data: s.Data, Admin: token, Client: s.ClientFor(t, token)}
}

// StoreThenChange returns a session that was stored with STATE=stored, and is awake with something else.
// It is not stored again unasked.
func (s *Site) StoreThenChange(t *testing.T) string {
	t.Helper()
	id := s.Create(t, NoCheckpoints())
	sh := s.OpenShell(t, id, "main")
	sh.Run("STATE=stored; echo stored > state")
	s.Pause(t, id)
	sh.Run("STATE=later; echo later > state; sync")
	Must(t, sh.Socket.Close())
	return id
}

// OpenShell starts the named terminal on a new socket, or returns to it.
func (s *Site) OpenShell(t testing.TB, id, name string) *Shell {
	t.Helper()
	sh := &Shell{T: t, Socket: Connect(t, s.Client, id)}
	var err error
	request := protocol.ProcessRequest{ID: name, PTY: &protocol.Size{Cols: 200, Rows: 50}}
	sh.Attachment, err = sh.Socket.Start(Bounded(t), request, client.AttachOptions{Screen: true})
	Must(t, err)
	return sh
}

// Create returns the id of a new session, which never sleeps unless the request says so. It is deleted with the test.
func (s *Site) Create(t testing.TB, request protocol.CreateRequest) string {
	t.Helper()
	id := s.LastingBox(t, request).ID
	t.Cleanup(func() { _ = s.Client.DeleteSession(Bounded(t), id) })
	return id
}

// LastingBox is NewBox for a session that outlives its host. The test's end does not delete it, since the next host
// has gone by then.
func (s *Site) LastingBox(t testing.TB, request protocol.CreateRequest) Box {
	t.Helper()
	if request.IdleTimeout == nil {
		request.IdleTimeout = Duration(0)
	}
	session, err := s.Client.CreateSession(Bounded(t), request)
	Must(t, err)
	return Box{s, session.ID}
}

func (s *Site) Session(t testing.TB, id string) *protocol.Session {
	t.Helper()
	session, err := s.Client.Session(Bounded(t), id)
	Must(t, err)
	return session
}

func (s *Site) Pause(t testing.TB, id string) *protocol.Session {
	t.Helper()
	session, err := s.Client.PauseSession(Bounded(t), id)
	Must(t, err)
	if session.State != protocol.StatePaused {
		t.Fatalf("after a pause the session is %s", session.State)
	}
	return session
}

func (s *Site) AwaitState(t testing.TB, id string, state protocol.State) (session *protocol.Session) {
	t.Helper()
	Eventually(t, "the session is "+string(state), func() bool {
		session = s.Session(t, id)
		return session.State == state
	})
	return session
}

// AwaitSession returns the session once it meets the condition.
func (s *Site) AwaitSession(t testing.TB, id, what string, condition func(*protocol.Session) bool) *protocol.Session {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(25 * time.Millisecond) {
		session := s.Session(t, id)
		if condition(session) {
			return session
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until the session %s; it is %+v", what, session)
		}
	}
}

// AwaitReason returns the session once it is running for the reason.
func (s *Site) AwaitReason(t testing.TB, id string, reason protocol.Reason) *protocol.Session {
	t.Helper()
	return s.AwaitSession(t, id, "runs with the reason "+string(reason), func(session *protocol.Session) bool {
		return session.State == protocol.StateRunning && session.Reason == reason
	})
}

// AwaitStored returns the session once the bucket has it as it was after the time.
func (s *Site) AwaitStored(t testing.TB, id string, after time.Time) *protocol.Session {
	t.Helper()
	return s.AwaitSession(t, id, "is stored", func(session *protocol.Session) bool {
		return session.StoredAt.After(after)
	})
}

func (s *Site) MintFor(t testing.TB, id string, scope protocol.Scope, ttl time.Duration) string {
	t.Helper()
	minted, err := s.Client.MintToken(Bounded(t), id, protocol.TokenRequest{Scope: scope, TTL: protocol.Duration(ttl)})
	Must(t, err)
	return minted.Token
}

func (s *Site) AwaitProcess(t testing.TB, id, name, what string, condition func(*protocol.Process) bool) {
	t.Helper()
	Eventually(t, name+" "+what, func() bool {
		process, err := s.Client.Process(Bounded(t), id, name)
		return err == nil && condition(process)
	})
}

func (s *Site) WantStillAsleep(t testing.TB, id string) {
	t.Helper()
	if state := s.Session(t, id).State; state != protocol.StatePaused {
		t.Fatalf("the session is %s", state)
	}
}
