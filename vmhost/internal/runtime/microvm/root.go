//go:build linux

package microvm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// Roots is the [runtime.RootMaker] of every microVM, whatever its driver. A root is a read-only ext4, a kernel and
// its modules.
type Roots struct{}

// RootFormat implements [runtime.RootMaker].
func (Roots) RootFormat() string { return image.Ext4Format }

// MakeRoot implements [runtime.RootMaker].
func (Roots) MakeRoot(_ context.Context, from runtime.Files, dir string) error {
	for _, name := range []string{image.KernelFile, image.ModulesFile} {
		if err := os.Link(filepath.Join(from.Dir, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return image.WriteExt4(image.Image{Dir: dir}.Root(), from.Tar)
}

// PrepareKernel returns the kernel of a root, with an initramfs that it writes in dir and whose first program is agent.
func PrepareKernel(root, dir string, agent []byte) (Kernel, error) {
	files := image.Image{Dir: root}
	initramfs, err := files.Initramfs(agent)
	if err != nil {
		return Kernel{}, fmt.Errorf("write initramfs: %w", err)
	}
	kernel := Kernel{Path: files.Kernel(), Initramfs: filepath.Join(dir, "initramfs")}
	return kernel, writeReadable(kernel.Initramfs, initramfs)
}
