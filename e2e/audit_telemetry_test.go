package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

const auditTraceID, auditCallerSpan = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"

// wantMetrics returns a scrape, once it has lines that start with each text.
func wantMetrics(t *testing.T, url string, starts ...string) (scrape string) {
	t.Helper()
	for _, start := range starts {
		eventually(t, "a scrape has "+start, func() bool {
			request, err := http.NewRequestWithContext(bounded(t), http.MethodGet, url, nil)
			must(t, err)
			response, err := http.DefaultClient.Do(request)
			must(t, err)
			scrape = readWhole(t, response.Body, nil)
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
		c.spans = append(c.spans, slices.DeleteFunc(spans, func(s collectedSpan) bool { return s.TraceID != auditTraceID })...)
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
