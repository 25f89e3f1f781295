//go:build linux

package template

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/machine"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// The keys of a base's own processes are out of the way of sessions'.
const (
	firstWarmKey  guest.Key = 1 << 62
	startKey                = firstWarmKey + 100
	firstReadyKey           = startKey + 1
)

// Trial boots the base's image in a folder made under machines, and returns
// nil if its agent answers before ctx ends. Nothing is kept.
func (b *Base) Trial(ctx context.Context, machines string) error {
	return b.Booted(ctx, machines, func(*guest.Link) error { return nil })
}

// Booted is Trial, but keeps the machine while use runs.
func (b *Base) Booted(ctx context.Context, machines string, use func(*guest.Link) error) error {
	return b.withBooted(ctx, machines, b.emptyDisk, func(_ machine.Machine, link *guest.Link, _ string) error { return use(link) })
}

// Make boots the base's image in a folder made under machines, and writes the snapshot to b.Dir.
func (b *Base) Make(ctx context.Context, machines string) error {
	info, err := b.Image.Info()
	if err != nil {
		return err
	}
	return b.withBooted(ctx, machines, b.emptyDisk, func(m machine.Machine, link *guest.Link, dir string) error {
		if err := warm(ctx, link, info.BuiltIn()); err != nil {
			return fmt.Errorf("warm up: %w", err)
		}
		if info.Start.Command != "" {
			if err := start(ctx, link, info.Start); err != nil {
				return err
			}
		}
		return b.capture(ctx, m, link, dir)
	})
}

func (b *Base) emptyDisk(ctx context.Context, path string) error {
	return image.MakeDisk(ctx, path, b.Shape.DiskMiB)
}

// BootedWith keeps a machine whose first program is init, in place of the agent, while use runs.
func (b *Base) BootedWith(ctx context.Context, machines string, init []byte, use func(machine.Machine) error) error {
	return b.withMachine(ctx, machines, init, b.emptyDisk, func(m machine.Machine, _ string) error { return use(m) })
}

type diskMaker func(ctx context.Context, path string) error

func (b *Base) withBooted(ctx context.Context, machines string, makeDisk diskMaker, use func(machine.Machine, *guest.Link, string) error) error {
	agent, err := Agent()
	if err != nil {
		return err
	}
	return b.withMachine(ctx, machines, agent, makeDisk, func(m machine.Machine, dir string) error {
		link, err := guest.Dial(ctx, m, guest.Hello{Hostname: "berth"})
		if err != nil {
			return err
		}
		defer link.Close()
		defer context.AfterFunc(ctx, link.Close)() // nothing else frees a write that the guest does not take
		return use(m, link, dir)
	})
}

func (b *Base) withMachine(ctx context.Context, machines string, init []byte, makeDisk diskMaker, use func(m machine.Machine, dir string) error) error {
	dir, err := os.MkdirTemp(machines, "boot-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	kernel := machine.Kernel{Path: b.Image.Kernel(), Initramfs: filepath.Join(dir, "initramfs")}
	if err := errors.Join(b.writeInitramfs(kernel.Initramfs, init), makeDisk(ctx, filepath.Join(dir, diskFile))); err != nil {
		return err
	}
	m, err := b.boot(ctx, dir, kernel)
	if err != nil {
		return err
	}
	defer m.Close()
	return use(m, dir)
}

func (b *Base) writeInitramfs(path string, init []byte) error {
	var archive bytes.Buffer
	if err := b.Image.WriteInitramfs(&archive, init); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(path, archive.Bytes(), 0o600), os.Chmod(path, readable))
}

// warm does once what every session does first, so that the pages it needs are
// in the base, shared, rather than read and stored by each session.
// Only the built-in image is sure to have the programs for it.
func warm(ctx context.Context, link *guest.Link, builtIn bool) error {
	for i, start := range []guest.Start{
		{PTY: &protocol.Size{Cols: 80, Rows: 24}, Command: `HISTFILE= "$SHELL" -i -c 'ls -l / | cat; date; sleep 0'`},
		{Command: "true"},
	} {
		start.Key = firstWarmKey + guest.Key(i)
		output, exit, err := link.Run(ctx, start)
		if _, refused := errors.AsType[*protocol.Problem](err); !builtIn && (refused || err == nil) {
			continue
		}
		if err != nil {
			return err
		}
		if exit.Code != 0 {
			return fmt.Errorf("a shell ended with code %d after printing %.200q", exit.Code, output)
		}
	}
	return nil
}

// capture freezes a machine that was booted in dir, and writes it to b.Dir.
func (b *Base) capture(ctx context.Context, m machine.Machine, link *guest.Link, dir string) error {
	if _, err := link.Call(ctx, guest.Request{Settle: &struct{}{}}); err != nil {
		return err
	}
	link.Close()
	if err := m.Freeze(ctx); err != nil {
		return err
	}
	memory, err := os.Create(filepath.Join(b.Dir, memoryFile))
	if err != nil {
		return err
	}
	defer memory.Close()
	disk, err := os.Create(filepath.Join(b.Dir, diskFile))
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := memory.Truncate(int64(b.Shape.MemoryMiB) << 20); err != nil {
		return err
	}
	state, err := m.Capture(ctx, func(offset int64, pages []byte) error { return sparse.Write(memory, offset, pages) })
	if err != nil {
		return err
	}
	return errors.Join(
		sparse.Copy(disk, filepath.Join(dir, diskFile)),
		os.WriteFile(filepath.Join(b.Dir, stateFile), state, 0o600),
		memory.Chmod(readable),
	)
}
