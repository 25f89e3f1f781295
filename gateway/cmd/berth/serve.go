//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/gateway"
	"github.com/berth-sh/berth/gateway/internal/cli"
	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost"
)

// serverCommands returns the verbs that run Berth itself.
func serverCommands() []*cobra.Command {
	return []*cobra.Command{
		upCommand(), gatewayCommand(), vmhostCommand(), doctorCommand(), rekeyCommand(), migrateCommand(),
	}
}

func upCommand() *cobra.Command {
	cmd := cli.NewCommand("up", cobra.NoArgs, "Run Berth on this computer")
	cmd.Long = `Run a gateway and a vmhost in one process, and print a link to a terminal.

Ctrl-C stores every session, and they are there again at the next start.`
	cmd.Example = `  berth up
  berth up --idle-timeout 10s --data ./try
  berth up --redis redis://127.0.0.1:6379 --bucket s3://berth`
	return withConfig(cmd, runUp, dataFlag, listenFlag, redisFlag, bucketFlag, driverFlag, idleFlag)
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
	front, err := c.gatewayEnvironment(d, log)
	if err != nil {
		return err
	}
	defer front.Listener.Close()
	back, err := c.vmhostEnvironment(d, hostAddress, log)
	if err != nil {
		return err
	}
	front.Embedded, back.Embedded = true, true
	back.Loopback = isLoopback(front.Listener.Addr()) && isLoopback(back.Listener.Addr())
	back.Ready = func(notice string) {
		address, cert := front.Listener.Addr(), c.Gateway.TLS.CertFile
		err := cli.Announce(cmd.OutOrStdout(), c.Data, address, front.TokenKey, front.TLS, cert, notice)
		if err != nil {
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

func gatewayCommand() *cobra.Command {
	cmd := cli.NewCommand("gateway", cobra.NoArgs, "Run a gateway of a cluster")
	cmd.Long = `Run a gateway, which checks tokens and routes clients to vmhosts.

Every gateway needs the same token.key and cluster.key in DATA/keys, and every
vmhost that cluster.key. The first run makes any that are missing.`
	cmd.Example = "  berth gateway --redis redis://127.0.0.1:6379 --listen :7681"
	return withConfig(cmd, runGateway, dataFlag, listenFlag, redisFlag)
}

func runGateway(cmd *cobra.Command, c *config, log *slog.Logger) error {
	d, err := c.sharedDirectory(cmd.Context())
	if err != nil {
		return err
	}
	defer d.Close()
	env, err := c.gatewayEnvironment(d, log)
	if err != nil {
		return err
	}
	log.Info("gateway listening", "tls", env.TLS != nil, "address", env.Listener.Addr().String())
	return gateway.Run(cmd.Context(), c.Gateway, env)
}

func (c *config) gatewayEnvironment(d directory.Directory, log *slog.Logger) (env gateway.Environment, err error) {
	env = gateway.Environment{Directory: d, Log: log, Redact: c.VMHost.Audit.Redactor()}
	var tokenErr, clusterErr, tlsErr error // all are reported, so that one restart can mend them
	env.TokenKey, tokenErr = c.ensureKeys("token", log)
	env.ClusterKey, env.ClusterTLS, clusterErr = c.clusterLink(log)
	env.TLS, tlsErr = openTLS("tls", certs.Files{Pair: c.Gateway.TLS}, log)
	if err := errors.Join(tokenErr, clusterErr, tlsErr); err != nil {
		return env, err
	}
	env.Listener, err = listen(c.Gateway.Listen, "listen")
	return env, err
}

func vmhostCommand() *cobra.Command {
	cmd := cli.NewCommand("vmhost", cobra.NoArgs, "Run a vmhost of a cluster")
	cmd.Long = `Run a vmhost, which runs sessions and stores them in the bucket while they sleep.

Every vmhost needs the same cluster.key and master.key in DATA/keys, and a data
folder of its own. On SIGINT or SIGTERM it stores its sessions before it exits,
and those that were at work wake on another vmhost.`
	cmd.Example = "  berth vmhost --redis redis://127.0.0.1:6379 --bucket s3://berth --listen 10.0.0.5:7682"
	return withConfig(cmd, runVMHost, dataFlag, redisFlag, bucketFlag, driverFlag, idleFlag,
		serverFlag{"listen", "vmhost_listen", "the address that gateways connect to (default 127.0.0.1:7682)"},
		serverFlag{"advertise", "vmhost_advertise", "the host and port that gateways should dial, if not that one"},
		serverFlag{"name", "vmhost_name", "what sessions show as their host (default the host name)"},
	)
}

func runVMHost(cmd *cobra.Command, c *config, log *slog.Logger) error {
	d, err := c.sharedDirectory(cmd.Context())
	if err != nil {
		return err
	}
	defer d.Close()
	env, err := c.vmhostEnvironment(d, c.VMHost.Listen, log)
	if err != nil {
		return err
	}
	env.Ready = func(string) {
		log.Info("vmhost ready", "name", c.VMHost.Name, "address", env.Listener.Addr().String())
	}
	return unlessStopped(cmd.Context(), vmhost.Run(cmd.Context(), c.VMHost, env))
}

func (c *config) vmhostEnvironment(d directory.Directory, addr string, log *slog.Logger) (vmhost.Environment, error) {
	env := vmhost.Environment{Directory: d, Data: c.Data, Alone: c.Redis == "", Log: log}
	var clusterErr, masterErr error // both are reported, so that one restart can mend them
	env.ClusterKey, env.ClusterTLS, clusterErr = c.clusterLink(log)
	env.MasterKey, masterErr = c.ensureKeys("master", log)
	err := errors.Join(clusterErr, masterErr)
	if err != nil {
		return env, err
	}
	env.Listener, err = listen(addr, "vmhost_listen")
	return env, err
}

// openTLS returns nil for a setting that is empty.
func openTLS(setting string, files certs.Files, log *slog.Logger) (*certs.Store, error) {
	if files == (certs.Files{}) {
		return nil, nil
	}
	store, err := certs.Open(files, log)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	return store, nil
}

// clusterLink returns the cluster key, and the link between gateways and vmhosts.
// Without Redis both are in this process, and the link is nil.
func (c *config) clusterLink(log *slog.Logger) (key []byte, link certs.Link, err error) {
	key, err = c.ensureKeys("cluster", log)
	if err != nil || c.Redis == "" {
		return key, nil, err
	}
	if c.ClusterTLS == (certs.Mutual{}) {
		link, err = certs.FromKey(key)
	} else {
		link, err = openTLS("cluster_tls", c.ClusterTLS.Files, log)
	}
	return key, link, err
}

func listen(address, setting string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen or the setting %s", err, setting)
	}
	return listener, nil
}

func isLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// unlessStopped hides the error of a start-up that a signal cut short.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		return nil
	}
	return err
}
