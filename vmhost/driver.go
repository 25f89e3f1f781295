//go:build linux

package vmhost

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/firecracker"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/qemu"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// trialTimeout is several times what a boot takes under working KVM.
const trialTimeout = 10 * time.Second

// candidate is one way to run machines.
type candidate struct{ driver, accelerator string }

func (c candidate) String() string { return c.driver + " (" + c.accelerator + ")" }

// candidates returns the ways that the settings allow, best first.
func candidates(driver, accelerator string) (allowed []candidate) {
	for _, c := range []candidate{{"firecracker", runtime.KVM}, {"qemu", runtime.KVM}, {"qemu", runtime.Emulated}} {
		if (driver == auto || driver == c.driver) && (accelerator == auto || accelerator == c.accelerator) {
			allowed = append(allowed, c)
		}
	}
	return allowed
}

// rejection is why a candidate was passed over.
type rejection struct {
	candidate
	why error
}

// chooser finds the best driver that works on this host.
type chooser struct {
	config   Config
	root     string // of the default template, for trial boots
	machines string
	log      *slog.Logger
	// remember trusts a trial made since this host booted. One made now is kept either way.
	remember bool
}

func (c chooser) choose(ctx context.Context) (runtime.Runtime, []rejection, error) {
	agent, err := template.Agent()
	if err != nil {
		return nil, nil, err
	}
	var rejected []rejection
	var reasons []string
	allowed := candidates(c.config.Driver, c.config.Accelerator)
	for i, candidate := range allowed {
		rt, err := c.try(ctx, candidate, agent, i == len(allowed)-1)
		if ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
		if err == nil {
			c.report(rt.Platform(), reasons)
			return rt, rejected, nil
		}
		rejected = append(rejected, rejection{candidate, err})
		reasons = append(reasons, fmt.Sprintf("%s: %v", candidate, err))
	}
	return nil, rejected, fmt.Errorf("no machine can run with driver %s and accelerator %s: %s",
		c.config.Driver, c.config.Accelerator, strings.Join(reasons, "; "))
}

func (c chooser) try(ctx context.Context, candidate candidate, agent []byte, last bool) (runtime.Runtime, error) {
	driver, err := c.open(ctx, candidate)
	if err != nil {
		return nil, err
	}
	rt := microvm.New(driver, agent)
	if candidate.accelerator != runtime.KVM {
		return rt, nil
	}
	// /dev/kvm can open, and make machines, where no guest will run.
	return rt, c.trial(ctx, rt, last)
}

const emulationWarning = "machines are emulated: that is slower, meant for development, " +
	"and not a supported security boundary"

func (c chooser) report(platform runtime.Platform, passedOver []string) {
	for _, reason := range passedOver {
		c.log.Info("not using " + reason)
	}
	c.log.Info("chose a driver",
		"driver", platform.Driver, "version", platform.Version, "accelerator", platform.Accelerator)
	if platform.Accelerator == runtime.Emulated {
		c.log.Warn(emulationWarning)
	}
}

func (c chooser) open(ctx context.Context, candidate candidate) (microvm.Driver, error) {
	if candidate.driver == "qemu" {
		driver, err := qemu.New(ctx, c.config.QEMU, candidate.accelerator)
		if err == nil && candidate.accelerator == runtime.KVM {
			err = kvmOpenToMachines()
		}
		return driver, err
	}
	options := firecracker.Options{Program: c.config.Firecracker}
	if os.Geteuid() == 0 && c.config.Jailer != noJailer {
		options.Jailer = c.config.Jailer
	}
	return firecracker.New(ctx, options)
}

func openKVM() error {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	switch {
	case errors.Is(err, os.ErrPermission):
		return errors.New("this user may not open /dev/kvm: run `sudo usermod -aG kvm $USER` and log in again")
	case err != nil:
		return fmt.Errorf(
			"%w: turn on virtualisation in the firmware, or nested virtualisation in a cloud machine", err)
	}
	return device.Close()
}

// kvmOpenToMachines checks that QEMU can open KVM after it has given up root.
func kvmOpenToMachines() error {
	if err := openKVM(); err != nil {
		return err
	}
	var device unix.Stat_t
	if os.Geteuid() != 0 || unix.Stat("/dev/kvm", &device) != nil {
		return nil
	}
	if device.Mode&0o006 == 0o006 || device.Gid != 0 && device.Mode&0o060 == 0o060 {
		return nil
	}
	return errors.New("only root may open /dev/kvm, and QEMU does not run as root: " +
		"run `chgrp kvm /dev/kvm && chmod g+rw /dev/kvm`")
}

// trial boots a machine. With nothing to fall back on, it waits longer and trusts no earlier failure.
func (c chooser) trial(ctx context.Context, driver runtime.Runtime, last bool) error {
	bootID := vmm.BootID()
	identity := sha256.Sum256(fmt.Appendf(nil, "%d %s %s", os.Geteuid(), driver.Platform(), c.config.Jailer))
	memo := filepath.Join(c.config.Cache, "trials-v1", fmt.Sprintf("%x", identity[:8]))
	content, _ := os.ReadFile(memo)
	if failure, known := strings.CutPrefix(string(content), bootID+"\n"); known && bootID != "" && c.remember {
		if failure == "" {
			return nil
		}
		if !last {
			return errors.New(failure + " (`berth doctor` tries again)")
		}
	}

	timeout := trialTimeout
	if last {
		timeout = max(timeout, c.config.HangTimeout.Std())
	}
	c.log.Info("trying a boot with KVM", "driver", driver.Platform().Driver, "for_at_most", timeout)
	trialCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	base := template.Base{Runtime: driver, Root: c.root, Shape: runtime.Shape{VCPUs: 1, MemoryMiB: 256, DiskMiB: 64}}
	var failure string
	err := base.Trial(trialCtx, c.machines)
	if err != nil {
		failure = fmt.Sprintf("a trial boot failed: %v", err)
		if trialCtx.Err() != nil {
			failure = fmt.Sprintf("a trial boot gave no answer in %s, so KVM does not work here", timeout)
		}
		err = errors.New(failure)
	}
	if ctx.Err() == nil && os.MkdirAll(filepath.Dir(memo), 0o700) == nil {
		_ = os.WriteFile(memo, []byte(bootID+"\n"+failure), 0o600) // or the next start tries again
	}
	return err
}
