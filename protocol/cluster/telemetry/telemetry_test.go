package telemetry

import (
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

func wantScraped(t *testing.T, lines ...string) {
	t.Helper()
	scrape := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(scrape,
		httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	for _, line := range lines {
		if !strings.Contains(scrape.Body.String(), "\n"+line) {
			t.Errorf("the scrape lacks %s", line)
		}
	}
}

func TestAGaugeIsReplacedAndOperationsShareAHistogram(t *testing.T) {
	Gauge("things", "Things.", func() float64 { return 1 })
	Gauge("berth_things", "Things.", func() float64 { return 2 })
	Observe("wake", time.Second)
	wantScraped(t, "berth_things 2", `berth_operation_duration_seconds_bucket{operation="wake",le="0.5"} 0`)
}

func TestRequestsAreCountedByPatternAndSocketsWhileOpen(t *testing.T) {
	requests.totals.Reset()
	routes, opened, ended := http.NewServeMux(), make(chan bool, 1), make(chan bool, 2)
	routes.HandleFunc("GET /socket/{id}", func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		opened <- true
		if err == nil {
			_, _, _ = conn.Read(r.Context())
			_ = conn.CloseNow()
		}
	})
	measured := Measure("test", routes)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		measured.ServeHTTP(w, r)
		ended <- true
	}))
	defer server.Close()
	conn, _, err := websocket.Dial(t.Context(), server.URL+"/socket/s_1", nil)
	if err != nil {
		t.Fatal(err)
	}
	<-opened
	wantScraped(t, `berth_open_sockets{service="test"} 1`)
	_ = conn.CloseNow()
	<-ended
	measured.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "MADEUP", "/made/up", nil))
	wantScraped(t, `berth_open_sockets{service="test"} 0`,
		`berth_requests_total{method="GET",route="/socket/{id}",service="test",status="101"} 1`,
		`berth_requests_total{method="other",route="other",service="test",status="404"} 1`)
}

func TestSpansContinueATraceAndLeaveAsOTLP(t *testing.T) {
	const traceID, parentID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	bodies := make(chan []byte, 4)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/otlp/v1/traces" || r.Header.Get("X-Key") != "k" ||
			r.Header.Get("Content-Type") != "application/json" {
			t.Errorf("the collector got %s with %v", r.URL, r.Header)
		}
		body, _ := io.ReadAll(r.Body)
		bodies <- body
	}))
	defer collector.Close()
	// At 0%, only what a caller samples is sent.
	end, err := Begin(Config{
		Endpoint: Endpoint(collector.URL + "/otlp/"), Headers: map[string]string{"X-Key": "k"},
	}, "berth-test", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	_, endUnsampled := Start(t.Context(), "unsampled")
	endUnsampled(nil)
	ctx, endSpan := Start(Extract(t.Context(), http.Header{
		ParentHeader: {"00-" + traceID + "-" + parentID + "-01"},
	}), "wake")
	Annotate(ctx, "berth.session", "s_1")
	endSpan(errors.New("a password"))
	end()

	var export struct {
		ResourceSpans []struct {
			ScopeSpans []struct{ Spans []map[string]any }
		}
	}
	if len(bodies) != 1 {
		t.Fatalf("the collector got %d requests", len(bodies))
	}
	body := <-bodies
	if err := json.Unmarshal(body, &export); err != nil {
		t.Fatal(err)
	}
	spans := export.ResourceSpans[0].ScopeSpans[0].Spans
	span := spans[0]
	if len(spans) != 1 || span["traceId"] != traceID || span["parentSpanId"] != parentID || span["kind"] != 2.0 ||
		Parent(ctx) != "00-"+traceID+"-"+span["spanId"].(string)+"-01" {
		t.Errorf("got %s", body)
	}
	for _, part := range []string{
		`"status":{"code":2,"message":"internal"}`, `{"key":"berth.session","value":{"stringValue":"s_1"}}`,
		`"berth-test"`,
	} {
		if !strings.Contains(string(body), part) {
			t.Errorf("%s lacks %s", body, part)
		}
	}
}

func TestAnEndpointMustBeAURL(t *testing.T) {
	for _, bad := range []Endpoint{"127.0.0.1:4318", "grpc://127.0.0.1:4317", "http://"} {
		if bad.Check() == nil {
			t.Errorf("%q passes", bad)
		}
	}
}
