//go:build linux

package main

import (
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway"
	"github.com/berth-sh/berth/protocol/cluster/certs"
)

func gatewayCommand() *cobra.Command {
	return withConfig(&cobra.Command{
		Use:   "gateway",
		Short: "Run a gateway of a cluster",
		Long: `Run a gateway, which checks tokens and routes clients to vmhosts.

Every gateway needs the same token.key and cluster.key in DATA/keys, and every
vmhost that cluster.key. The first run makes any that are missing.`,
		Example: "  berth gateway --redis redis://127.0.0.1:6379 --listen :7681",
	}, runGateway, dataFlag, listenFlag, redisFlag)
}

func runGateway(cmd *cobra.Command, c *config, log *slog.Logger) error {
	d, err := c.sharedDirectory(cmd.Context())
	if err != nil {
		return err
	}
	defer d.Close()
	env, err := c.gatewayEnvironment(log)
	if err != nil {
		return err
	}
	env.Directory = d
	log.Info("gateway listening", "tls", env.TLS != nil, "address", env.Listener.Addr().String())
	return gateway.Run(cmd.Context(), c.Gateway, env)
}

// gatewayEnvironment returns all but the directory.
func (c *config) gatewayEnvironment(log *slog.Logger) (env gateway.Environment, err error) {
	env = gateway.Environment{Log: log, Redact: c.VMHost.Audit.Redactor()}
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
