//go:build linux

package main

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

// Link boots the base's image, at the base's size, with the named program in place of the agent. After the first
// byte that the program sends, it hands the caller the link's own socket, so that nothing stands in between.
func (f *Floor) Link(program string, _ *struct{}) error {
	init, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(f.folder, "boot-")
	if err != nil {
		return err
	}
	spec := runtime.Spec{Dir: dir, Root: f.base.Root, Shape: f.base.Shape}
	instance, err := microvm.New(f.driver, init).Boot(f.ctx, spec, nil)
	if err != nil {
		return err
	}
	f.keep(instance, dir)
	link, err := instance.Dial(f.ctx)
	if err != nil {
		return err
	}
	defer link.Close()
	if _, err := io.ReadFull(link, make([]byte, 1)); err != nil {
		return errors.Join(err, instance.Err())
	}
	socket, err := link.(*net.UnixConn).File()
	if err != nil {
		return err
	}
	defer socket.Close()
	return syscall.Sendmsg(handoverFD, []byte{0}, syscall.UnixRights(int(socket.Fd())), nil, 0)
}
