//go:build linux

package vmhost

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

func TestCandidatesAreOnlyWhatTheSettingsName(t *testing.T) {
	for settings, want := range map[[2]string]string{
		{"auto", "auto"}:            "[firecracker (kvm) qemu (kvm) gvisor (systrap) qemu (emulated)]",
		{"auto", "kvm"}:             "[firecracker (kvm) qemu (kvm)]",
		{"auto", "emulated"}:        "[gvisor (systrap) qemu (emulated)]",
		{"qemu", "auto"}:            "[qemu (kvm) qemu (emulated)]",
		{"qemu", "kvm"}:             "[qemu (kvm)]",
		{"qemu", "emulated"}:        "[qemu (emulated)]",
		{"gvisor", "auto"}:          "[gvisor (systrap)]",
		{"gvisor", "kvm"}:           "[]",
		{"firecracker", "auto"}:     "[firecracker (kvm)]",
		{"firecracker", "emulated"}: "[]",
	} {
		if got := fmt.Sprint(candidates(settings[0], settings[1])); got != want {
			t.Errorf("%v allows %s, want %s", settings, got, want)
		}
	}
}

func TestEmulationTakesNewSessionsOnlyWithConsentOrOnLoopback(t *testing.T) {
	for _, test := range []struct {
		runs, setting  string
		loopback, want bool
	}{
		{runtime.Emulated, auto, false, true},
		{runtime.Emulated, auto, true, false},
		{runtime.Emulated, runtime.Emulated, false, false},
		{runtime.Systrap, auto, false, false},
		{runtime.KVM, auto, false, false},
	} {
		if got := wakesOnly(runtime.Platform{Accelerator: test.runs}, test.setting, test.loopback); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestSettingsUnderWhichNothingCouldRunAreRefused(t *testing.T) {
	for want, edit := range map[string]func(*Config){
		"accelerator must be auto": func(c *Config) { c.Driver, c.Accelerator = "gvisor", runtime.KVM },
		"isolations must list":     func(c *Config) { c.Isolations = []protocol.Isolation{} },
		"tenants.acme.isolations": func(c *Config) {
			c.Tenants = map[string]Tenant{"acme": {Isolations: []protocol.Isolation{"docker"}}}
		},
	} {
		config := DefaultConfig()
		edit(&config)
		if err := config.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// brokenKVM opens, and boots nothing.
type brokenKVM struct{ runtime.Runtime }

func (brokenKVM) Platform() runtime.Platform { return runtime.Platform{Accelerator: runtime.KVM} }

func (brokenKVM) Boot(context.Context, runtime.Spec, *runtime.Saved) (runtime.Instance, error) {
	return nil, errors.New("no vCPU runs")
}

func TestRememberedFailureNeedsNoRoot(t *testing.T) {
	roots := 0
	trials := trials{
		config: Config{Cache: t.TempDir()}, machines: t.TempDir(), log: slog.New(slog.DiscardHandler), remember: true,
		root: func(context.Context, runtime.RootMaker) (string, error) {
			roots++
			return t.TempDir(), nil
		},
	}
	for _, step := range []struct {
		patient   bool
		wantRoots int
	}{{false, 1}, {false, 1}, {true, 2}} {
		failure, err := trials.run(t.Context(), brokenKVM{}, step.patient)
		if err != nil || !strings.Contains(failure, "no vCPU runs") || roots != step.wantRoots {
			t.Errorf("%+v: got %q and %v after %d roots", step, failure, err, roots)
		}
	}
}
