//go:build linux

package floor

import (
	"context"
	"errors"
	"io"
	"net"
	"os"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

// BareLink boots the base's image, at the base's size, with the program init in place of the
// agent. It keeps the machine while use has the link, from after the first byte that init sends.
func (b *Base) BareLink(ctx context.Context, init []byte, use func(net.Conn)) error {
	dir, err := os.MkdirTemp(b.machines, "boot-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	vm, err := microvm.New(b.driver, init).Boot(ctx, runtime.Spec{Dir: dir, Root: b.base.Root, Shape: b.base.Shape}, nil)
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
