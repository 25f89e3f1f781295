//go:build linux

package vmhost

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// prepare chooses a runtime unless services has one, clears what an earlier run left, and gets the default base onto
// this host, where it stays until release is called.
func prepare(
	ctx context.Context, config Config, home *home, library *template.Library, services *session.Services,
) (origin stored.Origin, release func(), err error) {
	log := services.Log
	leftovers, err := os.ReadDir(home.machines)
	if err != nil {
		return origin, nil, err
	}
	if services.Runtime == nil {
		services.Runtime, err = chooseRuntime(ctx, config, home, library, log)
	}
	if err != nil {
		return origin, nil, err
	}
	for _, entry := range leftovers {
		dir := filepath.Join(home.machines, entry.Name())
		log.Info("clearing what an earlier run left", "folder", dir)
		if err := errors.Join(services.Runtime.Sweep(dir), os.RemoveAll(dir)); err != nil {
			return origin, nil, err
		}
	}
	services.Policies = config.policies(services.Runtime.Platform().Accelerator)
	services.Policies.Stored = services.Tenants.Known
	shape := policy.Shape(services.Policies.Host.Defaults.Limits)
	if origin, err = library.Origin(ctx, services.Runtime, "", template.Default, shape); err != nil {
		return origin, nil, err
	}
	base, err := library.Open(ctx, services.Runtime, "", origin)
	if err != nil {
		return origin, nil, err
	}
	return origin, func() {
		if base.Release != nil {
			base.Release()
		}
	}, nil
}

// chooseRuntime returns the best runtime that the settings allow and that works on this host.
func chooseRuntime(
	ctx context.Context, config Config, home *home, library *template.Library, log *slog.Logger,
) (runtime.Runtime, error) {
	root, err := library.DefaultRoot(ctx, microvm.Roots{})
	if err != nil {
		return nil, fmt.Errorf("make the default template: %w", err)
	}
	rt, _, err := chooser{config: config, root: root, machines: home.machines, log: log, remember: true}.choose(ctx)
	return rt, err
}
