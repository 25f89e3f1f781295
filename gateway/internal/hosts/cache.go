package hosts

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/gateway/internal/placement"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

const (
	refreshEvery = 500 * time.Millisecond
	// cacheLife is how long a gateway goes by the hosts that it last knew.
	// After that their addresses may be others'.
	cacheLife = 10 * time.Minute
	maxServed = 1 << 16
	// manyHosts is from how many on a request goes by the last listing, rather than fetch them all again.
	manyHosts = 16
)

// hostCache is what a gateway routes by while the directory is away.
type hostCache struct {
	mu     sync.Mutex
	hosts  []directory.Host
	at     time.Time
	away   error             // why the directory last failed, until it answers again
	served map[string]string // by session, the id of the host that last answered for it
}

// Run keeps the last known hosts fresh, and notices when the directory is back, until ctx ends.
func (h *Hosts) Run(ctx context.Context) {
	for ctx.Err() == nil {
		_, _ = h.List(ctx) // logged
		_ = cluster.Sleep(ctx, refreshEvery)
	}
}

// List returns the hosts that the directory has now.
func (h *Hosts) List(ctx context.Context) ([]directory.Host, error) {
	hosts, err := h.directory.Hosts(ctx)
	if err != nil {
		err = directory.Down(err)
	}
	r := &h.cache
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return hosts, err
	case err != nil && r.away == nil:
		h.log.Error("cannot reach the directory; going by the hosts last known", "error", err)
	case err == nil && r.away != nil:
		h.log.Info("the directory is back")
	}
	r.away = err
	if err == nil {
		r.hosts = hosts
		r.at = time.Now()
	}
	return hosts, err
}

var errNoHost = protocol.ErrUnavailable.Errorf(
	"no vmhost is ready; one may be draining, or still building its template")

// rank returns the hosts to try. It is guessing if the directory has not said which has the session.
func (h *Hosts) rank(
	ctx context.Context, session string, want placement.Want,
) (ranked []directory.Host, guessing bool, err error) {
	r := &h.cache
	r.mu.Lock()
	err = r.away // so that no request waits for a directory that is silent
	recent := len(r.hosts) >= manyHosts && time.Since(r.at) < 2*refreshEvery
	r.mu.Unlock()
	if err == nil && !recent {
		_, err = h.List(ctx)
	}
	r.mu.Lock()
	known, at := r.hosts, r.at
	want.Route = directory.Route{Holder: r.served[session]}
	r.mu.Unlock()
	if err != nil && time.Since(at) > cacheLife {
		return nil, true, err
	}
	if err == nil && session != "" {
		var routes []directory.Route
		routes, err = h.directory.Lookup(ctx, session)
		if err == nil {
			want.Route = routes[0]
		}
	}
	guessing = err != nil
	ranked = placement.Rank(known, want, rand.ExpFloat64)
	if len(ranked) == 0 {
		return nil, guessing, errNoHost
	}
	return ranked, guessing, nil
}

func (r *hostCache) noteServed(session, host string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.served == nil || len(r.served) >= maxServed {
		r.served = map[string]string{}
	}
	r.served[session] = host
}

// lacks reports whether the directory answers, and did not have the host when it last did.
func (r *hostCache) lacks(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.away == nil && !slices.ContainsFunc(r.hosts, func(host directory.Host) bool { return host.ID == id })
}

// whileListed returns a context that ends if the host drops out of the
// directory, as a frozen one does while its connections stay open.
func (h *Hosts) whileListed(ctx context.Context, id string) (context.Context, context.CancelFunc) {
	const every, misses = 2 * time.Second, 3
	ctx, cancel := context.WithCancelCause(ctx)
	missed := 0
	var check func()
	check = func() {
		missed++
		if !h.cache.lacks(id) {
			missed = 0
		}
		if missed == misses {
			cancel(errUnlisted)
		} else if ctx.Err() == nil {
			time.AfterFunc(every, check)
		}
	}
	first := time.AfterFunc(every, check)
	return ctx, func() {
		first.Stop()
		cancel(nil)
	}
}
