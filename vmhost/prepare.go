//go:build linux

package vmhost

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/machine"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// forSessions is replaced only in a build for benchmarks.
var forSessions = func(driver machine.Driver) machine.Driver { return driver }

// prepare chooses the driver, clears what an earlier run left, and gets the default base onto this host,
// where it stays until release is called.
func prepare(ctx context.Context, config Config, home *home, library *template.Library, options *session.Options) (origin template.Origin, release func(), err error) {
	log := options.Log
	img, err := library.Image(ctx, template.Default)
	if err != nil {
		return origin, nil, fmt.Errorf("make the default template: %w", err)
	}
	chooser := chooser{config: config, image: img, machines: home.machines, log: log, remember: true}
	leftovers, err := os.ReadDir(home.machines)
	if err != nil {
		return origin, nil, err
	}
	if options.Driver, _, err = chooser.choose(ctx); err != nil {
		return origin, nil, err
	}
	options.Driver = forSessions(options.Driver)
	for _, entry := range leftovers {
		dir := filepath.Join(home.machines, entry.Name())
		log.Info("clearing what an earlier run left", "folder", dir)
		if err := errors.Join(options.Driver.Sweep(dir), os.RemoveAll(dir)); err != nil {
			return origin, nil, err
		}
	}
	options.Policy = config.policy(options.Driver.Platform().Accelerator)
	if origin, err = library.Origin(ctx, options.Driver, "", template.Default, session.Shape(options.Policy.Defaults)); err != nil {
		return origin, nil, err
	}
	base, err := library.Open(ctx, options.Driver, "", origin)
	if err != nil {
		return origin, nil, err
	}
	return origin, func() {
		if base.Release != nil {
			base.Release()
		}
	}, nil
}
