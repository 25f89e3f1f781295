// Package hosts is how a gateway reaches vmhosts: it finds a session's host in
// the directory, proves itself with a ticket, and tries elsewhere when a
// session has moved.
package hosts

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/berth-sh/berth/gateway/internal/placement"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
)

const (
	// routeTimeout outlasts a dead host's lease, and the wait that follows it.
	routeTimeout = 45 * time.Second
	// noHostTimeout outlasts the moment after Redis is wiped in which no host is listed.
	noHostTimeout = 3 * time.Second
	dialTimeout   = 3 * time.Second
)

// Hosts is safe for concurrent use.
type Hosts struct {
	directory directory.Directory
	key       []byte
	transport *http.Transport
	log       *slog.Logger
}

// New returns a way to the hosts that hold the cluster key.
func New(d directory.Directory, key []byte, log *slog.Logger) *Hosts {
	return &Hosts{directory: d, key: key, log: log, transport: &http.Transport{
		DialContext:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
		MaxIdleConnsPerHost:   64,
		IdleConnTimeout:       30 * time.Second,
		ExpectContinueTimeout: time.Hour,
		DisableCompression:    true,
	}}
}

// Close frees idle connections.
func (h *Hosts) Close() { h.transport.CloseIdleConnections() }

// Caller is who a request to a host is for.
type Caller struct {
	Principal cluster.Principal
	RequestID string
	// Session is empty for a request that concerns no one session.
	Session string
	// Trace, unless empty, names the span that the host's spans go under.
	Trace string
}

// Ready returns nil if some host takes new sessions.
func (h *Hosts) Ready(ctx context.Context) error {
	ranked, err := h.rank(ctx, "")
	if err == nil && !slices.ContainsFunc(ranked, func(host directory.Host) bool { return host.FreeMiB > 0 }) {
		return protocol.ErrNoCapacity.Errorf("every vmhost is full")
	}
	return err
}

var errNoHost = protocol.ErrUnavailable.Errorf("no vmhost is ready; one may still be building its template")

func (h *Hosts) rank(ctx context.Context, session string) ([]directory.Host, error) {
	hosts, err := h.directory.Hosts(ctx)
	routes := make([]directory.Route, 1)
	if err == nil && session != "" {
		routes, err = h.directory.Lookup(ctx, session)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", protocol.ErrUnavailable.Errorf("the session directory cannot be reached"), err)
	}
	ranked := placement.Rank(hosts, routes[0])
	if len(ranked) == 0 {
		return nil, errNoHost
	}
	return ranked, nil
}

// errUnanswered marks a failure after which the request may safely go to a host again.
var errUnanswered = errors.New("the host did not answer")

// route offers a request to one host after another, until one deals with it.
func (h *Hosts) route(ctx context.Context, session string, offer func(directory.Host) error) error {
	began, delay := time.Now(), 10*time.Millisecond
	for {
		ranked, err := h.rank(ctx, session)
		patience := routeTimeout
		if err != nil {
			patience = noHostTimeout
		}
		var refusal error // of a host that might not be every host's
		var moved bool    // a host that sent the request on may take it next time
		for _, host := range ranked {
			offered := time.Now()
			if err = offer(host); time.Since(offered) > routeTimeout/3 {
				began = time.Now() // the host had the request, such as a long wait, and then lost it
			}
			switch {
			case errors.Is(err, protocol.ErrNoCapacity), errors.Is(err, protocol.ErrSnapshotMismatch):
				if refusal == nil || errors.Is(err, protocol.ErrNoCapacity) {
					refusal = err
				}
			case errors.Is(err, cluster.ErrMoved):
				moved = true
			case !errors.Is(err, errUnanswered):
				return err
			}
		}
		if refusal != nil && (!moved || time.Since(began) > patience) {
			return refusal
		}
		if time.Since(began) > patience {
			if len(ranked) == 0 {
				return err
			}
			return fmt.Errorf("%w: %w", protocol.ErrUnavailable.Errorf("no vmhost could serve the request"), err)
		}
		select {
		case <-time.After(delay):
			delay = min(2*delay, 500*time.Millisecond)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// whileListed returns a context that ends if the host drops out of the
// directory, as a frozen one does while its connections stay open.
func (h *Hosts) whileListed(ctx context.Context, id string) (context.Context, context.CancelFunc) {
	const every, misses = 2 * time.Second, 3
	ctx, cancel := context.WithCancelCause(ctx)
	missed := 0
	var check func()
	check = func() {
		if ctx.Err() != nil {
			return
		}
		listed, err := h.directory.Hosts(ctx)
		if missed++; err != nil || slices.ContainsFunc(listed, func(host directory.Host) bool { return host.ID == id }) {
			missed = 0
		}
		if missed == misses {
			cancel(errors.New("the host has left the directory"))
			return
		}
		time.AfterFunc(every, check)
	}
	first := time.AfterFunc(every, check)
	return ctx, func() {
		first.Stop()
		cancel(nil)
	}
}

func (h *Hosts) authorize(header http.Header, c Caller, method, path string) error {
	ticket, err := cluster.Ticket(h.key, c.Principal, method, path)
	header.Set("Authorization", ticket)
	header.Set(cluster.RequestIDHeader, c.RequestID)
	if c.Trace != "" {
		header.Set(telemetry.ParentHeader, c.Trace)
	}
	return err
}
