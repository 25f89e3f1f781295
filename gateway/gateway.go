// Package gateway is Berth's front door. It checks tokens, serves the page, and
// routes each request and socket to the vmhost that has its session. It keeps
// no state of its own, so any number may run.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/gateway/internal/relay"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

const (
	headerTimeout   = 10 * time.Second
	bodyTimeout     = 30 * time.Second
	stallTimeout    = time.Minute // of an upload or a download in which no byte moves
	idleTimeout     = 2 * time.Minute
	shutdownTimeout = 3 * time.Second
	maxHeaderBytes  = 32 << 10
)

// Environment is what a gateway is given beside its settings.
type Environment struct {
	Listener  net.Listener
	Directory directory.Directory
	// TokenKey signs Berth's own tokens, and ClusterKey the gateway's requests to vmhosts.
	TokenKey, ClusterKey []byte
	Log                  *slog.Logger
}

type server struct {
	Config
	tokenKey []byte
	verifier *auth.Verifier
	hosts    *hosts.Hosts
	parking  *relay.Parking
	quotas   *socketQuotas
	queued   atomic.Int64 // requests that wait for room
	log      *slog.Logger

	stopping context.Context // ends sockets
	sockets  sync.RWMutex    // read-locked by each open one
}

// Run serves until ctx ends, and then tells the clients of open sockets to connect again.
func Run(ctx context.Context, config Config, env Environment) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	verifier, err := auth.New(ctx, env.TokenKey, config.Issuers)
	if err != nil {
		return err
	}
	s := &server{
		Config: config, tokenKey: env.TokenKey, verifier: verifier, log: env.Log, stopping: ctx,
		hosts: hosts.New(env.Directory, env.ClusterKey, env.Log), parking: relay.NewParking(env.Directory, env.Log),
	}
	defer s.hosts.Close()
	s.quotas = &socketQuotas{directory: env.Directory, hosts: s.hosts}
	web := &http.Server{
		Handler: s.routes(), ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(env.Log.Handler(), slog.LevelWarn),
	}
	var background sync.WaitGroup
	background.Go(func() { s.parking.Run(ctx) })
	background.Go(func() {
		<-ctx.Done()
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		if web.Shutdown(grace) != nil {
			_ = web.Close() // only long polls and streams are left
		}
	})
	err = web.Serve(env.Listener)
	cancel()
	background.Wait()
	s.sockets.Lock()
	defer s.sockets.Unlock()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

var errShuttingDown = protocol.ErrShuttingDown.Errorf("this gateway is shutting down; connect again")
