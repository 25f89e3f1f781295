//go:build linux

package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/gateway"
	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/cli"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost"
)

// linkLife is how long the link that "berth up" prints works.
const linkLife = 24 * time.Hour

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
		if d, err = c.sharedDirectory(cmd.Context()); err != nil {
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
	front.Directory, back.Directory, front.Embedded, back.Embedded = d, d, true, true
	back.Ready = func() {
		if err := welcome(cmd.OutOrStdout(), c, front); err != nil {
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

// welcome leaves the address for client verbs, and prints the link.
func welcome(out io.Writer, c *config, env gateway.Environment) error {
	data, scheme := c.Data, "http://"
	address := env.Listener.Addr().(*net.TCPAddr)
	host := address.IP.String()
	if address.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	_ = os.Remove(cli.LocalCertFile(data)) // of an earlier run, if there is one
	if env.TLS != nil {
		scheme, host = "https://", certifiedName(env.TLS.Leaf(), host)
		cert, err := filepath.Abs(c.Gateway.TLS.CertFile)
		if err = cmp.Or(err, os.Symlink(cert, cli.LocalCertFile(data))); err != nil {
			return err
		}
	}
	url := scheme + net.JoinHostPort(host, strconv.Itoa(address.Port))
	if err := os.WriteFile(cli.LocalURLFile(data), []byte(url+"\n"), 0o600); err != nil {
		return err
	}
	token, _, err := auth.Sign(env.TokenKey, cli.LocalPrincipal, linkLife)
	if err != nil {
		return err
	}
	shell := os.Args[0] + " shell"
	if data != cli.DefaultDataDir() {
		shell += " --data " + strconv.Quote(data)
	}
	_, err = fmt.Fprintf(out, "\nBerth is up. Open a terminal in your browser:\n\n  %s/#token=%s\n\nor run: %s\nCtrl-C stores every session and stops.\n\n", url, token, shell)
	return err
}

// certifiedName returns what to call this computer so that its certificate is accepted.
func certifiedName(cert *x509.Certificate, address string) string {
	for _, name := range append([]string{address, "localhost"}, cert.DNSNames...) {
		if !strings.Contains(name, "*") && cert.VerifyHostname(name) == nil {
			return name
		}
	}
	return address
}
