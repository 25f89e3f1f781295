//go:build linux

package floor

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/machine"
)

// BareLink boots the base's image, at the base's size, with the program init in place of the
// agent. It keeps the machine while use has the link, from after the first byte that init sends.
func (b *Base) BareLink(ctx context.Context, init []byte, use func(net.Conn)) error {
	dir, err := os.MkdirTemp(b.machines, "bare-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	img, shape, disk := b.base.Image, b.base.Shape, filepath.Join(dir, "disk")
	kernel := machine.Kernel{Path: img.Kernel(), Initramfs: filepath.Join(dir, "initramfs")}
	var archive bytes.Buffer
	err = errors.Join(img.WriteInitramfs(&archive, init), os.WriteFile(kernel.Initramfs, archive.Bytes(), 0o644), image.MakeDisk(ctx, disk, shape.DiskMiB))
	if err != nil {
		return err
	}
	drives := []machine.Drive{{Path: img.Root(), ReadOnly: true}, {Path: disk}}
	vm, err := b.base.Driver.Boot(ctx, machine.Spec{Dir: dir, VCPUs: shape.VCPUs, MemoryMiB: shape.MemoryMiB, Drives: drives}, kernel)
	if err != nil {
		return err
	}
	defer vm.Close()
	link, err := vm.Dial(ctx)
	if err != nil {
		return err
	}
	defer link.Close()
	defer context.AfterFunc(ctx, func() { _ = link.Close() })()
	if _, err := io.ReadFull(link, make([]byte, 1)); err != nil {
		return errors.Join(err, vm.Err())
	}
	use(link)
	return nil
}
