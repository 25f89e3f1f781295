// Package image builds a template's files, as a tar that belongs to no runtime, and the kernel that goes with them.
// It also writes the disks and the initramfs that a microVM boots from. It needs no root.
package image

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// The names of an image's files.
const (
	TarFile     = "files.tar.zst" // the file system, as a tar packed with zstd
	KernelFile  = "kernel"        // uncompressed ELF
	ModulesFile = "modules.cpio"  // the initramfs, less the agent
	InfoFile    = "image.json"    // an Info
	// LoadableFile is a tar of the kernel's folder in /lib/modules, for the templates that are to boot that kernel.
	// It is empty for a kernel with no modules, and missing from what earlier releases stored.
	LoadableFile = "loadable.tar"
	// RootFile is a read-only ext4 without a journal. A microVM's root has it in place of TarFile, and so has a
	// template that was stored with no tar.
	RootFile = "root.ext4"
)

// Files names every file of an image.
var Files = []string{TarFile, KernelFile, ModulesFile, LoadableFile, InfoFile}

// formatVersion is the only Info.Format that this package reads and writes.
const formatVersion = 1

// Image is a folder that holds Files. They never change once it is built.
type Image struct{ Dir string }

// Info says what an image was built from.
type Info struct {
	Format   int               `json:"format"`
	Kernel   string            `json:"kernel"`   // the release, as uname -r prints it
	Suite    string            `json:"suite"`    // Debian's code name
	Packages map[string]string `json:"packages"` // versions by name
	// Downloads are the packages that are not Debian's.
	Downloads []protocol.InstalledPackage `json:"downloads,omitempty"`

	// Only an image that was made from a [Tree] has these, and it has no Suite, Packages or Downloads.
	Defaults  guest.Defaults        `json:"defaults,omitzero"`
	Start     protocol.StartCommand `json:"start,omitzero"`
	OwnKernel bool                  `json:"own_kernel,omitempty"`
	// Isolation is what its recipe, or that of a template which it was built from, asks of every session.
	Isolation protocol.Isolation `json:"isolation,omitempty"`
}

// NeedsMicroVM reports whether the image may run nowhere else.
func (i Info) NeedsMicroVM() bool { return i.OwnKernel || i.Isolation == protocol.IsolationMicroVM }

// BuiltIn reports whether the image is the default template's.
func (i Info) BuiltIn() bool { return i.Defaults.User == "" }

// InForce returns the defaults that the image's guests have.
func (i Info) InForce() guest.Defaults {
	if i.BuiltIn() {
		return guest.BuiltIn()
	}
	return i.Defaults
}

// Root returns the path of the root disk.
func (i Image) Root() string { return i.path(RootFile) }

// Kernel returns the path of the kernel.
func (i Image) Kernel() string { return i.path(KernelFile) }

// Info reads the image's description, and refuses a format it does not know.
func (i Image) Info() (Info, error) {
	path := i.path(InfoFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return Info{}, err
	}
	var info Info
	if err := json.Unmarshal(data, &info); err != nil {
		return Info{}, fmt.Errorf("read %s: %w", path, err)
	}
	if info.Format != formatVersion {
		const unknown = "read %s: format is %d, and this version of Berth reads %d"
		return Info{}, fmt.Errorf(unknown, path, info.Format, formatVersion)
	}
	return info, nil
}

// describe writes the image's description and its kernel.
func (i Image) describe(info Info, boot Boot) error {
	info.Format = formatVersion
	info.Kernel, info.OwnKernel = boot.Release, boot.Own
	description, err := json.Marshal(info)
	if err != nil {
		return err
	}
	files := map[string][]byte{
		KernelFile: boot.kernel, ModulesFile: boot.modules, LoadableFile: boot.loadable, InfoFile: description,
	}
	for name, data := range files {
		if err := os.WriteFile(i.path(name), data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (i Image) path(name string) string { return filepath.Join(i.Dir, name) }

// check reports the first of the needed files that is missing or empty.
func (i Image) check(needed []string) error {
	for _, name := range needed {
		stat, err := os.Stat(i.path(name))
		if err != nil {
			return err
		}
		if stat.Size() == 0 {
			return fmt.Errorf("%s is empty", i.path(name))
		}
	}
	_, err := i.Info()
	return err
}

// WriteFS fills an empty folder with an image of some files, which has the built-in defaults and an empty kernel.
func (i Image) WriteFS(files fs.FS) error {
	if err := i.writeTar(func(out *tar.Writer) error { return out.AddFS(files) }); err != nil {
		return err
	}
	return i.describe(Info{}, Boot{})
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
	for _, layer := range []io.Closer{out, packer, file} {
		if err := layer.Close(); err != nil {
			return err
		}
	}
	return nil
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
	if _, err := os.Stat(i.path(TarFile)); errors.Is(err, fs.ErrNotExist) {
		return maker.MakeRoot(ctx, runtime.Files{Dir: i.Dir}, dir) // it has RootFile instead
	}
	return i.ReadTar(ctx, func(tar io.Reader) error {
		return maker.MakeRoot(ctx, runtime.Files{Tar: tar, Dir: i.Dir}, dir)
	})
}
