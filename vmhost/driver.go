//go:build linux

package vmhost

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/firecracker"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/qemu"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// candidate is one way to run machines.
type candidate struct{ driver, accelerator string }

func (c candidate) String() string { return c.driver + " (" + c.accelerator + ")" }

// candidates returns the ways that the settings allow, best first. The accelerator emulated rules out KVM, but not
// gVisor, which is better than emulation wherever it works.
func candidates(driver, accelerator string) (allowed []candidate) {
	for _, c := range []candidate{
		{"firecracker", runtime.KVM}, {"qemu", runtime.KVM}, {"gvisor", runtime.Systrap}, {"qemu", runtime.Emulated},
	} {
		named := driver == auto || driver == c.driver
		accelerated := accelerator == auto || (accelerator == runtime.KVM) == (c.accelerator == runtime.KVM)
		if named && accelerated {
			allowed = append(allowed, c)
		}
	}
	return allowed
}

// wakesOnly reports whether a runtime must take no new sessions. Emulation needs the operator's consent, except
// where only this computer can connect.
func wakesOnly(platform runtime.Platform, accelerator string, loopback bool) bool {
	return platform.Accelerator == runtime.Emulated && accelerator != runtime.Emulated && !loopback
}

// rejection is why a candidate was passed over.
type rejection struct {
	candidate
	why string
}

func (r rejection) reason() string {
	if restriction := r.restriction(); restriction != nil {
		return fmt.Sprintf("%s: %s (%s)", r.candidate, restriction, r.why)
	}
	return fmt.Sprintf("%s: %s", r.candidate, r.why)
}

// chooser finds the runtimes that work on this host.
type chooser struct {
	config   Config
	loopback bool
	trials   trials
	// tryAll gives every runtime its trial at once. Otherwise all but the best wait for their first use.
	tryAll bool
	log    *slog.Logger
}

// choose returns an empty list if nothing works. An error is no verdict.
func (c chooser) choose(ctx context.Context) (offers offer.List, rejected []rejection, err error) {
	agent, err := template.Agent()
	if err != nil {
		return nil, nil, err
	}
	allowed := candidates(c.config.Driver, c.config.Accelerator)
	for i, candidate := range allowed {
		rt, err := c.open(ctx, candidate, agent)
		if ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
		if err != nil {
			rejected = append(rejected, rejection{candidate, err.Error()})
			continue
		}
		o := &offer.Offer{Runtime: rt, WakeOnly: wakesOnly(rt.Platform(), c.config.Accelerator, c.loopback)}
		var failure string
		switch {
		case candidate.accelerator == runtime.Emulated: // it needs nothing of the host
		case len(offers) > 0 && !c.tryAll:
			o.Trial = c.laterTrial(candidate, rt)
		default:
			// KVM that does not work may hang, so its trial is cut short while there is more to try.
			patient := candidate.accelerator != runtime.KVM || i == len(allowed)-1
			failure, err = c.trials.run(ctx, rt, patient)
		}
		if err != nil {
			return nil, nil, err
		}
		if failure != "" {
			rejected = append(rejected, rejection{candidate, failure})
			continue
		}
		offers = append(offers, o)
	}
	return offers, rejected, nil
}

func (c chooser) laterTrial(candidate candidate, rt runtime.Runtime) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		failure, err := c.trials.run(ctx, rt, true)
		if failure != "" {
			c.log.Warn("not using " + rejection{candidate, failure}.reason())
		}
		return failure, err
	}
}

// chooseAndLog fails if nothing works.
func (c chooser) chooseAndLog(ctx context.Context) (offer.List, error) {
	offers, rejected, err := c.choose(ctx)
	if err != nil {
		return nil, err
	}
	var reasons []string
	for _, r := range rejected {
		reasons = append(reasons, r.reason())
	}
	if len(offers) == 0 {
		return nil, fmt.Errorf("no machine can run with driver %s and accelerator %s: %s",
			c.config.Driver, c.config.Accelerator, strings.Join(reasons, "; "))
	}
	for _, reason := range reasons {
		c.log.Info("not using " + reason)
	}
	return offers, nil
}

func (c chooser) open(ctx context.Context, candidate candidate, agent []byte) (runtime.Runtime, error) {
	if candidate.driver == "gvisor" {
		return gvisor.New(ctx, gvisor.Options{Programs: c.config.GVisor, Agent: agent})
	}
	driver, err := c.openVMM(ctx, candidate)
	if err != nil {
		return nil, err
	}
	return microvm.New(driver, agent), nil
}

func (c chooser) openVMM(ctx context.Context, candidate candidate) (microvm.Driver, error) {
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
