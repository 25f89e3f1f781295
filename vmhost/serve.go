//go:build linux

package vmhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/api"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

func advertisedURL(advertise string, listening net.Addr) (string, error) {
	address := cmp.Or(advertise, listening.String())
	host, _, err := net.SplitHostPort(address)
	if err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
		return "", fmt.Errorf("gateways cannot dial %q: set vmhost_advertise to the host and port at which they reach this vmhost", address)
	}
	return "http://" + address, nil
}

func serve(ctx context.Context, host *session.Host, parts api.Parts, url string, drainTimeout time.Duration, env Environment) error {
	requests, endRequests := context.WithCancel(context.Background())
	defer endRequests()
	routes := api.New(host, parts, env.ClusterKey, env.Log)
	web := &http.Server{
		Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return requests },
		ErrorLog:    slog.NewLogLogger(env.Log.Handler(), slog.LevelWarn),
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var failure error
	var background sync.WaitGroup
	background.Go(func() {
		if err := web.Serve(env.Listener); !errors.Is(err, http.ErrServerClosed) {
			failure = err
			stop(err)
		}
	})
	listing := &listing{host: host, url: url, directory: env.Directory}
	drained := make(chan struct{})
	background.Go(func() { listing.keep(ctx, drained, env.Ready) })

	<-ctx.Done()
	env.Log.Info("stopping: storing every session that is awake")
	deadline, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	lost := host.Drain(deadline)
	close(drained)

	// Sockets and streams end by themselves once their sessions have gone.
	grace, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	context.AfterFunc(grace, endRequests)
	if web.Shutdown(grace) != nil {
		_ = web.Close()
	}
	routes.Wait()
	background.Wait()
	if lost > 0 {
		return fmt.Errorf("%d sessions could not be stored within drain_timeout (%s); they go back to their last stored state when resumed", lost, drainTimeout)
	}
	return failure
}
