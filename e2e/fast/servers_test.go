package fast

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/gateway"
	"github.com/berth-sh/berth/gateway/gatewaytest"
	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost"
	"github.com/berth-sh/berth/vmhost/testruntime"
)

// newUp runs what berth up would, for this test alone. The arguments are as for [start].
func newUp(t testing.TB, args ...string) *Up {
	t.Helper()
	data := t.TempDir()
	d := start(t, testruntime.New(t), append([]string{"up", "--data", data}, args...)...)
	return &Up{Site: NewSite(t, "http://"+d.Await(t, `gateway listening.* address=(\S+)\s`), data), Daemon: d}
}

// newCluster returns a cluster with an empty bucket, whose vmhosts can wake each other's sessions.
func newCluster(t testing.TB) *Cluster {
	t.Helper()
	guests := testruntime.New(t)
	return &Cluster{
		Redis: servers.Redis(t), Bucket: s3.URL(t), Keys: t.TempDir(),
		Start: func(t testing.TB, args ...string) *Daemon { return start(t, guests, args...) },
	}
}

type settings struct {
	Data  string `yaml:"data"`
	Redis string `yaml:"redis"`
	// Offers are the platforms that the test runtime poses as: see [testruntime.Runtime.Offer].
	Offers  []string       `yaml:"test_offers"`
	Gateway gateway.Config `yaml:",inline"`
	VMHost  vmhost.Config  `yaml:",inline"`
}

var flagVariables = map[string]string{
	"--data": "BERTH_DATA", "--redis": "BERTH_REDIS", "--bucket": "BERTH_BUCKET", "--listen": "BERTH_LISTEN",
	"--name": "BERTH_VMHOST_NAME",
}

func parseSettings(t testing.TB, args []string) settings {
	t.Helper()
	var file string
	// Every machine is then a session's, and nothing asks for a real registry.
	environ := []string{"BERTH_CACHE=" + t.TempDir(), "BERTH_POOL_SIZE=0", "BERTH_PACKAGES_MODE=offline"}
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case strings.HasPrefix(arg, "BERTH_"):
			environ = append(environ, arg)
		case arg == "--config":
			i++
			file = args[i]
		case flagVariables[arg] != "":
			i++
			environ = append(environ, flagVariables[arg]+"="+args[i])
		default:
			t.Fatalf("a server in this process does not take %s", arg)
		}
	}
	s := settings{Gateway: gateway.DefaultConfig(), VMHost: vmhost.DefaultConfig()}
	Must(t, gatewaytest.LoadSettings(&s, file, environ))
	return s
}

// starting lets one server start at a time, since each replaces the process's gauges.
var starting sync.Mutex

// start runs a server until the test ends. The arguments are berth's: up, gateway or vmhost, and then flags and
// variables. It listens on a free port, and logs at every level.
func start(t testing.TB, guests *testruntime.Runtime, args ...string) *Daemon {
	t.Helper()
	starting.Lock()
	defer starting.Unlock()
	s := parseSettings(t, args[1:])
	ctx, stop := context.WithCancel(context.Background())
	d := &Daemon{
		Verb: args[0], Ended: make(chan struct{}), AskToStop: stop,
		Machines: func() []int { return guests.PIDs(s.Data) },
	}
	log := slog.New(slog.NewTextHandler(&d.Log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	routes, link := s.join(t)

	// The gateway stops first, so that no keystroke wakes what the vmhost is storing.
	group, ctx := errgroup.WithContext(ctx)
	hostCtx := ctx
	if d.Verb != "vmhost" {
		env := gateway.Environment{
			Listener: listen(t), Directory: routes, ClusterTLS: link, Log: log, Embedded: d.Verb == "up",
			TokenKey: s.key(t, "token"), ClusterKey: s.key(t, "cluster"), Redact: s.VMHost.Audit.Redactor(),
		}
		log.Info("gateway listening", "address", env.Listener.Addr().String())
		var stopHost func()
		hostCtx, stopHost = context.WithCancel(context.Background())
		group.Go(func() error {
			defer stopHost()
			return gateway.Run(ctx, s.Gateway, env)
		})
	}
	if d.Verb != "gateway" {
		env := vmhost.Environment{
			Listener: listen(t), Directory: routes, ClusterTLS: link, Log: log, Embedded: d.Verb == "up",
			Data: s.Data, ClusterKey: s.key(t, "cluster"), MasterKey: s.key(t, "master"), Alone: s.Redis == "",
			Runtimes: guests.Offer(s.Offers...), DefaultFiles: testruntime.Files(), Loopback: d.Verb == "up",
			Ready: func(notice string) { log.Info("vmhost ready", "notice", notice) },
		}
		group.Go(func() error { return vmhost.Run(hostCtx, s.VMHost, env) })
	}
	go func() {
		defer close(d.Ended)
		d.Failure = errors.Join(group.Wait(), routes.Close())
		log.Info("stopped", "error", d.Failure)
	}()
	d.ShowLogOnFailure(t)
	t.Cleanup(func() {
		stop()
		<-d.Ended
	})
	if d.Verb != "gateway" {
		d.Await(t, `vmhost ready`)
	}
	return d
}

// join returns how a server finds and reaches the others. Without Redis they are all in one berth up.
func (s settings) join(t testing.TB) (directory.Directory, certs.Link) {
	if s.Redis == "" {
		return directory.NewMemory(), nil
	}
	routes, err := directory.Open(Bounded(t), s.Redis)
	Must(t, err)
	link, err := certs.FromKey(s.key(t, "cluster"))
	Must(t, err)
	return routes, link
}

func (s settings) key(t testing.TB, name string) []byte {
	key, err := gatewaytest.Key(s.Data, name)
	Must(t, err)
	return key
}

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	return listener
}
