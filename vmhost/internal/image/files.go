package image

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// WriteFS fills an empty folder with an image of some files, which has the built-in defaults and an empty kernel.
func (i Image) WriteFS(files fs.FS) error {
	size, err := i.writeTar(func(out *tar.Writer) error { return out.AddFS(files) })
	if err != nil {
		return err
	}
	return i.describe(Info{Bytes: size}, Boot{})
}

// writeTar makes TarFile of what write writes, and returns its unpacked size.
func (i Image) writeTar(write func(*tar.Writer) error) (int64, error) {
	file, err := os.Create(i.path(TarFile))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	packer, err := zstd.NewWriter(file, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return 0, err
	}
	defer packer.Close()
	counted := &countingWriter{to: packer}
	out := tar.NewWriter(counted)
	if err := write(out); err != nil {
		return 0, err
	}
	for _, layer := range []io.Closer{out, packer, file} {
		if err := layer.Close(); err != nil {
			return 0, err
		}
	}
	return counted.bytes, nil
}

type countingWriter struct {
	to    io.Writer
	bytes int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.bytes += int64(len(p))
	return w.to.Write(p)
}

// ReadTar gives use the image's file system as a plain tar, whose reads fail once ctx has ended.
func (i Image) ReadTar(ctx context.Context, use func(io.Reader) error) error {
	file, err := os.Open(i.path(TarFile))
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	unpacked, err := zstd.NewReader(file)
	if err != nil {
		return err
	}
	defer unpacked.Close()
	return use(unpacked)
}

// MakeRoot writes a runtime's root of the image into dir, with the description, so that a boot needs nothing else.
func (i Image) MakeRoot(ctx context.Context, maker runtime.RootMaker, dir string) error {
	if err := os.Link(i.path(InfoFile), filepath.Join(dir, InfoFile)); err != nil {
		return err
	}
	return i.ReadTar(ctx, func(tar io.Reader) error {
		return maker.MakeRoot(ctx, runtime.Files{Tar: tar, Dir: i.Dir}, dir)
	})
}
