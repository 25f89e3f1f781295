// Package backend is what every front end of a gateway calls. It checks tokens, places each call on a vmhost,
// and queues, retries, waits and relays. It knows nothing of how a front end speaks to its clients.
//
// A front end gets a [Caller] for a token, and makes typed calls on it. One that passes a request on as it came
// uses [Caller.Forward], which is also what the typed calls are made of.
package backend

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/gateway/internal/relay"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
)

// Environment is what a gateway is given beside its settings.
type Environment struct {
	// Listener, and TLS unless it is nil, are for clients.
	Listener  net.Listener
	TLS       *certs.Store
	Directory directory.Directory
	// TokenKey signs Berth's own tokens, and ClusterKey the gateway's requests to vmhosts. Each is a ring.
	TokenKey, ClusterKey []byte
	// ClusterTLS is the link to vmhosts. It is nil only where the one vmhost is in this process.
	ClusterTLS certs.Link
	Log        *slog.Logger
	// Redact, unless nil, masks what the operator wants kept out of errors.
	Redact func(string) string
	// Embedded is set where the gateway is part of berth up, whose log is somebody's terminal.
	Embedded bool
}

// Backend is safe for concurrent use.
type Backend struct {
	Environment
	*auth.Verifier
	Trust    auth.Trust
	Hosts    *hosts.Hosts
	parking  *relay.Parking
	stopping context.Context

	queued  atomic.Int64 // requests that wait for room
	quotas  sync.Map     // by tenant, the cluster.Quotas that a host last gave
	tenants sync.Map     // by digest, the names that have been found
	holds   sync.RWMutex // read-locked by each [Hold]
}

// ErrShuttingDown ends whatever would otherwise outlast the gateway.
var ErrShuttingDown = protocol.ErrShuttingDown.Errorf("this gateway is shutting down; connect again")

// New returns a back end that works until ctx ends. Run must follow.
func New(ctx context.Context, trust auth.Trust, env Environment) (*Backend, error) {
	verifier, err := auth.New(ctx, env.TokenKey, trust, env.Log)
	if err != nil {
		return nil, err
	}
	return &Backend{
		Environment: env, Verifier: verifier, Trust: trust, stopping: ctx,
		Hosts:   hosts.New(env.Directory, env.ClusterKey, env.ClusterTLS, env.Log),
		parking: relay.NewParking(env.Directory, env.Log),
	}, nil
}

// Run follows the directory until the context of [New] ends.
func (b *Backend) Run() {
	var parking sync.WaitGroup
	parking.Go(func() { b.parking.Run(b.stopping) })
	b.Hosts.Run(b.stopping)
	parking.Wait()
}

// Close follows Run, and returns once every [Hold] has been released.
func (b *Backend) Close() {
	b.holds.Lock() // for good
	b.Hosts.Close()
}

// RequestLevel is the level of a request's line in the log. It leaves out what showed no token, and so has no
// tenant, such as health checks, with which anyone could fill the log.
func (b *Backend) RequestLevel(tenant string) slog.Level {
	if b.Embedded || tenant == "" {
		return slog.LevelDebug
	}
	return slog.LevelInfo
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
	Identity auth.Identity
	backend  *Backend
	sender   hosts.Caller
}

// As returns the caller for a verified identity and a request's id. Its calls are traced under the span of ctx.
func (b *Backend) As(ctx context.Context, identity auth.Identity, id string) *Caller {
	sender := hosts.Caller{Hosts: b.Hosts, Principal: identity.Principal, RequestID: id, Trace: telemetry.Parent(ctx)}
	sender.PreviewOrigin = cluster.PreviewOriginFrom(ctx)
	return &Caller{Identity: identity, backend: b, sender: sender}
}
