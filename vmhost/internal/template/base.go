//go:build linux

package template

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// Base is a template that has been booted and saved, on this host's disk.
type Base struct {
	Runtime runtime.Runtime
	// Root is the folder of the root that it runs on, and Dir that of its saved parts.
	Root, Dir string
	Shape     runtime.Shape
	// StartCommand is the template's, if the base is for a session and there is one.
	StartCommand string
	// CPUPercent is for the instances that are restored from it: see [runtime.Spec].
	CPUPercent int
	// Release, unless nil, lets the cache remove the base's files again.
	Release func()
}

// Restore makes a frozen instance in the folder dir, which holds nothing but volumes: a clone of the base or,
// unless changes is nil, of what such a clone saved.
func (b *Base) Restore(
	ctx context.Context, dir string, changes *snapshot.Manifest, mounts ...runtime.Mount,
) (runtime.Instance, error) {
	spec := runtime.Spec{Dir: dir, Root: b.Root, Shape: b.Shape, CPUPercent: b.CPUPercent, Mounts: mounts}
	if fixed, ok := b.Runtime.(runtime.FixedMounts); ok && changes == nil && len(mounts) > 0 {
		return b.bootWithMounts(ctx, fixed, spec)
	}
	return b.Runtime.Start(ctx, spec, b.with(changes))
}

func (b *Base) with(changes *snapshot.Manifest) runtime.Saved {
	if changes == nil {
		return runtime.Saved{Base: b.Dir}
	}
	return runtime.Saved{Base: b.Dir, Changes: changes}
}

// Parts returns a writer that makes each part a file of a snapshot, whose manifest suits [Base.Restore].
func Parts(to *snapshot.Writer) runtime.PartWriter { return snapshotParts{to} }

type snapshotParts struct{ to *snapshot.Writer }

func (p snapshotParts) Part(name string, size int64, base io.ReaderAt) runtime.WriteFunc {
	return p.to.File(name, size, base).Write
}

// folderParts makes each part a sparse file in a folder. It takes only a booted instance's parts, which have no base.
type folderParts struct {
	dir   string
	files []*os.File
	err   error // of making a file, which nothing may come to write to
}

func (p *folderParts) Part(name string, size int64, _ io.ReaderAt) runtime.WriteFunc {
	file, err := createSparse(filepath.Join(p.dir, name), size)
	if err != nil {
		p.err = err
		return func(int64, []byte) error { return err }
	}
	p.files = append(p.files, file)
	return func(offset int64, data []byte) error { return sparse.Write(file, offset, data) }
}

func (p *folderParts) close() error {
	for _, file := range p.files {
		p.err = errors.Join(p.err, file.Chmod(readable), file.Close())
	}
	return p.err
}

func createSparse(path string, size int64) (*os.File, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := file.Truncate(size); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
