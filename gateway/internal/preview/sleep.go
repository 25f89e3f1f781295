package preview

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// wakePoll is how often a hot-reload socket looks whether its session has been woken.
const wakePoll = 5 * time.Second

// Hot reload is known by Vite's subprotocols, and by the paths of Next.js and of webpack's middleware.
var (
	hotReloadProtocols = []string{"vite-hmr", "vite-ping"}
	hotReloadPaths     = []string{"/_next/hmr", "/_next/webpack-hmr", "/__webpack_hmr"}
)

// useOf returns how a request is to keep its session awake.
func useOf(r *http.Request) cluster.PortUse {
	if r.Header.Get("Upgrade") == "" && !strings.Contains(r.Header.Get("Accept"), "text/event-stream") {
		return cluster.PortPlain
	}
	offered := func(name string) bool { return slices.Contains(auth.Subprotocols(r), name) }
	asked := func(path string) bool { return strings.HasSuffix(r.URL.Path, path) }
	if slices.ContainsFunc(hotReloadProtocols, offered) || slices.ContainsFunc(hotReloadPaths, asked) {
		return cluster.PortHotReload
	}
	return cluster.PortStream
}

// awaitWake returns once the session is not asleep. A page reconnects its hot-reload socket for as long as its tab
// is open, and a sleeping server has no edit to tell of. A refusal would only make the page reload itself.
func (v *visit) awaitWake(ctx context.Context) error {
	get := backend.Request{Op: protocol.OpGetSession, IDs: []string{v.link.Session}}
	for {
		var session protocol.Session
		if err := v.caller().Fetch(ctx, get, &session); err != nil {
			return err
		}
		if session.State != protocol.StatePaused && session.State != protocol.StatePausing {
			return nil
		}
		if cluster.Sleep(ctx, wakePoll) != nil {
			return context.Cause(ctx)
		}
	}
}
