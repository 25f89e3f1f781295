package image

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"github.com/klauspost/compress/zstd"
)

// TarFile is an image's file system, as a tar packed with zstd.
const TarFile = "files.tar.zst"

// WriteFS fills an empty folder with an image of some files, which has the built-in defaults and no kernel.
func (i Image) WriteFS(files fs.FS) error {
	if err := i.writeTar(func(out *tar.Writer) error { return out.AddFS(files) }); err != nil {
		return err
	}
	description, err := json.Marshal(Info{Format: formatVersion})
	if err != nil {
		return err
	}
	return os.WriteFile(i.path(InfoFile), description, 0o644)
}

// writeTar makes TarFile of what write writes.
func (i Image) writeTar(write func(*tar.Writer) error) error {
	file, err := os.Create(i.path(TarFile))
	if err != nil {
		return err
	}
	defer file.Close()
	packer, err := zstd.NewWriter(file, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	defer packer.Close()
	out := tar.NewWriter(packer)
	if err := write(out); err != nil {
		return err
	}
	return errors.Join(out.Close(), packer.Close(), file.Close())
}
