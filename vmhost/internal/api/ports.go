//go:build linux

package api

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/portconn"
)

// stallTimeout is how long a guest may read nothing of what a client sent before it went.
const stallTimeout = 30 * time.Second

// grantPreview lets the gateway sign a link.
func grantPreview(r *request) error {
	if err := r.session.FollowPreviewOrigin(r.Context()); err != nil {
		return err
	}
	return grant(r)
}

func listPorts(r *request) error {
	query := r.URL.Query()
	if !query.Has("wait") {
		return r.ok(protocol.PortList{Ports: r.session.Listening(r.Context())}, nil)
	}
	port, err := protocol.ParsePort(query.Get("wait"))
	if err != nil {
		return err
	}
	timeout := protocol.DefaultPortWait
	if query.Has("timeout") {
		err = timeout.UnmarshalText([]byte(query.Get("timeout")))
	}
	if err != nil || timeout > protocol.MaxPortWait {
		return protocol.ErrInvalidRequest.Errorf(
			"timeout must be a duration such as 30s, of at most %s", protocol.MaxPortWait)
	}
	ports, err := r.session.AwaitPort(r.Context(), port, timeout.Std())
	return r.ok(protocol.PortList{Ports: ports}, err)
}

func servePort(r *request) error {
	port, err := protocol.ParsePort(r.PathValue("port"))
	if err != nil {
		return err
	}
	use := cluster.PortUse(r.URL.Query().Get(cluster.PortUseParameter))
	guest, err := r.session.Ports.Dial(r.Context(), port, use)
	if err != nil {
		return err
	}
	socket, err := websocket.Accept(r.w, r.Request, nil)
	if err != nil {
		_ = guest.Close()
		return nil // Accept has answered
	}
	ctx, end := context.WithCancelCause(r.Context())
	var watching sync.WaitGroup
	watching.Go(func() { end(r.awaitPortEnd(ctx)) })
	client := portconn.New(socket, 0)
	watching.Go(func() { client.ProbeWhileStalled(stallTimeout) })
	err = portconn.Join(ctx, client, authorizedConn{guest, r})
	end(err)
	watching.Wait()
	r.log.Debug("port connection ended", "port", port, "why", err)
	return nil
}

// awaitPortEnd returns why the connection may not go on.
func (r *request) awaitPortEnd(ctx context.Context) error {
	for {
		now := r.session.Now()
		if _, err := r.session.Authorize(r.principal, protocol.AccessAttach); err != nil {
			return err
		}
		if err := r.session.Now().Ended; err != nil {
			return err
		}
		if now.State == protocol.StatePaused || now.Gone != nil {
			return protocol.ErrInterrupted.Errorf("the session was paused")
		}
		select {
		case <-now.Changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// authorizedConn lets no byte into the guest once a revocation has been answered.
type authorizedConn struct {
	net.Conn
	caller *request
}

func (c authorizedConn) Write(p []byte) (int, error) {
	if _, err := c.caller.session.Authorize(c.caller.principal, protocol.AccessAttach); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c authorizedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
