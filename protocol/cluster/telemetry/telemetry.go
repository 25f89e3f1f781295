// Package telemetry is a server's metrics and traces. Both belong to the whole
// process, so any package may report to them, and nothing leaves the process
// before [Begin]. No metric names a tenant or a session.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	scrapeTimeout = 10 * time.Second
	maxScrapes    = 4
	// stopTimeout bounds the sending of the last spans.
	stopTimeout = 3 * time.Second
)

// Config is the settings. docs/reference/configuration.md describes each.
type Config struct {
	MetricsListen string            `yaml:"metrics_listen"`
	Endpoint      Endpoint          `yaml:"otlp_endpoint" secret:"true"`
	Headers       map[string]string `yaml:"otlp_headers" secret:"true"`
	TracePercent  int               `yaml:"trace_percent" min:"0" max:"100"`
}

// DefaultConfig serves no metrics and sends no traces.
func DefaultConfig() Config { return Config{TracePercent: 100} }

// Endpoint is the URL of a collector that takes OTLP over HTTP.
type Endpoint string

func (e Endpoint) Check() error {
	u, err := url.Parse(string(e))
	if e != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "") {
		return errors.New("expected a URL that starts with http:// or https://")
	}
	return nil
}

// Begin serves metrics and sends traces, as far as config asks, until end is called.
func Begin(config Config, service string, log *slog.Logger) (end func(), err error) {
	endMetrics, endTraces := func() {}, func(context.Context) {}
	if config.MetricsListen != "" {
		endMetrics, err = serveMetrics(config.MetricsListen, log)
		if err != nil {
			return nil, err
		}
	}
	if config.Endpoint != "" {
		endTraces = sendTraces(config, service, log)
	}
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
		defer cancel()
		endTraces(ctx)
		endMetrics()
	}, nil
}

func serveMetrics(address string, log *slog.Logger) (end func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with the setting metrics_listen", err)
	}
	warnings := slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: warnings, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
	}))
	web := &http.Server{
		Handler: routes, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 32 << 10, ErrorLog: warnings,
	}
	log.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics are no longer served", "error", err)
		}
	})
	return func() {
		_ = web.Close() // a scrape that is cut short loses nothing
		serving.Wait()
	}, nil
}
