//go:build linux

// Command unisolated-berth is berth up or berth vmhost, for measuring the relay alone. Its sessions have no machine
// and NO ISOLATION, so it listens only on loopback. It ends by being killed.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"net"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/gateway"
	"github.com/berth-sh/berth/gateway/gatewaytest"
	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost"
)

type settings struct {
	Data    string         `yaml:"data"`
	Redis   string         `yaml:"redis"`
	Gateway gateway.Config `yaml:",inline"`
	VMHost  vmhost.Config  `yaml:",inline"`
}

func main() { log.Fatal(run(context.Background(), os.Args[1:])) }

func run(ctx context.Context, args []string) error {
	verbs := map[string]func(*settings, context.Context) error{"up": (*settings).up, "vmhost": (*settings).vmhost}
	if len(args) == 0 || verbs[args[0]] == nil {
		return errors.New("the verbs are up and vmhost")
	}
	s := &settings{Gateway: gateway.DefaultConfig(), VMHost: vmhost.DefaultConfig()}
	if err := gatewaytest.LoadSettings(s, "", os.Environ()); err != nil {
		return err
	}
	flag.StringVar(&s.Data, "data", s.Data, "as for berth")
	flag.StringVar(&s.Redis, "redis", s.Redis, "as for berth")
	flag.StringVar(&s.VMHost.Bucket, "bucket", s.VMHost.Bucket, "as for berth")
	flag.StringVar(&s.VMHost.Name, "name", s.VMHost.Name, "as for berth")
	flag.String("listen", "", "ignored: it takes a free port")
	if err := flag.CommandLine.Parse(args[1:]); err != nil {
		return err
	}
	if s.Data == "" {
		return errors.New("--data is required")
	}
	return verbs[args[0]](s, ctx)
}

func (s *settings) up(ctx context.Context) error {
	back, err := s.vmhostEnvironment(ctx, directory.NewMemory())
	if err != nil {
		return err
	}
	back.Embedded = true
	back.Alone = true
	front := gateway.Environment{
		Directory: back.Directory, ClusterKey: back.ClusterKey, Log: back.Log, Embedded: true,
		Redact: s.VMHost.Audit.Redactor(),
	}
	if front.TokenKey, err = gatewaytest.Key(s.Data, "token"); err != nil {
		return err
	}
	if front.Listener, err = listen(); err != nil {
		return err
	}
	back.Ready = func(string) { slog.Info("ready", "address", front.Listener.Addr().String()) }
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return gateway.Run(ctx, s.Gateway, front) })
	group.Go(func() error { return vmhost.Run(ctx, s.VMHost, back) })
	return group.Wait()
}

func (s *settings) vmhost(ctx context.Context) error {
	routes, err := directory.Open(ctx, s.Redis)
	if err != nil {
		return err
	}
	env, err := s.vmhostEnvironment(ctx, routes)
	if err != nil {
		return err
	}
	if env.ClusterTLS, err = certs.FromKey(env.ClusterKey); err != nil {
		return err
	}
	env.Ready = func(string) { slog.Info("vmhost ready") }
	return vmhost.Run(ctx, s.VMHost, env)
}

func (s *settings) vmhostEnvironment(ctx context.Context, d directory.Directory) (env vmhost.Environment, err error) {
	env = vmhost.Environment{Data: s.Data, Directory: d, Log: slog.Default(), Loopback: true}
	rt, err := newRuntime(ctx)
	if err != nil {
		return env, err
	}
	env.Runtimes = append(env.Runtimes, rt)
	if env.ClusterKey, err = gatewaytest.Key(s.Data, "cluster"); err != nil {
		return env, err
	}
	if env.MasterKey, err = gatewaytest.Key(s.Data, "master"); err != nil {
		return env, err
	}
	env.Listener, err = listen()
	return env, err
}

func listen() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }
