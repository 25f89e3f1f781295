//go:build linux

package main

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/gateway"
	"github.com/berth-sh/berth/gateway/internal/cli"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost"
)

func upCommand() *cobra.Command {
	return withConfig(&cobra.Command{
		Use:   "up",
		Short: "Run Berth on this computer",
		Long: `Run a gateway and a vmhost in one process, and print a link to a terminal.

Ctrl-C stores every session, and they are there again at the next start.`,
		Example: `  berth up
  berth up --idle-timeout 10s --data ./try
  berth up --redis redis://127.0.0.1:6379 --bucket s3://berth`,
	}, runUp, dataFlag, listenFlag, redisFlag, bucketFlag, driverFlag, idleFlag)
}

func runUp(cmd *cobra.Command, c *config, log *slog.Logger) (err error) {
	d := directory.NewMemory()
	hostAddress := "127.0.0.1:0"
	if c.Redis != "" {
		d, err = c.sharedDirectory(cmd.Context())
		if err != nil {
			return err
		}
		// Gateways on other machines must be able to reach this vmhost.
		if c.VMHost.Listen != vmhost.DefaultConfig().Listen {
			hostAddress = c.VMHost.Listen
		}
	}
	defer d.Close()
	front, err := c.gatewayEnvironment(log)
	if err != nil {
		return err
	}
	defer front.Listener.Close()
	back, err := c.vmhostEnvironment(hostAddress, log)
	if err != nil {
		return err
	}
	front.Directory, back.Directory = d, d
	front.Embedded, back.Embedded = true, true
	back.Ready = func() {
		local := cli.Local{
			Data: c.Data, Address: front.Listener.Addr(), TokenKey: front.TokenKey,
			TLS: front.TLS, CertFile: c.Gateway.TLS.CertFile,
		}
		if err := local.Announce(cmd.OutOrStdout()); err != nil {
			log.Error("cannot make the link", "error", err)
		}
	}

	// The gateway stops first, so that no keystroke wakes what the vmhost is storing.
	group, ctx := errgroup.WithContext(cmd.Context())
	hostCtx, stopHost := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error {
		defer stopHost()
		return gateway.Run(ctx, c.Gateway, front)
	})
	group.Go(func() error { return vmhost.Run(hostCtx, c.VMHost, back) })
	return unlessStopped(cmd.Context(), group.Wait())
}
