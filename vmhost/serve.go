//go:build linux

package vmhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/vmhost/internal/api"
	"github.com/berth-sh/berth/vmhost/internal/host"
)

func advertisedURL(advertise string, env Environment) (string, error) {
	address := cmp.Or(advertise, env.Listener.Addr().String())
	host, _, err := net.SplitHostPort(address)
	if err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
		return "", fmt.Errorf("gateways cannot dial %q: "+
			"set vmhost_advertise to the host and port at which they reach this vmhost", address)
	}
	if env.ClusterTLS != nil {
		return "https://" + address, nil
	}
	return "http://" + address, nil
}

// serve drains the host once working ends, as it does with ctx. A host that was only asked to drain stays
// up, since whatever supervises it would start it again, and has all the time that storing takes.
func serve(
	ctx, working context.Context, h *host.Host, parts api.Parts, url, notice string,
	drainTimeout time.Duration, env Environment,
) error {
	requests, endRequests := context.WithCancel(context.Background())
	defer endRequests()
	routes := api.New(h, parts, env.ClusterKey, env.Log)
	web := &http.Server{
		Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return requests },
		ErrorLog:    certs.ServerLog(env.Log),
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var failure error
	var background sync.WaitGroup
	background.Go(func() {
		listener := env.Listener
		if env.ClusterTLS != nil {
			listener = env.ClusterTLS.Listen(listener)
		}
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			failure = err
			stop(err)
			parts.Drain()
		}
	})
	drained, stopped := make(chan struct{}), make(chan struct{})
	listing := &listing{host: h, url: url, directory: env.Directory, draining: working.Done(), drained: drained}
	ready := func() {
		if env.Ready != nil {
			env.Ready(notice)
		}
	}
	background.Go(func() { listing.keep(stopped, ready) })

	<-working.Done()
	if ctx.Err() != nil {
		env.Log.Info("stopping: storing every session that is awake")
	}
	deadline, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(drainTimeout, giveUp) })()
	lost := h.Drain(deadline)
	close(drained)
	if ctx.Err() == nil {
		env.Log.Info("drained: this vmhost takes no sessions until it is restarted")
	}
	<-ctx.Done()
	close(stopped)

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
		return fmt.Errorf("%d sessions could not be stored within drain_timeout (%s); "+
			"their files stay in the data folder, and are stored at the next start", lost, drainTimeout)
	}
	return failure
}
