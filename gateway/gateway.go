// Package gateway is the service that clients talk to. It wires the front ends to one back end, which routes each
// request and socket to the vmhost that has its session. It keeps no state of its own, so any number may run.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/gateway/internal/httpapi"
	"github.com/berth-sh/berth/gateway/internal/listener"
	"github.com/berth-sh/berth/gateway/internal/mcpapi"
	"github.com/berth-sh/berth/gateway/internal/preview"
	"github.com/berth-sh/berth/gateway/internal/sockets"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/web"
)

const (
	headerTimeout   = 10 * time.Second
	idleTimeout     = 2 * time.Minute
	shutdownTimeout = 3 * time.Second
	maxHeaderBytes  = auth.MaxTokenBytes + 32<<10
)

// Environment is what a gateway is given beside its settings.
type Environment struct {
	Listener  net.Listener
	Directory directory.Directory
	// TokenKey signs Berth's own tokens, and ClusterKey the gateway's requests to vmhosts. Each is a ring.
	TokenKey, ClusterKey []byte
	// TLS, unless nil, is for clients.
	TLS *certs.Store
	// ClusterTLS is the link to vmhosts. It is nil only where the one vmhost is in this process.
	ClusterTLS certs.Link
	Log        *slog.Logger
	// Redact, unless nil, masks what the operator wants kept out of errors.
	Redact func(string) string
	// Embedded is set where the gateway is part of berth up, whose log is somebody's terminal.
	Embedded bool
}

// Run serves until told ends. Then it fails /readyz for shutdown_delay, and tells the clients of open sockets to
// connect again.
func Run(told context.Context, config Config, env Environment) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(told))
	defer cancel()
	level := slog.LevelInfo
	if env.Embedded {
		level = slog.LevelDebug
	}
	b, err := backend.New(ctx, backend.Config{
		Trust: config.Trust, Directory: env.Directory, TokenKey: env.TokenKey, ClusterKey: env.ClusterKey,
		ClusterTLS: env.ClusterTLS, Log: env.Log, RequestLevel: level, Redact: env.Redact,
	})
	if err != nil {
		return err
	}
	defer b.Close()
	server := &http.Server{
		Handler: routes(told, config, b), ConnContext: listener.Context, ErrorLog: certs.ServerLog(env.Log),
		ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
	}
	var background sync.WaitGroup
	background.Go(b.Run)
	background.Go(func() {
		linger(told, ctx, config.ShutdownDelay.Std())
		cancel()
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		if server.Shutdown(grace) != nil {
			_ = server.Close() // only long polls and streams are left
		}
	})
	var bounded net.Listener = listener.New(env.Listener, config.MaxConnections, config.MaxAnonymousConnections)
	if env.TLS != nil {
		bounded = env.TLS.Listen(bounded)
	}
	err = server.Serve(bounded)
	cancel()
	background.Wait()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// routes joins the front ends, the page and the health checks.
func routes(told context.Context, config Config, b *backend.Backend) *frontend.Router {
	previews := preview.New(config.Previews, b)
	r := frontend.NewRouter(b, config.AllowedOrigins, previews.Divert, mcpapi.MetadataPath)
	httpapi.Register(r, config.Heartbeat.Std())
	sockets.Register(r, config.Heartbeat.Std())
	previews.Register(r)
	mcpapi.Register(r)

	page := echo.WrapHandler(web.Handler())
	r.Match([]string{http.MethodGet, http.MethodHead}, "/", page)
	r.GET("/assets/*", page)
	r.HandleAll(protocol.OpHealth, func(c echo.Context) error { return c.String(http.StatusOK, "ok\n") })
	r.HandleAll(protocol.OpReadiness, func(c echo.Context) error {
		if told.Err() != nil {
			return backend.ErrShuttingDown
		}
		if err := b.Ready(c.Request().Context()); err != nil {
			return err
		}
		return c.String(http.StatusOK, "ready\n")
	})
	return r
}

// linger returns once load balancers have had time to see that the gateway was told to stop, or when serving fails.
func linger(told, serving context.Context, delay time.Duration) {
	select {
	case <-told.Done():
	case <-serving.Done():
	}
	select {
	case <-time.After(delay):
	case <-serving.Done():
	}
}
