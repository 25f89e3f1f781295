//go:build linux

package template

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// The keys of a base's own processes are out of the way of sessions'.
const (
	firstWarmKey  guest.Key = 1 << 62
	warmKernelKey           = guest.TemplateStartKey - 1
	firstReadyKey           = guest.TemplateStartKey + 1
)

// Trial boots the base's root in a folder made under machines, and returns
// nil if its agent answers before ctx ends. Nothing is kept.
func (b *Base) Trial(ctx context.Context, machines string) error {
	return b.Booted(ctx, machines, nil, func(runtime.Instance, *guest.Link) error { return nil })
}

// Make boots the base's root in a folder made under machines, and saves the instance to b.Dir.
func (b *Base) Make(ctx context.Context, machines string) error {
	info, err := image.Image{Dir: b.Root}.Info()
	if err != nil {
		return err
	}
	return b.Booted(ctx, machines, nil, func(instance runtime.Instance, link *guest.Link) error {
		if err := warm(ctx, link, info.BuiltIn()); err != nil {
			return fmt.Errorf("warm up: %w", err)
		}
		if file := info.Defaults.Env[guest.WarmUpVariable]; file != "" && b.Shape.MemoryMiB >= leastWarmKernelMiB {
			warmKernel(ctx, link, file)
		}
		if info.Start.Command != "" {
			if err := start(ctx, link, info.Start); err != nil {
				return err
			}
		}
		return b.save(ctx, instance, link)
	})
}

// Booted is Trial, but keeps the instance while use runs. Unless files is nil, the guest has those.
func (b *Base) Booted(
	ctx context.Context, machines string, files *runtime.Saved, use func(runtime.Instance, *guest.Link) error,
) error {
	dir, err := os.MkdirTemp(machines, "boot-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	instance, err := b.Runtime.Boot(ctx, runtime.Spec{Dir: dir, Root: b.Root, Shape: b.Shape}, files)
	if err != nil {
		return err
	}
	defer instance.Close()
	link, err := guest.Dial(ctx, instance, guest.Hello{Hostname: "berth"})
	if err != nil {
		return err
	}
	defer link.Close()
	defer context.AfterFunc(ctx, link.Close)() // nothing else frees a write that the guest does not take
	return use(instance, link)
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

// A base has a spare kernel only where that leaves most of the memory free, and is ready in good time.
const (
	leastWarmKernelMiB = 512
	warmKernelTimeout  = 2 * time.Minute
)

// warmKernel leaves a Python kernel that has run a file, for a session's first context.
// Without one, cells only start more slowly, so nothing that goes wrong here fails the base.
func warmKernel(ctx context.Context, link *guest.Link, file string) {
	ctx, cancel := context.WithTimeout(ctx, warmKernelTimeout)
	defer cancel()
	_, _, _ = link.Run(ctx, guest.Start{
		Key: warmKernelKey, Command: fmt.Sprintf(`__import__("runpy").run_path(%q);`, file),
		Cell: &guest.Cell{Language: protocol.Python, Spare: true},
	})
}

// save freezes a booted instance, and writes it to b.Dir.
func (b *Base) save(ctx context.Context, instance runtime.Instance, link *guest.Link) error {
	if _, err := link.Call(ctx, guest.Request{Settle: &struct{}{}}); err != nil {
		return err
	}
	link.Close()
	if err := instance.Freeze(ctx); err != nil {
		return err
	}
	parts := &folderParts{dir: b.Dir}
	err := instance.Save(ctx, parts)
	return errors.Join(err, parts.close())
}

// slowestMiBPerSecond gives a rescue time to fetch and copy a full disk.
const slowestMiBPerSecond = 10

// Rescue boots the files of a saved instance that may not load here, and
// returns a base of those alone, stored under prefix. Nil changes means the base's files, and an
// origin with no base that the changes are files which stand alone.
//
// It runs no program among those files, not even the template's start command: the
// session's rules do not bind the machine yet, and its user may have changed any of them.
func (l *Library) Rescue(
	ctx context.Context, rt runtime.Runtime, tenant, prefix string, origin stored.Origin, changes *snapshot.Manifest,
) (stored.Origin, error) {
	old, err := l.open(ctx, rt, tenant, origin)
	if err != nil {
		return stored.Origin{}, err
	}
	defer old.Release()
	files := old.with(changes)
	programs, releasePrograms, err := l.programsFor(ctx, rt, origin.Platform)
	if err != nil {
		return stored.Origin{}, err
	}
	defer releasePrograms()
	files.Programs = programs
	digest, err := l.sets.add(func(into string) error {
		copyTime := time.Duration(origin.Shape.DiskMiB) * time.Second / slowestMiBPerSecond
		ctx, cancel := context.WithTimeout(ctx, bootTimeout+copyTime)
		defer cancel()
		if err := os.WriteFile(filepath.Join(into, RescuedFile), nil, readable); err != nil {
			return err
		}
		fresh := &Base{Runtime: rt, Root: old.Root, Shape: origin.Shape, Dir: into}
		return fresh.Booted(ctx, l.machines, &files, func(instance runtime.Instance, link *guest.Link) error {
			return fresh.save(ctx, instance, link)
		})
	})
	if err != nil {
		return stored.Origin{}, fmt.Errorf("boot the stored disk: %w", err)
	}
	origin.Platform = rt.Platform()
	origin.Base, _, err = l.sets.store(ctx, tenant, prefix, digest, changes)
	if err != nil {
		return stored.Origin{}, fmt.Errorf("store the rescued machine: %w", err)
	}
	return origin, nil
}

// StoreAgain returns a base that Rescue made, after storing it anew from the cache if the bucket has lost any of it.
func (l *Library) StoreAgain(ctx context.Context, tenant, prefix string, base stored.Set) (stored.Set, error) {
	vault, err := l.sets.vault(ctx, tenant, prefix)
	if err != nil {
		return base, err
	}
	var whole bool
	manifest, err := vault.Load(ctx, base.Manifest)
	if err == nil {
		whole, err = manifest.Whole(ctx)
	}
	if whole || err != nil && !errors.Is(err, protocol.ErrSnapshotDamaged) {
		return base, err
	}
	l.log.Warn("the bucket has lost a part of a session's base, which is stored again", "manifest", base.Manifest)
	base, _, err = l.sets.store(ctx, tenant, prefix, base.Digest, manifest)
	return base, err
}
