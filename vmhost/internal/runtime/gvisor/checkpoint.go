//go:build linux

package gvisor

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/pages"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// rootFiles asks for the writable layer as files of its own in a checkpoint, which load without the rest.
const (
	rootPrefix = "fs"
	rootFiles  = rootPrefix + "=/"
)

// checkpointPrefix starts the name of each checkpoint in Spec.Dir.
const checkpointPrefix = "checkpoint-"

// checkpoint is a folder with what runsc writes and reads.
type checkpoint struct {
	dir       string
	temporary bool
}

func (i *Instance) newCheckpoint() (checkpoint, error) {
	dir, err := os.MkdirTemp(i.spec.Dir, checkpointPrefix)
	if err != nil {
		return checkpoint{}, err
	}
	dir, err = filepath.Abs(dir)
	return checkpoint{dir: dir, temporary: true}, err
}

func (c checkpoint) remove() {
	if c.temporary {
		_ = os.RemoveAll(c.dir) // or it goes with the instance's folder
	}
}

// dictionaryOf returns the files of a base that hold pages.
func dictionaryOf(base string) (pages.Dictionary, error) {
	if base == "" {
		return nil, nil
	}
	entries, err := os.ReadDir(base)
	dictionary := pages.Dictionary{}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), "pages.img") {
			dictionary["base/"+entry.Name()] = filepath.Join(base, entry.Name())
		}
	}
	return dictionary, err
}

// unpack returns the checkpoint of a saved instance. A base is one as it lies.
func (i *Instance) unpack(ctx context.Context, from runtime.Saved) (checkpoint, error) {
	if from.Changes == nil {
		dir, err := filepath.Abs(from.Base)
		return checkpoint{dir: dir}, err
	}
	dictionary, err := dictionaryOf(from.Base)
	if err != nil {
		return checkpoint{}, err
	}
	c, err := i.newCheckpoint()
	if err != nil {
		return checkpoint{}, err
	}
	if err := i.slots.Restore(ctx, from.Changes, dictionary, c.dir); err != nil {
		c.remove()
		return checkpoint{}, err
	}
	if err := i.volumes.restore(ctx, from.Changes, c); err != nil {
		c.remove()
		return checkpoint{}, err
	}
	return c, nil
}

// Save implements [runtime.Instance].
func (i *Instance) Save(ctx context.Context, to runtime.PartWriter) error {
	c, err := i.Checkpoint(ctx)
	if err != nil {
		return err
	}
	defer c.Discard()
	return c.Save(ctx, to)
}

// PrepareCheckpoint has nothing to do: gVisor writes each checkpoint whole.
func (*Instance) PrepareCheckpoint(context.Context) error { return nil }

// Checkpoint implements [runtime.Instance].
func (i *Instance) Checkpoint(ctx context.Context) (runtime.Checkpoint, error) {
	c, err := i.newCheckpoint()
	if err != nil {
		return nil, err
	}
	if err := i.writeCheckpoint(ctx, c); err != nil {
		c.remove()
		return nil, err
	}
	return ownCheckpoint{c, i}, nil
}

// ownCheckpoint is a [runtime.Checkpoint].
type ownCheckpoint struct {
	checkpoint
	of *Instance
}

func (c ownCheckpoint) MountsDir() string { return c.of.spec.Dir }

func (c ownCheckpoint) Discard() { c.remove() }

func (c ownCheckpoint) Save(ctx context.Context, to runtime.PartWriter) error {
	return c.of.save(ctx, c.checkpoint, to)
}

func (i *Instance) save(ctx context.Context, c checkpoint, to runtime.PartWriter) error {
	if i.base == "" {
		return i.saveBase(c, to)
	}
	release, err := c.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := i.volumes.save(ctx, c, i.shape, to); err != nil {
		return err
	}
	dictionary, err := dictionaryOf(i.base)
	if err != nil {
		return err
	}
	return i.slots.Save(ctx, c.dir, dictionary, to)
}

func (i *Instance) writeCheckpoint(ctx context.Context, c checkpoint) error {
	// Without --leave-running, a checkpoint that fails ends the sandbox. A frozen one stays frozen.
	verb := []string{
		"checkpoint", "--leave-running", "--compression=none",
		"--image-path=" + c.dir, "--fs-checkpoint-paths=" + rootFiles,
	}
	if err := i.run(ctx, append(verb, i.volumes.checkpointFlags("--fs-checkpoint-paths")...)...); err != nil {
		return err
	}
	return checkSize(c.dir, i.mostSavedBytes())
}

// largeSaves bounds the vmhost's memory: a save takes about 130 bytes of it for each page, until it is stored.
var largeSaves = semaphore.NewWeighted(2)

// takeTurn makes a large checkpoint wait for others.
func (c checkpoint) takeTurn(ctx context.Context) (release func(), err error) {
	const largeBytes = 512 << 20
	if checkSize(c.dir, largeBytes) == nil {
		return func() {}, nil
	}
	if largeSaves.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	return func() { largeSaves.Release(1) }, nil
}

// saveBase makes a part of each file, so that clones restore straight from the base's folder.
func (i *Instance) saveBase(c checkpoint, to runtime.PartWriter) error {
	entries, err := os.ReadDir(c.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := savePart(filepath.Join(c.dir, entry.Name()), to); err != nil {
			return err
		}
	}
	return savePart(i.agentImage, to)
}

func savePart(path string, to runtime.PartWriter) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return sparse.Walk(file, to.Part(info.Name(), info.Size(), nil))
}
