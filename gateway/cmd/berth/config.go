//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway"
	"github.com/berth-sh/berth/gateway/internal/cli"
	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/gateway/internal/keyfile"
	"github.com/berth-sh/berth/gateway/internal/settings"
	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost"
)

// config is every setting. One file serves all the verbs, and each takes what it needs.
type config struct {
	Data      string `yaml:"data"`
	Redis     string `yaml:"redis" secret:"true"`
	LogLevel  string `yaml:"log_level" oneof:"debug info warn error"`
	LogFormat string `yaml:"log_format" oneof:"text json"`

	ClusterTLS certs.Mutual `yaml:"cluster_tls"`

	Gateway   gateway.Config   `yaml:",inline"`
	VMHost    vmhost.Config    `yaml:",inline"`
	Telemetry telemetry.Config `yaml:",inline"`
}

// serverFlag is a flag that overrides a setting.
type serverFlag struct{ name, key, usage string }

var (
	dataFlag = serverFlag{"data", "data",
		"the folder for keys, machines and the embedded bucket (default ~/.local/share/berth)"}
	listenFlag = serverFlag{"listen", "listen", "the address that clients connect to (default 127.0.0.1:7681)"}
	redisFlag  = serverFlag{"redis", "redis", "the URL of Redis, such as redis://127.0.0.1:6379"}
	bucketFlag = serverFlag{"bucket", "bucket",
		"a folder, or s3://BUCKET[/PREFIX][?endpoint=URL] (default DATA/bucket)"}
	driverFlag = serverFlag{"driver", "driver", "auto, firecracker, qemu or gvisor (default auto)"}
	idleFlag   = serverFlag{"idle-timeout", "idle_timeout",
		"how long a session stays awake unused, unless it asks otherwise (default 60s)"}
)

// serverVerb is a verb that runs with the settings.
type serverVerb func(*cobra.Command, *config, *slog.Logger) error

// servers are the verbs that have metrics and traces. The others may run beside one, with its settings.
var servers = []string{"up", "gateway", "vmhost"}

// otherVariables are no settings, but the command, its clients or its tests read them.
var otherVariables = []string{
	"BERTH_CONFIG", "BERTH_URL", "BERTH_TOKEN", "BERTH_CA_FILE", "BERTH_REGISTRY_USERNAME", "BERTH_REGISTRY_PASSWORD",
	"BERTH_TEST_", "BERTH_CHAOS", "BERTH_CHAOS_", "BERTH_DOCS", "BERTH_BINARY",
}

// withConfig gives cmd the flags and --config, and has it run with the settings that result.
func withConfig(cmd *cobra.Command, run serverVerb, flags ...serverFlag) *cobra.Command {
	file := cmd.Flags().String("config", "", "a YAML file of settings (default $BERTH_CONFIG)")
	for _, flag := range flags {
		cmd.Flags().String(flag.name, "", flag.usage)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		sources := settings.Sources{File: cmp.Or(*file, cli.Getenv("BERTH_CONFIG")), Environ: os.Environ()}
		for _, flag := range flags {
			if given := cmd.Flags().Lookup(flag.name); given.Changed {
				override := settings.Flag{Name: flag.name, Key: flag.key, Value: given.Value.String()}
				sources.Flags = append(sources.Flags, override)
			}
		}
		c, err := loadConfig(sources)
		if err != nil {
			return err
		}
		defer stopOnHangup(cmd)()
		log := output.NewLogger(cmd.ErrOrStderr(), c.LogLevel, c.LogFormat, c.VMHost.Audit.Redactor())
		for _, unknown := range settings.UnknownVariables(c, sources.Environ, otherVariables...) {
			log.Warn("an unknown variable is ignored", "variable", unknown.Variable, "nearest", unknown.Nearest)
		}
		if slices.Contains(servers, cmd.Name()) {
			end, err := telemetry.Begin(c.Telemetry, "berth-"+cmd.Name(), log)
			if err != nil {
				return err
			}
			defer end()
		}
		return run(cmd, c, log)
	}
	return cmd
}

// stopOnHangup lets a server store its sessions when its window is closed, or
// when Ctrl-C ends the program that its output is piped to a moment before it.
func stopOnHangup(cmd *cobra.Command) (stop func()) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if signal.Ignored(syscall.SIGHUP) { // as under nohup
		return func() {}
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
	cmd.SetContext(ctx)
	return stop
}

func loadConfig(sources settings.Sources) (c *config, err error) {
	c = &config{
		LogLevel: "info", LogFormat: "text",
		Gateway: gateway.DefaultConfig(), VMHost: vmhost.DefaultConfig(), Telemetry: telemetry.DefaultConfig(),
	}
	if err := settings.Load(c, sources); err != nil {
		return nil, err
	}
	c.Data, err = cli.ChooseDataDir(c.Data)
	return c, err
}

// keys returns those in the named file, which must exist, on lines of their own.
func (c *config) keys(name string) ([]byte, error) {
	keys, err := keyfile.LoadAll(cli.KeyFile(c.Data, name))
	return bytes.Join(keys, []byte("\n")), err
}

// ensureKeys is [config.keys] for a server, whose first run makes the file.
func (c *config) ensureKeys(name string, log *slog.Logger) ([]byte, error) {
	path := cli.KeyFile(c.Data, name)
	_, created, err := keyfile.LoadOrCreate(path)
	if err != nil {
		return nil, err
	}
	if created {
		log.Info("made a new key", "file", path)
	}
	return c.keys(name)
}

// sharedDirectory opens Redis, which separate processes cannot do without.
func (c *config) sharedDirectory(ctx context.Context) (directory.Directory, error) {
	if c.Redis == "" {
		return nil, errors.New("gateways and vmhosts find each other through Redis: " +
			"give --redis URL, or run both in one process with `berth up`")
	}
	return directory.Open(ctx, c.Redis)
}
