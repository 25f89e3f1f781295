//go:build linux

// Package floor runs bare machines, for benchmarks to hold sessions against: a driver's
// VMM on a session's own base, with no gateway, record, lease, identity or audit trail.
// It is no part of berth.
package floor

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-sh/berth/protocol"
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

// Base is what bare machines start from.
type Base struct {
	base     *template.Base
	driver   microvm.Driver
	agent    []byte
	machines string
}

// Open returns the base of a session of the berth up whose data folder is data. Its machines get
// folders in machines, and it lasts as long as ctx.
func Open(ctx context.Context, data string, like *protocol.Session, machines string) (*Base, error) {
	driver, err := openDriver(ctx, like)
	if err != nil {
		return nil, err
	}
	agent, err := template.Agent()
	if err != nil {
		return nil, err
	}
	rt := microvm.New(driver, agent)
	key, err := os.ReadFile(filepath.Join(data, "keys", "master.key"))
	if err != nil {
		return nil, err
	}
	folder, err := bucket.Open(ctx, filepath.Join(data, "bucket"))
	if err != nil {
		return nil, err
	}
	store, err := snapshot.Open(ctx, folder, key)
	if err != nil {
		return nil, err
	}
	records := tagged.Bucket(folder, store.TagKey())
	library := template.NewLibrary(ctx, records, store, template.DefaultCache(), machines, slog.New(slog.DiscardHandler))
	shape := runtime.Shape{VCPUs: like.Limits.VCPUs, MemoryMiB: like.Limits.MemoryMiB, DiskMiB: like.Limits.DiskMiB}
	origin, err := library.Origin(ctx, rt, like.Tenant, like.Template, shape)
	if err != nil {
		return nil, err
	}
	base, err := library.Open(ctx, rt, like.Tenant, origin)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, base.Release)
	return &Base{base, driver, agent, machines}, nil
}

func openDriver(ctx context.Context, like *protocol.Session) (microvm.Driver, error) {
	if like.Driver == "qemu" {
		return qemu.New(ctx, qemu.Program, like.Accelerator)
	}
	program, named := os.LookupEnv("BERTH_TEST_FIRECRACKER")
	if !named {
		program = "firecracker"
	}
	return firecracker.New(ctx, firecracker.Options{Program: program})
}

// Platform names the driver, its VMM's version and the accelerator.
func (b *Base) Platform() string { return b.driver.Platform().String() }

// Restore returns a clone of the base that is running, and has not been spoken to. The caller closes it.
func (b *Base) Restore(ctx context.Context) (*Machine, error) {
	dir, err := os.MkdirTemp(b.machines, "bare-")
	if err != nil {
		return nil, err
	}
	vm, err := b.base.Restore(ctx, dir, nil)
	if err != nil {
		_ = os.RemoveAll(dir)
		return nil, err
	}
	m := &Machine{base: b.base, dir: dir, vm: vm.(*microvm.Instance).Machine}
	if err := vm.Thaw(ctx); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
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

// Boot starts the base's image from its kernel, and keeps the machine while use runs commands in it.
// The boot took from the VMM's start to the agent's first answer.
func (b *Base) Boot(ctx context.Context, use func(guest *Guest, took time.Duration)) error {
	base, driver := *b.base, &clocked{Driver: b.driver}
	base.Runtime = microvm.New(driver, b.agent)
	return base.Booted(ctx, b.machines, nil, func(_ runtime.Instance, link *guest.Link) error {
		use(&Guest{link: link}, time.Since(driver.began))
		return nil
	})
}
