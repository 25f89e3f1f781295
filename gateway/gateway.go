// Package gateway is the service that clients talk to. It wires the front ends to one back end, which routes each
// request and socket to the vmhost that has its session. It keeps no state of its own, so any number may run.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/gateway/internal/httpapi"
	"github.com/berth-sh/berth/gateway/internal/listener"
	"github.com/berth-sh/berth/gateway/internal/mcpapi"
	"github.com/berth-sh/berth/gateway/internal/preview"
	"github.com/berth-sh/berth/gateway/internal/sockets"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/web"
)

const (
	headerTimeout   = 10 * time.Second
	idleTimeout     = 2 * time.Minute
	shutdownTimeout = 3 * time.Second
	maxHeaderBytes  = auth.MaxTokenBytes + 32<<10
)

// Config is a gateway's settings.
type Config struct {
	Listen         string            `yaml:"listen"`
	AllowedOrigins []frontend.Origin `yaml:"allowed_origins"`
	Heartbeat      protocol.Duration `yaml:"heartbeat" min:"100ms" max:"10m"`
	auth.Trust     `yaml:",inline"`
	Previews       preview.Config `yaml:"previews"`

	TLS                     certs.Pair        `yaml:"tls"`
	ShutdownDelay           protocol.Duration `yaml:"shutdown_delay" max:"5m"`
	MaxConnections          int               `yaml:"max_connections" min:"2" max:"1000000"`
	MaxAnonymousConnections int               `yaml:"max_anonymous_connections" min:"1" max:"65536"`
}

// DefaultConfig listens on loopback, and takes only Berth's own tokens and its own page.
func DefaultConfig() Config {
	return Config{
		Listen: "127.0.0.1:7681", Heartbeat: protocol.Duration(20 * time.Second),
		Previews: preview.DefaultConfig(), MaxConnections: 20000, MaxAnonymousConnections: 1024,
	}
}

// Check returns the first mistake that lies between settings.
func (c Config) Check() error {
	if c.MaxConnections <= c.MaxAnonymousConnections {
		return fmt.Errorf("max_connections must be more than max_anonymous_connections, which is %d",
			c.MaxAnonymousConnections)
	}
	return nil
}

// Environment is what a gateway is given beside its settings.
type Environment = backend.Environment

// Run serves until told ends. Then it fails /readyz for shutdown_delay, and tells the clients of open sockets to
// connect again.
func Run(told context.Context, config Config, env Environment) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(told))
	defer cancel()
	b, err := backend.New(ctx, config.Trust, env)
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
	divert := e2b.Divert(previews.Divert, config.Previews.Domain.Name())
	r := frontend.NewRouter(b, config.AllowedOrigins, divert, mcpapi.MetadataPath)
	httpapi.Register(r, config.Heartbeat.Std())
	sockets.Register(r, config.Heartbeat.Std())
	previews.Register(r)
	mcpapi.Register(r)
	previews.Open = e2b.Register(r)

	page := echo.WrapHandler(web.Handler())
	r.Match([]string{http.MethodGet, http.MethodHead}, "/", page)
	r.GET("/assets/*", page)
	r.HandleAll(protocol.OpHealth, func(c echo.Context) error { return c.String(http.StatusOK, "ok\n") })
	r.HandleAll(protocol.OpReadiness, func(c echo.Context) error {
		if told.Err() != nil {
			return backend.ErrShuttingDown
		}
		if err := b.Hosts.Ready(c.Request().Context()); err != nil {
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
		_ = cluster.Sleep(serving, delay)
	case <-serving.Done():
	}
}
