// Package backend is what every front end of a gateway calls. It checks tokens, places each call on a vmhost,
// and queues, retries, waits and relays. It knows nothing of how a front end speaks to its clients.
//
// A front end gets a [Caller] for a token, and makes typed calls on it. One that passes a request on as it came
// uses [Caller.Forward], which is also what the typed calls are made of.
package backend

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/gateway/internal/relay"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
)

// Config is what a [Backend] is made from.
type Config struct {
	Trust     auth.Trust
	Directory directory.Directory
	// TokenKey signs Berth's own tokens, and ClusterKey the requests to vmhosts. Each is a ring.
	TokenKey, ClusterKey []byte
	ClusterTLS           certs.Link
	Log                  *slog.Logger
	// RequestLevel is the level of the line that each request with a valid token gets in the log.
	RequestLevel slog.Level
	// Redact, unless nil, masks what the operator wants kept out of errors.
	Redact func(string) string
}

// Backend is safe for concurrent use.
type Backend struct {
	Config
	verifier *auth.Verifier
	hosts    *hosts.Hosts
	parking  *relay.Parking
	stopping context.Context

	queued atomic.Int64 // requests that wait for room
	quotas sync.Map     // by tenant, the cluster.Quotas that a host last gave
	holds  sync.RWMutex // read-locked by each [Hold]
}

// ErrShuttingDown ends whatever would otherwise outlast the gateway.
var ErrShuttingDown = protocol.ErrShuttingDown.Errorf("this gateway is shutting down; connect again")

// New returns a back end that works until ctx ends. Run must follow.
func New(ctx context.Context, config Config) (*Backend, error) {
	verifier, err := auth.New(ctx, config.TokenKey, config.Trust, config.Log)
	if err != nil {
		return nil, err
	}
	return &Backend{
		Config: config, verifier: verifier, stopping: ctx,
		hosts:   hosts.New(config.Directory, config.ClusterKey, config.ClusterTLS, config.Log),
		parking: relay.NewParking(config.Directory, config.Log),
	}, nil
}

// Run follows the directory until the context of [New] ends.
func (b *Backend) Run() {
	var parking sync.WaitGroup
	parking.Go(func() { b.parking.Run(b.stopping) })
	b.hosts.Run(b.stopping)
	parking.Wait()
}

// Close follows Run, and returns once every [Hold] has been released.
func (b *Backend) Close() {
	b.holds.Lock() // for good
	b.hosts.Close()
}

// Ready returns nil if some host takes new sessions.
func (b *Backend) Ready(ctx context.Context) error { return b.hosts.Ready(ctx) }

// Verify returns who a token speaks for.
func (b *Backend) Verify(ctx context.Context, token string) (auth.Identity, error) {
	return b.verifier.Verify(ctx, token)
}

// Explain returns what a caller is told of err.
func (b *Backend) Explain(err error, requestID string) *protocol.Problem {
	problem := protocol.AsProblem(err)
	problem.RequestID = requestID
	if b.Redact != nil {
		problem.Detail = b.Redact(problem.Detail)
	}
	return problem
}

// Caller is the back end as one identity may use it, during one request of a client.
// Each call is authorised by the vmhost that serves it.
type Caller struct {
	Identity  auth.Identity
	RequestID string
	backend   *Backend
	trace     string
}

// As returns the caller for an identity that has been verified. Its calls are traced under the span of ctx.
func (b *Backend) As(ctx context.Context, identity auth.Identity, requestID string) *Caller {
	return &Caller{Identity: identity, RequestID: requestID, backend: b, trace: telemetry.Parent(ctx)}
}

// on returns the caller as hosts see it. The session, if any, decides which host is asked first.
func (c *Caller) on(session string) hosts.Caller {
	return hosts.Caller{Principal: c.Identity.Principal, RequestID: c.RequestID, Session: session, Trace: c.trace}
}
