package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/portconn"
)

func portsCommand() *cobra.Command {
	cmd := NewCommand("ports ID", cobra.ExactArgs(1), "List the ports on which a session listens, or wait for one")
	cmd.Long = "List the TCP ports on which a session listens. Only --wait wakes it."
	cmd.Example = "  berth ports ID --wait 8000 && berth preview ID 8000"
	var port int
	var timeout protocol.Duration
	cmd.Flags().Var(numberFlag(&port, 1), "wait", "first wait until something listens on this `PORT`")
	cmd.Flags().Var(durationFlag(&timeout), "timeout", "fail after waiting this long (default 30s)")
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		if port != 0 {
			if err := c.WaitForPort(ctx, c.args[0], port, timeout.Std()); err != nil {
				return err
			}
		}
		ports, err := c.Ports(ctx, c.args[0])
		if err != nil {
			return err
		}
		var lines []string
		for _, listening := range ports {
			lines = append(lines, strconv.Itoa(listening))
		}
		return c.print(ports, lines...)
	})
}

func previewCommand() *cobra.Command {
	cmd := NewCommand("preview ID PORT", cobra.ExactArgs(2), "Print a link to a web server in a session")
	cmd.Long = `Print a link that serves one port of a session over HTTP and WebSocket, in a
browser, in an iframe or to curl. Anyone who has the link can use that port, and
a request wakes the session.`
	cmd.Example = `  berth preview ID 5173
  curl "$(berth preview ID 8000 --ttl 5m)"`
	var request protocol.PreviewRequest
	cmd.Flags().Var(durationFlag(&request.TTL), "ttl", "how long the link works (default 1h)")
	cmd.Flags().BoolVar(&request.PublicHost, "public-host", false,
		"show the server the preview's own address in every header, in place of localhost")
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		request.Port, err = protocol.ParsePort(Trim(args[1]))
		return err
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		preview, err := c.CreatePreview(ctx, c.args[0], request)
		if err != nil {
			return err
		}
		return c.print(preview, preview.URL)
	})
}

// forwarding is one port of a session, and where on this computer it is reached.
type forwarding struct {
	Address string `json:"address"`
	Port    int    `json:"port"`

	listener net.Listener
}

func forwardCommand() *cobra.Command {
	cmd := NewCommand("forward ID [LOCAL:]PORT...", cobra.MinimumNArgs(2),
		"Reach a session's TCP ports from this computer")
	cmd.Long = `Listen on 127.0.0.1, and carry each connection to a port of the session, until
Ctrl-C. A connection wakes the session, and a pause ends it. LOCAL is PORT unless
given, and 0 takes any free port.`
	cmd.Example = `  berth forward ID 5432
  berth forward ID 8080:80 0:6379`
	var forwardings []*forwarding
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		for _, arg := range args[1:] {
			f, ok := parseForwarding(Trim(arg))
			if !ok {
				return fmt.Errorf("%.40q is not PORT or LOCAL:PORT, with ports from 1 to 65535", arg)
			}
			forwardings = append(forwardings, f)
		}
		return nil
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		session, err := c.Session(ctx, c.args[0])
		if err != nil {
			return err
		}
		if session.State == protocol.StateTerminated {
			return protocol.ErrSessionDeleted.Errorf("the session was deleted")
		}
		for _, f := range forwardings {
			f.listener, err = net.Listen("tcp", f.Address)
			if err != nil {
				return fmt.Errorf("%w; choose another local port, as in 0:%d", err, f.Port)
			}
			defer f.listener.Close()
			f.Address = f.listener.Addr().String()
		}
		row := func(f *forwarding) []string { return []string{f.Address, strconv.Itoa(f.Port)} }
		if err := printList(c, forwardings, "ADDRESS,PORT", row); err != nil {
			return err
		}
		if err := c.forward(ctx, c.args[0], forwardings); ctx.Err() == nil {
			return err
		}
		return nil
	})
}

func parseForwarding(arg string) (*forwarding, bool) {
	local, remote, both := strings.Cut(arg, ":")
	if !both {
		remote = local
	}
	if _, err := protocol.ParsePort(local); err != nil && local != "0" {
		return nil, false
	}
	port, err := protocol.ParsePort(remote)
	return &forwarding{Address: net.JoinHostPort("127.0.0.1", local), Port: port}, err == nil
}

// forward serves until ctx ends, or until no later connection could work.
func (c *call) forward(ctx context.Context, id string, forwardings []*forwarding) error {
	group, ctx := errgroup.WithContext(ctx)
	var noting sync.Mutex
	report := func(port int, err error) {
		noting.Lock()
		defer noting.Unlock()
		if err != nil && ctx.Err() == nil {
			output.Notef(c.stderr, "port %d: %v", port, c.advise(err))
		}
	}
	carry := func(local net.Conn, port int) error {
		defer local.Close()
		guest, err := c.DialPort(ctx, id, port)
		if err != nil && permanent(err) {
			return err
		}
		if err != nil {
			report(port, err)
			return nil
		}
		err = portconn.Join(ctx, local, guest)
		if _, cutHere := errors.AsType[*net.OpError](err); !cutHere {
			report(port, err)
		}
		return nil
	}
	for _, f := range forwardings {
		context.AfterFunc(ctx, func() { _ = f.listener.Close() })
		group.Go(func() error {
			for {
				local, err := f.listener.Accept()
				if err != nil {
					return err
				}
				group.Go(func() error { return carry(local, f.Port) })
			}
		})
	}
	return group.Wait()
}

// permanent reports whether a refusal is about the token, or a session that is gone.
func permanent(err error) bool {
	switch protocol.AsProblem(err).CloseCode() {
	case protocol.CloseUnauthorized, protocol.CloseRevoked, protocol.CloseForbidden,
		protocol.CloseNotFound, protocol.CloseDeleted:
		return true
	}
	return false
}
