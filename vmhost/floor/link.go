//go:build linux

package floor

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/berth-sh/berth/vmhost/internal/machine"
)

// BareLink boots the base's image, at the base's size, with the program init in place of the
// agent. It keeps the machine while use has the link, from after the first byte that init sends.
func (b *Base) BareLink(ctx context.Context, init []byte, use func(net.Conn)) error {
	return b.base.BootedWith(ctx, b.machines, init, func(vm machine.Machine) error {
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
	})
}
