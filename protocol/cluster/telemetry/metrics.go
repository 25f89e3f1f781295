package telemetry

import (
	"bufio"
	"cmp"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

const prefix = "berth_"

var (
	registry   = prometheus.NewRegistry()
	operations = histogram("operation_duration_seconds", "How long creates, pauses and wakes took.", "operation")
)

func init() {
	process := collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})
	registry.MustRegister(collectors.NewGoCollector(), process, sockets)
}

func fullName(name string) string { return prefix + strings.TrimPrefix(name, prefix) }

func histogram(name, help string, labels ...string) *prometheus.HistogramVec {
	h := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: fullName(name), Help: help, Buckets: []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 120},
	}, labels)
	registry.MustRegister(h)
	return h
}

// Gauge has every scrape call value, in place of any earlier gauge with that name and help.
// Names start with berth_, given or not.
func Gauge(name, help string, value func() float64) {
	gauge := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: fullName(name), Help: help}, value)
	registry.Unregister(gauge)
	registry.MustRegister(gauge)
}

// Observe notes how long an operation, one of a fixed few, took.
func Observe(operation string, took time.Duration) {
	operations.WithLabelValues(operation).Observe(took.Seconds())
}

// Counter is a total for each set of values of its labels.
type Counter struct{ totals *prometheus.CounterVec }

// NewCounter is called once for each name.
func NewCounter(name, help string, labels ...string) Counter {
	totals := prometheus.NewCounterVec(prometheus.CounterOpts{Name: fullName(name), Help: help}, labels)
	registry.MustRegister(totals)
	return Counter{totals}
}

// Add takes a value for each label, from a fixed few. It ignores an amount below zero.
func (c Counter) Add(amount int64, values ...string) {
	c.totals.WithLabelValues(values...).Add(float64(max(amount, 0)))
}

var (
	requests  = NewCounter("requests_total", "Requests that have ended.", "service", "method", "route", "status")
	latencies = histogram("request_duration_seconds", "How long requests waited for their answer to begin.",
		"service", "method", "route")
	sockets = prometheus.NewGaugeVec(
		prometheus.GaugeOpts{Name: fullName("open_sockets"), Help: "WebSockets and tunnels that are open."},
		[]string{"service"})

	methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
)

// other stands for any method or route that a caller made up.
const other = "other"

// Exchange is a response that is being measured.
type Exchange struct {
	http.ResponseWriter
	service, method string
	began           time.Time
	sockets         prometheus.Gauge

	status   int
	waited   time.Duration
	hijacked bool
}

// Track returns what to write the answer to in place of w.
func Track(service string, w http.ResponseWriter, r *http.Request) *Exchange {
	x := &Exchange{ResponseWriter: w, service: service, method: other, began: time.Now()}
	x.sockets = sockets.WithLabelValues(service)
	if slices.Contains(methods, r.Method) {
		x.method = r.Method
	}
	return x
}

// Measure counts the requests of a handler that is, or hands them straight to, an [http.ServeMux].
func Measure(service string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x := Track(service, w, r)
		defer func() { x.Done(r.Pattern[strings.IndexByte(r.Pattern, ' ')+1:]) }()
		next.ServeHTTP(x, r)
	})
}

// Done counts the request under its route's pattern, and returns its method and route as counted, and its status.
func (x *Exchange) Done(route string) (name string, status int) {
	x.answer(http.StatusOK)
	if x.hijacked {
		x.sockets.Dec()
	}
	route = cmp.Or(route, other)
	Count(x.service, x.method, route, x.status, x.waited)
	return x.method + " " + route, x.status
}

func (x *Exchange) answer(status int) {
	if x.status == 0 {
		x.status, x.waited = status, time.Since(x.began)
	}
}

// WriteHeader notes the first status that is not a mere hint.
func (x *Exchange) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		x.answer(status)
	}
	x.ResponseWriter.WriteHeader(status)
}

func (x *Exchange) Write(data []byte) (int, error) {
	x.answer(http.StatusOK)
	return x.ResponseWriter.Write(data)
}

// FlushError is what [http.ResponseController.Flush] calls.
func (x *Exchange) FlushError() error {
	x.answer(http.StatusOK)
	return http.NewResponseController(x.ResponseWriter).Flush()
}

// Hijack counts an open socket until Done.
func (x *Exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(x.ResponseWriter).Hijack()
	if err == nil {
		x.answer(http.StatusSwitchingProtocols)
		x.hijacked = true
		x.sockets.Inc()
	}
	return conn, buffered, err
}

// KeepSocket has a hijacked connection counted past Done, until closed is called.
func (x *Exchange) KeepSocket() (closed func()) {
	x.hijacked = false
	return x.sockets.Dec
}

// Unwrap lets an [http.ResponseController] reach the connection.
func (x *Exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

// Count notes a request that has ended. One made within this process, with no [Exchange], is counted by its maker.
func Count(service, method, route string, status int, waited time.Duration) {
	requests.Add(1, service, method, route, strconv.Itoa(status))
	latencies.WithLabelValues(service, method, route).Observe(waited.Seconds())
}
