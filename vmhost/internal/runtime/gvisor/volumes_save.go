//go:build linux

package gvisor

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/pages"
)

// checkpointFlags asks for each writable volume as files of its own in a checkpoint, in a folder.
func (v *volumes) checkpointFlags(flag string) (flags []string) {
	for _, w := range v.writable {
		flags = append(flags, flag+"="+w.name+"/="+w.declared)
	}
	return flags
}

// SaveMounts implements [runtime.Instance].
func (i *Instance) SaveMounts(ctx context.Context) error {
	if len(i.volumes.writable) == 0 {
		return nil
	}
	c, err := i.newCheckpoint()
	if err != nil {
		return err
	}
	defer c.remove()
	verb := []string{"fscheckpoint", "--leave-running", "--image-path=" + c.dir}
	if err := i.run(ctx, append(verb, i.volumes.checkpointFlags("--path")...)...); err != nil {
		return err
	}
	return i.volumes.writeImages(ctx, c, i.shape)
}

// writeImages replaces each writable volume's ext4 with what a checkpoint has of it.
func (v *volumes) writeImages(ctx context.Context, c checkpoint, shape runtime.Shape) error {
	for _, w := range v.writable {
		if err := v.writeImage(ctx, w, filepath.Join(c.dir, w.name), shape); err != nil {
			return fmt.Errorf("write the volume at %s: %w", w.Target, err)
		}
	}
	return nil
}

func (v *volumes) writeImage(ctx context.Context, w *writableVolume, saved string, shape runtime.Shape) error {
	info, err := os.Stat(w.Path)
	if err != nil {
		return err
	}
	// The sandbox chose the sizes. What describes the files is within its memory.
	if err := checkSize(saved, info.Size()+int64(8*shape.MemoryMiB)<<20); err != nil {
		return err
	}
	next := filepath.Join(v.dir, w.name+".next")
	_ = os.Remove(next) // which a vmhost that was killed may have left
	defer os.Remove(next)
	err = v.runtime.convert(ctx, v.dir, devices.ToExt4, next, w.Path,
		filepath.Join(saved, "multitar.img"), filepath.Join(saved, "pages_meta.img"), filepath.Join(saved, "pages.img"))
	if err != nil {
		return err
	}
	if err := checkSize(next, protocol.MaxVolumeMiB<<20); err != nil {
		return err
	}
	return os.Rename(next, w.Path)
}

// checkSize bounds a file, or the files in a folder.
func checkSize(path string, most int64) error {
	return filepath.Walk(path, func(_ string, info os.FileInfo, err error) error {
		if err != nil {
			return err
		}
		most -= info.Size()
		if most < 0 {
			const why = "the sandbox wrote far more than it can hold: %s has %d bytes"
			return conversionError(fmt.Sprintf(why, info.Name(), info.Size()))
		}
		return nil
	})
}

// dictionary is the volume's ext4, which is stored with the instance and has nearly all of the checkpoint's pages.
// The rest of the checkpoint must not refer to it, since a rescue reads that with no volumes at hand.
func (w *writableVolume) dictionary() pages.Dictionary { return pages.Dictionary{"volume": w.Path} }

// save completes the volumes' files, and writes their folders in the checkpoint as parts.
func (v *volumes) save(ctx context.Context, c checkpoint, shape runtime.Shape, to runtime.PartWriter) error {
	if err := v.writeImages(ctx, c, shape); err != nil {
		return err
	}
	for _, w := range v.writable {
		saved := filepath.Join(c.dir, w.name)
		if err := w.slots.Save(ctx, saved, w.dictionary(), prefixedWriter{to, w.name + "-"}); err != nil {
			return err
		}
	}
	return nil
}

// restore puts the volumes' folders back into a checkpoint.
func (v *volumes) restore(ctx context.Context, from runtime.PartReader, c checkpoint) error {
	for _, w := range v.writable {
		saved := filepath.Join(c.dir, w.name)
		if err := os.Mkdir(saved, 0o700); err != nil {
			return err
		}
		if err := w.slots.Restore(ctx, prefixedReader{from, w.name + "-"}, w.dictionary(), saved); err != nil {
			return fmt.Errorf("restore the volume at %s: %w", w.Target, err)
		}
	}
	return nil
}

type prefixedWriter struct {
	to     runtime.PartWriter
	prefix string
}

func (w prefixedWriter) Part(name string, size int64, base io.ReaderAt) runtime.WriteFunc {
	return w.to.Part(w.prefix+name, size, base)
}

type prefixedReader struct {
	from   runtime.PartReader
	prefix string
}

func (r prefixedReader) Sizes() map[string]int64 {
	sizes := map[string]int64{}
	for name, size := range r.from.Sizes() {
		if short, found := strings.CutPrefix(name, r.prefix); found {
			sizes[short] = size
		}
	}
	return sizes
}

func (r prefixedReader) Extract(ctx context.Context, targets map[string]io.WriterAt) error {
	prefixed := map[string]io.WriterAt{}
	for name, target := range targets {
		prefixed[r.prefix+name] = target
	}
	return r.from.Extract(ctx, prefixed)
}
