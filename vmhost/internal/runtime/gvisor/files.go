//go:build linux

package gvisor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/keeper"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/pages"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// saveFilesVerb writes the root's files and the writable volumes into a folder.
func (i *Instance) saveFilesVerb(dir string) []string {
	verb := []string{"fscheckpoint", "--leave-running", "--image-path=" + dir, "--path=" + rootFiles}
	return append(verb, i.volumes.checkpointFlags("--path")...)
}

// KeepFiles implements [runtime.Instance]. It does what the keeper would if the vmhost were killed.
func (i *Instance) KeepFiles(ctx context.Context) (err error) {
	defer func() { i.unkept.Store(err != nil) }()
	c, err := i.newCheckpoint()
	if err != nil {
		return err
	}
	defer c.remove()
	if err := i.run(ctx, i.saveFilesVerb(c.dir)...); err != nil {
		return err
	}
	if err := checkSize(c.dir, i.mostSavedBytes()); err != nil {
		return err
	}
	return os.Rename(c.dir, i.path(keeper.SalvageFolder))
}

// SaveFiles implements [runtime.Runtime]. It first waits for the keeper of an orphan.
func (r *Runtime) SaveFiles(ctx context.Context, spec runtime.Spec, to runtime.PartWriter) error {
	dir, err := realPath(spec.Dir)
	if err != nil {
		return err
	}
	bundle := filepath.Join(dir, sandboxFolder)
	if err := keeper.Await(ctx, bundle); err != nil {
		return err
	}
	kept := checkpoint{dir: filepath.Join(bundle, keeper.SalvageFolder)}
	if _, err := os.Stat(kept.dir); os.IsNotExist(err) {
		return runtime.ErrNoFiles
	}
	release, err := kept.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	volumes := r.newVolumes(spec)
	if err := volumes.writeImages(ctx, kept, spec.Shape); err != nil {
		return err
	}
	return new(pages.Slots).Save(ctx, kept.dir, nil, to)
}

// Room implements [runtime.Instance]. The sandbox's files are in some of the host's that have no names.
func (i *Instance) Room() runtime.Room {
	var files int64
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", i.pid)) // fails only for a bad pattern
	seen := map[string]bool{}
	for _, descriptor := range descriptors {
		name, _ := os.Readlink(descriptor)
		if strings.Contains(filepath.Base(name), "filestore") && !seen[name] {
			seen[name] = true
			files += sparse.Allocated(descriptor)
		}
	}
	room := runtime.Room{Files: files, ToSave: files}
	for _, w := range i.volumes.writable {
		room.Copies += sparse.Allocated(w.Path)
	}
	entries, _ := os.ReadDir(i.spec.Dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), checkpointPrefix) {
			room.Copies += sparse.Allocated(filepath.Join(i.spec.Dir, entry.Name()))
		}
	}
	return room
}
