package telemetry

import (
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
