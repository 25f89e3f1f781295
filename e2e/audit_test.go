package e2e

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

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const auditSettings = `log_level: debug
output_retention: 1s
metrics_listen: 127.0.0.1:0
otlp_endpoint: %s
audit:
  redact: ['sk-[a-z]{4,20}']
`

func TestASessionShowsWhatItDid(t *testing.T) {
	const hidden = "sk-hushhush"
	collector := newSpanCollector(t)
	settings := filepath.Join(t.TempDir(), "berth.yaml")
	must(t, os.WriteFile(settings, fmt.Appendf(nil, auditSettings, collector.url), 0o600))
	u := startUp(t, t.TempDir(), "--config", settings)
	metrics := u.await(t, `serving metrics.* url=(\S+)\s`)
	annToken := u.token(t, "--sub", "ann", "--scope", "sessions")
	ann := &site{url: u.url, data: u.data, admin: annToken, client: u.clientFor(t, annToken)}
	bob := u.clientFor(t, u.token(t, "--sub", "bob", "--scope", "sessions"))

	stream, err := ann.client.Events(bounded(t), client.EventOptions{})
	must(t, err)
	b := ann.newBox(t, protocol.CreateRequest{})
	socket, err := b.client.Connect(bounded(t), b.id)
	must(t, err)
	wantMetrics(t, metrics, `berth_open_sockets{service="gateway"} 1`)
	must(t, socket.Close())
	_, err = b.client.WriteFile(bounded(t), b.id, "notes.txt", strings.NewReader("the-contents"))
	must(t, err)
	response := b.open(t, http.MethodPost, "/processes?wait=true", strings.NewReader(`{"id": "job", "command": "cat notes.txt; : `+hidden+`; exit 3"}`),
		"Traceparent", "00-"+auditTraceID+"-"+auditCallerSpan+"-01")
	if result := readWhole(t, response.Body, nil); !strings.Contains(result, "the-contents") {
		t.Fatalf("the command gave %s", result)
	}
	requestID := response.Header.Get("X-Request-Id")
	_, err = b.client.StatFile(bounded(t), b.id, hidden)
	wantCode(t, err, protocol.ErrFileNotFound, "***")
	attach, err := b.client.MintToken(bounded(t), b.id, protocol.TokenRequest{Scope: protocol.ScopeAttach})
	must(t, err)
	b.pause(t, b.id)
	must(t, b.client.DeleteSession(bounded(t), b.id))

	var streamed []protocol.AuditEvent
	for event, err := range stream.All(bounded(t)) {
		must(t, err)
		if streamed = append(streamed, *event); event.Kind == protocol.AuditCleared && strings.Contains(event.Detail, "retention") {
			break // the session is purged
		}
	}
	trail, err := b.client.Audit(bounded(t), b.id, client.AuditOptions{Limit: 3})
	must(t, err)

	t.Run("TheTrailOutlastsTheSession", func(t *testing.T) {
		var story []string
		for _, e := range trail {
			story = append(story, strings.Join(strings.Fields(fmt.Sprintln(e.Kind, e.Subject, e.State, e.Op, e.Command, e.Status)), " "))
			if e.Kind == protocol.AuditStarted && e.RequestID != requestID || e.Kind == protocol.AuditEnded && *e.ExitCode != 3 ||
				e.Kind == protocol.AuditChanges && !strings.HasSuffix(strings.Join(e.Paths, " "), "notes.txt") || e.Owner != "ann" {
				t.Errorf("an event is %+v", e)
			}
		}
		rest := story
		for _, want := range []string{
			"session.created ann running", "attachment.opened ann", "file ann write", "process.started ann cat notes.txt; : ***; exit 3",
			"process.ended exited", "workspace.changed", "session.state ann paused", "session.state ann terminated", "session.cleared ann", "session.cleared",
		} {
			i := slices.Index(rest, want)
			if i < 0 {
				t.Fatalf("%q is missing, or out of order, in\n%s", want, strings.Join(story, "\n"))
			}
			rest = rest[i+1:]
		}
		if printed := u.cli(t, "audit", b.id, "--json"); strings.Count(printed, "\n")+1 != len(trail) || strings.Contains(printed, hidden) || strings.Contains(printed, "the-contents") {
			t.Errorf("berth audit printed\n%s", printed)
		}
		if printed := u.cli(t, "audit", b.id, "--kind", "process"); strings.Count(printed, "\n") != 2 || !strings.HasSuffix(printed, "job exited 3") {
			t.Errorf("berth audit --kind process printed\n%s", printed)
		}
	})

	t.Run("TheStreamHasTheSameAndResumes", func(t *testing.T) {
		sameID := func(a, b protocol.AuditEvent) bool { return a.ID == b.ID }
		if !slices.EqualFunc(streamed, trail, sameID) {
			t.Fatalf("the stream had\n%+v\nand the trail\n%+v", streamed, trail)
		}
		for _, i := range []int{0, len(streamed) - 3} {
			if rest := resumeAuditEvents(t, u.site, streamed[i].Cursor, len(streamed)-i-1); !slices.EqualFunc(rest, streamed[i+1:], sameID) {
				t.Errorf("after event %d came %+v", i, rest)
			}
		}
	})

	t.Run("OthersSeeNothing", func(t *testing.T) {
		guest, foreign := u.clientFor(t, attach.Token), u.clientFor(t, u.token(t, "--tenant", "other"))
		wantCode(t, failure(bob.Audit(bounded(t), b.id, client.AuditOptions{})), protocol.ErrSessionNotFound, b.id)
		wantCode(t, failure(foreign.Audit(bounded(t), b.id, client.AuditOptions{})), protocol.ErrSessionNotFound, b.id)
		wantCode(t, failure(guest.Audit(bounded(t), b.id, client.AuditOptions{})), protocol.ErrForbidden, "owner")
		wantCode(t, failure(guest.Events(bounded(t), client.EventOptions{})), protocol.ErrForbidden, "scope")
		own, err := bob.CreateSession(bounded(t), protocol.CreateRequest{})
		must(t, err)
		must(t, bob.DeleteSession(bounded(t), own.ID))
		stream, err := bob.Events(bounded(t), client.EventOptions{After: protocol.EventsStart})
		must(t, err)
		for event, err := range stream.All(bounded(t)) {
			if must(t, err); event.Session != own.ID {
				t.Fatalf("bob got %+v", event)
			} else if event.State == protocol.StateTerminated {
				break
			}
		}
	})

	t.Run("BadQueriesAreRefused", func(t *testing.T) {
		wantCode(t, failure(b.client.Audit(bounded(t), b.id, client.AuditOptions{Kinds: []protocol.AuditKind{"proc"}})), protocol.ErrInvalidRequest, "process.started")
		wantCode(t, failure(b.client.Audit(bounded(t), b.id, client.AuditOptions{Limit: 1001})), protocol.ErrInvalidRequest, "1000")
		wantCode(t, failure(b.client.Events(bounded(t), client.EventOptions{After: "99999-0"})), protocol.ErrInvalidRequest, "cursor")
	})

	t.Run("Metrics", func(t *testing.T) {
		scrape := wantMetrics(t, metrics,
			`berth_requests_total{method="POST",route="/v1/sessions/:id/pause",service="gateway",status="200"} 1`,
			`berth_request_duration_seconds_count{method="POST",route="/v1/sessions/:id/pause",service="gateway"} 1`,
			`berth_requests_total{method="POST",route="/v1/sessions/{id}/pause",service="vmhost",status="200"} 1`,
			`berth_operation_duration_seconds_count{operation="pause"} 1`, `berth_sessions_awake `,
			`berth_open_sockets{service="gateway"} 0`, `berth_session_state_changes_total{reason="requested",state="paused"} 1`,
			`berth_processes_ended_total{status="exited"} 1`, `berth_audit_events_dropped_total 0`, `process_resident_memory_bytes `)
		if strings.Contains(scrape, b.id) || strings.Contains(scrape, "tenant=") {
			t.Errorf("a label names a session or a tenant:\n%s", scrape)
		}
	})

	t.Run("LogAndTrace", func(t *testing.T) {
		readWhole(t, box{ann, hidden}.open(t, http.MethodGet, "", nil).Body, nil)
		u.await(t, `msg=request request=`+requestID+` tenant=default session=`+b.id)
		u.await(t, `msg=request .* session=\*\*\* `)
		if u.interrupt(t); strings.Contains(u.log.String(), hidden) {
			t.Error("the log has what the operator's pattern matches")
		}
		collector.wantTrace(t, "POST /v1/sessions/:id/processes", requestID)
	})
}

// resumeAuditEvents reads the tenant's stream as a browser that reconnects would.
func resumeAuditEvents(t *testing.T, s *site, lastEventID string, count int) (events []protocol.AuditEvent) {
	t.Helper()
	request, err := http.NewRequestWithContext(bounded(t), http.MethodGet, s.url+"/v1/events?after=start", nil)
	must(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + s.admin}, "Last-Event-Id": {lastEventID}}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	if kind := response.Header.Get("Content-Type"); kind != "text/event-stream" {
		t.Fatalf("the stream is %s, of %s", response.Status, kind)
	}
	for lines := bufio.NewScanner(response.Body); len(events) < count && lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			events = append(events, protocol.AuditEvent{})
			must(t, json.Unmarshal([]byte(data), &events[len(events)-1]))
		}
	}
	return events
}
