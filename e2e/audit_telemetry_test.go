package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

const auditTraceID, auditCallerSpan = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"

// wantMetrics returns a scrape, once it has lines that start with each text.
func wantMetrics(t *testing.T, url string, starts ...string) (scrape string) {
	t.Helper()
	for _, start := range starts {
		Eventually(t, "a scrape has "+start, func() bool {
			request, err := http.NewRequestWithContext(Bounded(t), http.MethodGet, url, nil)
			Must(t, err)
			response, err := http.DefaultClient.Do(request)
			Must(t, err)
			scrape = ReadWhole(t, response.Body, nil)
			return strings.Contains(scrape, "\n"+start)
		})
	}
	return scrape
}

type collectedSpan struct {
	TraceID, SpanID, ParentSpanID, Name string
	Kind                                int
	Attributes                          json.RawMessage
}

// spanCollector keeps the spans of the trace auditTraceID.
type spanCollector struct {
	url   string
	mu    sync.Mutex
	spans []collectedSpan
}

func newSpanCollector(t *testing.T) *spanCollector {
	c := &spanCollector{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export struct {
			ResourceSpans []struct {
				ScopeSpans []struct{ Spans []collectedSpan }
			}
		}
		if err := json.NewDecoder(r.Body).Decode(&export); err != nil {
			return // as when berth is killed; a span that is needed will be missed
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		spans := export.ResourceSpans[0].ScopeSpans[0].Spans
		c.spans = append(c.spans, slices.DeleteFunc(spans, func(s collectedSpan) bool {
			return s.TraceID != auditTraceID
		})...)
	}))
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

// wantTrace wants a gateway's span under the caller's, a vmhost's under that, and then the process's.
func (c *spanCollector) wantTrace(t *testing.T, name, requestID string) {
	t.Helper()
	const internal, server = 1, 2
	c.mu.Lock()
	defer c.mu.Unlock()
	under := func(parent string, kind int) collectedSpan {
		t.Helper()
		i := slices.IndexFunc(c.spans, func(s collectedSpan) bool { return s.ParentSpanID == parent && s.Kind == kind })
		if i < 0 {
			t.Fatalf("no span of kind %d is under %s in %+v", kind, parent, c.spans)
		}
		return c.spans[i]
	}
	gateway := under(auditCallerSpan, server)
	if gateway.Name != name || !strings.Contains(string(gateway.Attributes), requestID) {
		t.Errorf("the gateway's span is %s, with %s", gateway.Name, gateway.Attributes)
	}
	if process := under(under(gateway.SpanID, server).SpanID, internal); process.Name != "guest process" {
		t.Errorf("under the vmhost's span is %s", process.Name)
	}
}

const telemetrySettings = `log_level: debug
metrics_listen: 127.0.0.1:0
otlp_endpoint: %s
audit:
  redact: ['sk-[a-z]{4,20}']
`

func TestMetricsLogAndTraceShowASession(t *testing.T) {
	const hidden = "sk-hushhush"
	collector := newSpanCollector(t)
	settings := filepath.Join(t.TempDir(), "berth.yaml")
	Must(t, os.WriteFile(settings, fmt.Appendf(nil, telemetrySettings, collector.url), 0o600))
	u := startUp(t, t.TempDir(), "--config", settings)
	metrics := u.Await(t, `serving metrics.* url=(\S+)\s`)
	b := u.NewBox(t, protocol.CreateRequest{})
	socket := Connect(t, b.Client, b.ID)
	wantMetrics(t, metrics, `berth_open_sockets{service="gateway"} 1`)
	Must(t, socket.Close())
	response := b.Open(t, http.MethodPost, "/processes?wait=true", strings.NewReader(`{"command": ": `+hidden+`"}`),
		"Traceparent", "00-"+auditTraceID+"-"+auditCallerSpan+"-01")
	ReadWhole(t, response.Body, nil)
	requestID := response.Header.Get("X-Request-Id")
	WantCode(t, Failure(b.Client.StatFile(Bounded(t), b.ID, hidden)), protocol.ErrFileNotFound, "***")
	b.Pause(t, b.ID)
	Must(t, b.Client.DeleteSession(Bounded(t), b.ID))

	t.Run("Metrics", func(t *testing.T) {
		scrape := wantMetrics(t, metrics,
			`berth_requests_total{method="POST",route="/v1/sessions/:id/pause",service="gateway",status="200"} 1`,
			`berth_request_duration_seconds_count{method="POST",route="/v1/sessions/:id/pause",service="gateway"} 1`,
			`berth_requests_total{method="POST",route="/v1/sessions/{id}/pause",service="vmhost",status="200"} 1`,
			`berth_operation_duration_seconds_count{operation="pause"} 1`, `berth_sessions_awake `,
			`berth_open_sockets{service="gateway"} 0`,
			`berth_session_state_changes_total{reason="requested",state="paused"} 1`,
			`berth_processes_ended_total{status="exited"} 1`, `berth_audit_events_dropped_total 0`,
			`process_resident_memory_bytes `)
		if strings.Contains(scrape, b.ID) || strings.Contains(scrape, "tenant=") {
			t.Errorf("a label names a session or a tenant:\n%s", scrape)
		}
	})

	t.Run("LogAndTrace", func(t *testing.T) {
		ReadWhole(t, Box{Site: u.Site, ID: hidden}.Open(t, http.MethodGet, "", nil).Body, nil)
		u.Await(t, `msg=request request=`+requestID+` tenant=default session=`+b.ID)
		u.Await(t, `msg=request .* session=\*\*\* `)
		u.Interrupt(t)
		if strings.Contains(u.Log.String(), hidden) {
			t.Error("the log has what the operator's pattern matches")
		}
		collector.wantTrace(t, "POST /v1/sessions/:id/processes", requestID)
	})
}
