package fast

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const auditSettings = `output_retention: 1s
audit:
  redact: ['sk-[a-z]{4,20}']
`

func TestASessionShowsWhatItDid(t *testing.T) {
	t.Parallel()
	const hidden = "sk-hushhush"
	settings := filepath.Join(t.TempDir(), "berth.yaml")
	Must(t, os.WriteFile(settings, []byte(auditSettings), 0o600))
	u := newUp(t, "--config", settings)
	annToken := u.Token(t, "--sub", "ann", "--scope", "sessions")
	ann := &Site{URL: u.URL, Data: u.Data, Admin: annToken, Client: u.ClientFor(t, annToken)}
	bob := u.ClientFor(t, u.Token(t, "--sub", "bob", "--scope", "sessions"))

	stream, err := ann.Client.Events(Bounded(t), client.EventOptions{})
	Must(t, err)
	b := ann.NewBox(t, protocol.CreateRequest{})
	socket, err := b.Client.Connect(Bounded(t), b.ID)
	Must(t, err)
	Must(t, socket.Close())
	_, err = b.Client.WriteFile(Bounded(t), b.ID, "notes.txt", strings.NewReader("the-contents"))
	Must(t, err)
	const command = `{"id": "job", "command": "cat notes.txt; : ` + hidden + `; exit 3"}`
	response := b.Open(t, http.MethodPost, "/processes?wait=true", strings.NewReader(command))
	if result := ReadWhole(t, response.Body, nil); !strings.Contains(result, "the-contents") {
		t.Fatalf("the command gave %s", result)
	}
	requestID := response.Header.Get("X-Request-Id")
	_, err = b.Client.StatFile(Bounded(t), b.ID, hidden)
	WantCode(t, err, protocol.ErrFileNotFound, "***")
	attach, err := b.Client.MintToken(Bounded(t), b.ID, protocol.TokenRequest{Scope: protocol.ScopeAttach})
	Must(t, err)
	b.Pause(t, b.ID)
	Must(t, b.Client.DeleteSession(Bounded(t), b.ID))

	var streamed []protocol.AuditEvent
	for event, err := range stream.All(Bounded(t)) {
		Must(t, err)
		streamed = append(streamed, *event)
		if event.Kind == protocol.AuditCleared && strings.Contains(event.Detail, "retention") {
			break // the session is purged
		}
	}
	trail, err := b.Client.Audit(Bounded(t), b.ID, client.AuditOptions{Limit: 3})
	Must(t, err)

	t.Run("TheTrailOutlastsTheSession", func(t *testing.T) {
		var story []string
		for _, e := range trail {
			story = append(story,
				strings.Join(strings.Fields(fmt.Sprintln(e.Kind, e.Subject, e.State, e.Op, e.Command, e.Status)), " "))
			if e.Kind == protocol.AuditStarted && e.RequestID != requestID || e.Kind == protocol.AuditEnded &&
				*e.ExitCode != 3 ||
				e.Kind == protocol.AuditChanges && !strings.HasSuffix(strings.Join(e.Paths, " "), "notes.txt") ||
				e.Owner != "ann" {
				t.Errorf("an event is %+v", e)
			}
		}
		rest := story
		for _, want := range []string{
			"session.created ann running", "attachment.opened ann", "file ann write",
			"process.started ann cat notes.txt; : ***; exit 3",
			"process.ended exited", "workspace.changed", "session.state ann paused", "session.state ann terminated",
			"session.cleared ann", "session.cleared",
		} {
			i := slices.Index(rest, want)
			if i < 0 {
				t.Fatalf("%q is missing, or out of order, in\n%s", want, strings.Join(story, "\n"))
			}
			rest = rest[i+1:]
		}
		if printed := u.CLI(t, "audit", b.ID, "--json"); strings.Count(printed, "\n")+1 != len(trail) ||
			strings.Contains(printed, hidden) || strings.Contains(printed, "the-contents") {
			t.Errorf("berth audit printed\n%s", printed)
		}
		if printed := u.CLI(t, "audit", b.ID, "--kind", "process"); strings.Count(printed, "\n") != 2 ||
			!strings.HasSuffix(printed, "job exited 3") {
			t.Errorf("berth audit --kind process printed\n%s", printed)
		}
	})

	t.Run("TheStreamHasTheSameAndResumes", func(t *testing.T) {
		sameID := func(a, b protocol.AuditEvent) bool { return a.ID == b.ID }
		if !slices.EqualFunc(streamed, trail, sameID) {
			t.Fatalf("the stream had\n%+v\nand the trail\n%+v", streamed, trail)
		}
		for _, i := range []int{0, len(streamed) - 3} {
			if rest := resumeAuditEvents(t, u.Site, streamed[i].Cursor, len(streamed)-i-1); !slices.EqualFunc(rest,
				streamed[i+1:], sameID) {
				t.Errorf("after event %d came %+v", i, rest)
			}
		}
	})

	t.Run("OthersSeeNothing", func(t *testing.T) {
		guest, foreign := u.ClientFor(t, attach.Token), u.ClientFor(t, u.Token(t, "--tenant", "other"))
		WantCode(t, Failure(bob.Audit(Bounded(t), b.ID, client.AuditOptions{})), protocol.ErrSessionNotFound, b.ID)
		WantCode(t, Failure(foreign.Audit(Bounded(t), b.ID, client.AuditOptions{})), protocol.ErrSessionNotFound, b.ID)
		WantCode(t, Failure(guest.Audit(Bounded(t), b.ID, client.AuditOptions{})), protocol.ErrForbidden, "owner")
		WantCode(t, Failure(guest.Events(Bounded(t), client.EventOptions{})), protocol.ErrForbidden, "scope")
		own, err := bob.CreateSession(Bounded(t), protocol.CreateRequest{})
		Must(t, err)
		Must(t, bob.DeleteSession(Bounded(t), own.ID))
		stream, err := bob.Events(Bounded(t), client.EventOptions{After: protocol.EventsStart})
		Must(t, err)
		for event, err := range stream.All(Bounded(t)) {
			if Must(t, err); event.Session != own.ID {
				t.Fatalf("bob got %+v", event)
			} else if event.State == protocol.StateTerminated {
				break
			}
		}
	})

	t.Run("BadQueriesAreRefused", func(t *testing.T) {
		WantCode(t, Failure(b.Client.Audit(Bounded(t), b.ID, client.AuditOptions{Kinds: []protocol.AuditKind{"proc"}})),
			protocol.ErrInvalidRequest, "process.started")
		WantCode(t, Failure(b.Client.Audit(Bounded(t), b.ID, client.AuditOptions{Limit: 1001})),
			protocol.ErrInvalidRequest, "1000")
		WantCode(t, Failure(b.Client.Events(Bounded(t), client.EventOptions{After: "99999-0"})),
			protocol.ErrInvalidRequest, "cursor")
	})
}

// resumeAuditEvents reads the tenant's stream as a browser that reconnects would.
func resumeAuditEvents(t *testing.T, s *Site, lastEventID string, count int) (events []protocol.AuditEvent) {
	t.Helper()
	request, err := http.NewRequestWithContext(Bounded(t), http.MethodGet, s.URL+"/v1/events?after=start", nil)
	Must(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + s.Admin}, "Last-Event-Id": {lastEventID}}
	response, err := http.DefaultClient.Do(request)
	Must(t, err)
	defer response.Body.Close()
	if kind := response.Header.Get("Content-Type"); kind != "text/event-stream" {
		t.Fatalf("the stream is %s, of %s", response.Status, kind)
	}
	for lines := bufio.NewScanner(response.Body); len(events) < count && lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			events = append(events, protocol.AuditEvent{})
			Must(t, json.Unmarshal([]byte(data), &events[len(events)-1]))
		}
	}
	return events
}
