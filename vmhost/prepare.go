//go:build linux

package vmhost

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/host"
	"github.com/berth-sh/berth/vmhost/internal/leftover"
	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// sweeper returns what clears up after a machine of an earlier run, whichever runtime made it and whether or not
// that is on offer.
func sweeper(env Environment) func(dir string) error {
	return func(dir string) error {
		err := errors.Join(gvisor.Sweep(dir), cgroup.Host().Remove(dir))
		for _, rt := range env.Runtimes {
			err = errors.Join(err, rt.Sweep(dir))
		}
		return err
	}
}

// sweep clears what an earlier run left in machines, but for the folders that have a session's files.
func sweep(machines string, env Environment) (kept []leftover.Folder, err error) {
	entries, err := os.ReadDir(machines)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		dir := filepath.Join(machines, entry.Name())
		if folder, found := leftover.Read(dir); found {
			env.Log.Info("an earlier run left a session's files, which will be stored",
				"tenant", folder.Tenant, "session", folder.ID, "folder", dir)
			kept = append(kept, folder)
			continue
		}
		env.Log.Info("clearing what an earlier run left", "folder", dir)
		if err := errors.Join(sweeper(env)(dir), os.RemoveAll(dir)); err != nil {
			return nil, err
		}
	}
	return kept, nil
}

// findRuntimes returns those of the environment, or else those that the settings allow and that work on this host.
func findRuntimes(
	ctx context.Context, config Config, env Environment, machines string, library *template.Library,
) (offers offer.List, err error) {
	for _, rt := range env.Runtimes {
		wakeOnly := wakesOnly(rt.Platform(), config.Accelerator, env.Loopback)
		offers = append(offers, &offer.Offer{Runtime: rt, WakeOnly: wakeOnly})
	}
	if offers != nil {
		return offers, nil
	}
	trials := trials{config: config, root: library.TrialRoot, machines: machines, log: env.Log, remember: true}
	return chooser{config: config, loopback: env.Loopback, trials: trials, log: env.Log}.chooseAndLog(ctx)
}

// warmStart is what a host has ready before it takes sessions. Its other runtimes are prepared at their first use.
type warmStart struct {
	// runtime is that of a session which asks for nothing. It is nil on a host that refuses such a session.
	runtime runtime.Runtime
	// base is the default template's on it, which stays on this host until release.
	base   *template.Base
	origin stored.Origin
}

func prepare(ctx context.Context, library *template.Library, services session.Services) (w warmStart, err error) {
	rules := services.Policies.Host
	for _, offered := range services.Runtimes {
		shape := policy.Shape(rules.On(offered.Platform()).Defaults.Limits)
		library.DefaultShapes = append(library.DefaultShapes, shape)
	}
	w.runtime, err = services.Runtimes.ForNew(ctx, offer.Need{Allowed: rules.Isolations})
	logRuntimes(services.Log, services.Runtimes, w.runtime)
	if errors.Is(err, protocol.ErrIsolationUnavailable) {
		why := protocol.AsProblem(err).Detail
		services.Log.Error("this vmhost wakes stored sessions, but refuses new ones", "why", why)
		return w, nil
	}
	if err != nil {
		return w, err
	}
	shape := policy.Shape(rules.On(w.runtime.Platform()).Defaults.Limits)
	if w.origin, err = library.Origin(ctx, w.runtime, "", template.Default, shape); err != nil {
		return w, err
	}
	w.base, err = library.Open(ctx, w.runtime, "", w.origin)
	return w, err
}

func (w warmStart) fillPool(h *host.Host) {
	if w.base != nil {
		h.Pool.KeepWarm(w.origin)
	}
}

func (w warmStart) release() {
	if w.base != nil {
		w.base.Release()
	}
}

func logRuntimes(log *slog.Logger, offers offer.List, usual runtime.Runtime) {
	for _, o := range offers.Standing() {
		p := o.Platform()
		log := log.With("driver", p.Driver, "version", p.Version, "accelerator", p.Accelerator)
		switch {
		case o.WakeOnly:
			log.Info("keeping a driver only to wake the sessions that it stored")
		case usual == nil || p != usual.Platform():
			log.Info("also offering a driver")
		default:
			log.Info("chose a driver")
		}
	}
	if usual != nil && usual.Platform().Accelerator == runtime.Emulated {
		log.Warn(offer.EmulationWarning)
	}
}

// notice tells the user of berth up what sessions run on, and whether any would be emulated.
func notice(offers offer.List, usual runtime.Runtime) string {
	if usual == nil {
		return "New sessions are refused, and the log says why. Stored ones still wake."
	}
	platform := usual.Platform()
	if platform.Accelerator == runtime.Emulated {
		return "Warning: " + offer.EmulationWarning + "."
	}
	if platform.Isolation() == protocol.IsolationMicroVM {
		return "Sessions run in microVMs, on " + platform.Driver + "."
	}
	for _, o := range offers {
		if o.Platform().Accelerator == runtime.Emulated && !o.WakeOnly {
			return "Sessions run in gVisor. One that needs a microVM is emulated: " +
				"slower, and not a supported security boundary."
		}
	}
	return "Sessions run in gVisor."
}
