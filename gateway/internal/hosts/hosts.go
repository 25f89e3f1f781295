// Package hosts is how a gateway reaches vmhosts: it finds a session's host in
// the directory, proves itself with a ticket, and tries elsewhere when a
// session has moved.
package hosts

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/berth-sh/berth/gateway/internal/placement"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// Hosts is safe for concurrent use.
type Hosts struct {
	directory directory.Directory
	key       []byte
	transport *http.Transport
	log       *slog.Logger
	cache     hostCache
}

// New returns a way to the hosts that hold the cluster key, over mutual TLS unless link is nil.
// Run must follow.
func New(d directory.Directory, key []byte, link certs.Link, log *slog.Logger) *Hosts {
	return &Hosts{directory: d, key: key, log: log, transport: newTransport(link)}
}

// Close frees idle connections.
func (h *Hosts) Close() { h.transport.CloseIdleConnections() }

// Caller sends requests to hosts for one principal. The session of a call, if any, decides which host is asked first.
type Caller struct {
	*Hosts
	Principal cluster.Principal
	RequestID string
	// Trace, unless empty, names the span that the host's spans go under.
	Trace string
	// PreviewOrigin, unless empty, is where the principal reaches previews.
	PreviewOrigin cluster.PreviewOrigin
}

// Log returns a log whose lines name the caller.
func (c Caller) Log(session string) *slog.Logger {
	return c.log.With("request", c.RequestID, "tenant", c.Principal.Tenant, "session", session)
}

// Ready returns nil if some host takes new sessions.
func (h *Hosts) Ready(ctx context.Context) error {
	ranked, _, err := h.rank(ctx, "", placement.Want{})
	if err != nil {
		return err
	}
	ranked = slices.DeleteFunc(ranked, func(host directory.Host) bool { return host.DiskFull })
	if len(ranked) == 0 {
		return protocol.ErrHostDiskFull.Errorf("the disk of every vmhost is full")
	}
	if !slices.ContainsFunc(ranked, func(host directory.Host) bool { return host.FreeMiB > 0 }) {
		return protocol.ErrNoCapacity.Errorf("every vmhost is full")
	}
	return nil
}

const dialTimeout = 3 * time.Second

var errOneSidedTLS = errors.New("only one of the two speaks TLS, so they are of different releases")

// newTransport speaks only TLS if it has a link, whatever a host's listing says, and otherwise none.
func newTransport(link certs.Link) *http.Transport {
	refuse := func(context.Context, string, string) (net.Conn, error) { return nil, errOneSidedTLS }
	t := &http.Transport{
		DialContext:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
		DialTLSContext:        refuse,
		MaxIdleConnsPerHost:   64,
		IdleConnTimeout:       30 * time.Second,
		ExpectContinueTimeout: time.Hour,
		DisableCompression:    true,
	}
	if link != nil {
		t.DialContext = refuse
		t.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := link.Dial(ctx, network, address)
			if err != nil { // a failed handshake has sent no more of the request than a failed dial
				return nil, &net.OpError{Op: "dial", Net: network, Err: err}
			}
			return conn, nil
		}
	}
	return t
}

// distrusted reports whether either end has refused the other's certificate, or lack of one.
func distrusted(err error) bool {
	_, refusedHere := errors.AsType[*tls.CertificateVerificationError](err)
	failure, ok := errors.AsType[*net.OpError](err)
	return refusedHere || ok && failure.Op == "remote error" || errors.Is(err, errOneSidedTLS)
}
