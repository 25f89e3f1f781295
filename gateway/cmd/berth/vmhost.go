//go:build linux

package main

import (
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/vmhost"
)

func vmhostCommand() *cobra.Command {
	return withConfig(&cobra.Command{
		Use:   "vmhost",
		Short: "Run a vmhost of a cluster",
		Long: `Run a vmhost, which runs microVMs and stores them in the bucket while they sleep.

Every vmhost needs the same cluster.key and master.key in DATA/keys, and a data
folder of its own. On SIGINT or SIGTERM it stores its sessions before it exits,
and those that were at work wake on another vmhost.`,
		Example: "  berth vmhost --redis redis://127.0.0.1:6379 --bucket s3://berth --listen 10.0.0.5:7682",
	}, runVMHost, dataFlag, redisFlag, bucketFlag, driverFlag, idleFlag,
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
	env, err := c.vmhostEnvironment(c.VMHost.Listen, log)
	if err != nil {
		return err
	}
	env.Directory = d
	env.Ready = func() { log.Info("vmhost ready", "name", c.VMHost.Name, "address", env.Listener.Addr().String()) }
	return unlessStopped(cmd.Context(), vmhost.Run(cmd.Context(), c.VMHost, env))
}

// vmhostEnvironment returns all but the directory.
func (c *config) vmhostEnvironment(address string, log *slog.Logger) (env vmhost.Environment, err error) {
	env = vmhost.Environment{Data: c.Data, Alone: c.Redis == "", Log: log}
	var clusterErr, masterErr error // both are reported, so that one restart can mend them
	env.ClusterKey, env.ClusterTLS, clusterErr = c.clusterLink(log)
	env.MasterKey, masterErr = c.ensureKeys("master", log)
	if err := errors.Join(clusterErr, masterErr); err != nil {
		return env, err
	}
	env.Listener, err = listen(address, "vmhost_listen")
	return env, err
}
