//go:build linux

package main

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-sh/berth/e2e/floor"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/firecracker"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/qemu"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/tagged"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// Open answers with the driver, its VMM's version and the accelerator.
func (f *Floor) Open(like floor.Open, platform *string) (err error) {
	f.folder = like.Machines
	if f.driver, err = openDriver(f.ctx, like); err != nil {
		return err
	}
	if f.agent, err = template.Agent(); err != nil {
		return err
	}
	*platform = f.driver.Platform().String()
	f.base, err = openBase(f.ctx, microvm.New(f.driver, f.agent), like)
	return err
}

// openBase holds the base in the cache until this process ends.
func openBase(ctx context.Context, rt runtime.Runtime, like floor.Open) (*template.Base, error) {
	key, err := os.ReadFile(filepath.Join(like.Data, "keys", "master.key"))
	if err != nil {
		return nil, err
	}
	folder, err := bucket.Open(ctx, filepath.Join(like.Data, "bucket"))
	if err != nil {
		return nil, err
	}
	store, err := snapshot.Open(ctx, folder, key)
	if err != nil {
		return nil, err
	}
	records := tagged.Bucket(folder, store.TagKey())
	quiet := slog.New(slog.DiscardHandler)
	library := template.NewLibrary(ctx, records, store, template.DefaultCache(), like.Machines, quiet)
	shape := runtime.Shape{VCPUs: like.Limits.VCPUs, MemoryMiB: like.Limits.MemoryMiB, DiskMiB: like.Limits.DiskMiB}
	origin, err := library.Origin(ctx, rt, like.Tenant, like.Template, shape)
	if err != nil {
		return nil, err
	}
	return library.Open(ctx, rt, like.Tenant, origin)
}

func openDriver(ctx context.Context, like floor.Open) (microvm.Driver, error) {
	if like.Driver == "qemu" {
		return qemu.New(ctx, qemu.Program, like.Accelerator)
	}
	program, named := os.LookupEnv("BERTH_TEST_FIRECRACKER")
	if !named {
		program = "firecracker"
	}
	return firecracker.New(ctx, firecracker.Options{Program: program})
}

// clocked notes when a driver was asked to boot.
type clocked struct {
	microvm.Driver
	began time.Time
}

func (c *clocked) Boot(ctx context.Context, spec microvm.Spec, kernel microvm.Kernel) (microvm.Machine, error) {
	c.began = time.Now()
	return c.Driver.Boot(ctx, spec, kernel)
}

// Boot starts the base's image from its kernel, and runs the commands in it.
func (f *Floor) Boot(commands []string, boot *floor.Boot) error {
	driver := &clocked{Driver: f.driver}
	base := *f.base
	base.Runtime = microvm.New(driver, f.agent)
	return base.Booted(f.ctx, f.folder, nil, func(_ runtime.Instance, link *guest.Link) error {
		boot.Took = time.Since(driver.began)
		m := &machine{link: link}
		for _, command := range commands {
			result, err := m.run(f.ctx, command)
			if err != nil {
				return err
			}
			boot.Results = append(boot.Results, result)
		}
		return nil
	})
}
