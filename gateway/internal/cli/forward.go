package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/portconn"
)

// forwarding is one port of a session, and where on this computer it is reached.
type forwarding struct {
	Address string `json:"address"`
	Port    int    `json:"port"`

	listener net.Listener
}

func forwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward ID [LOCAL:]PORT...",
		Short: "Reach a session's TCP ports from this computer",
		Long: `Listen on 127.0.0.1, and carry each connection to a port of the session, until
Ctrl-C. A connection wakes the session, and a pause ends it. LOCAL is PORT unless
given, and 0 takes any free port.`,
		Example: `  berth forward ID 5432
  berth forward ID 8080:80 0:6379`,
		Args: cobra.MinimumNArgs(2),
	}
	var forwardings []forwarding
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		for _, arg := range args[1:] {
			f, err := parseForwarding(TrimPasted(arg))
			if err != nil {
				return fmt.Errorf("%.40q is not PORT or LOCAL:PORT, with ports from 1 to 65535", arg)
			}
			forwardings = append(forwardings, f)
		}
		return nil
	}
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, args []string) error {
		session, err := r.Session(cmd.Context(), args[0])
		if err != nil {
			return err
		} else if session.State == protocol.StateTerminated {
			return protocol.ErrSessionDeleted.Errorf("the session was deleted")
		}
		for i := range forwardings {
			f := &forwardings[i]
			if f.listener, err = net.Listen("tcp", f.Address); err != nil {
				return fmt.Errorf("%w; choose another local port, as in 0:%d", err, f.Port)
			}
			defer f.listener.Close()
			f.Address = f.listener.Addr().String()
		}
		if err := printForwardings(cmd.OutOrStdout(), r.json, forwardings); err != nil {
			return err
		}
		return forward(cmd, r, args[0], forwardings)
	})
}

func parseForwarding(arg string) (f forwarding, err error) {
	local, port, both := strings.Cut(arg, ":")
	if !both {
		port = local
	}
	if f.Port, err = protocol.ParsePort(port); err == nil && local != "0" {
		_, err = protocol.ParsePort(local)
	}
	f.Address = net.JoinHostPort("127.0.0.1", local)
	return f, err
}

func printForwardings(w io.Writer, asJSON bool, forwardings []forwarding) error {
	if asJSON {
		return PrintJSON(w, forwardings)
	}
	rows := [][]string{{"ADDRESS", "PORT"}}
	for _, f := range forwardings {
		rows = append(rows, []string{f.Address, strconv.Itoa(f.Port)})
	}
	return printTable(w, rows)
}

// forward serves until Ctrl-C, or until no later connection could work.
func forward(cmd *cobra.Command, r *remote, id string, forwardings []forwarding) error {
	group, ctx := errgroup.WithContext(cmd.Context())
	var noting sync.Mutex
	carry := func(local net.Conn, port int) error {
		defer local.Close()
		guest, err := r.DialPort(ctx, id, port)
		if err == nil {
			err = portconn.Join(ctx, local, guest)
			if _, cutHere := errors.AsType[*net.OpError](err); cutHere {
				return nil
			}
		} else if hopeless(err) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			noting.Lock()
			defer noting.Unlock()
			notef(cmd.ErrOrStderr(), "port %d: %v", port, r.advise(err))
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
	if err := group.Wait(); cmd.Context().Err() == nil {
		return err
	}
	return nil
}

// hopeless reports whether a refusal is about the token, or a session that is gone.
func hopeless(err error) bool {
	switch protocol.AsProblem(err).CloseCode() {
	case protocol.CloseUnauthorized, protocol.CloseRevoked, protocol.CloseForbidden, protocol.CloseNotFound, protocol.CloseDeleted:
		return true
	}
	return false
}
