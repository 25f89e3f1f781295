//go:build linux

package agent

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// makeDurable puts what a request has changed on the disk, so that it outlasts the guest's kernel.
func makeDurable(r guest.File, reply guest.Reply) error {
	switch r.Op {
	case guest.OpWrite, guest.OpEdit:
		if err := syncPath(reply.Info.Path, unix.Fsync); err != nil {
			return err
		}
		return syncPath(filepath.Dir(reply.Info.Path), unix.Fsync)
	case guest.OpMkdir, guest.OpMove:
		return syncPath(filepath.Dir(reply.Info.Path), unix.Fsync)
	case guest.OpRemove:
		return syncPath(filepath.Dir(r.Path), unix.Fsync)
	case guest.OpUnpack:
		return syncPath(r.Path, unix.Syncfs)
	}
	return nil
}

// syncPath passes over what a process has since moved or replaced, and what no disk holds.
func syncPath(path string, sync func(fd int) error) error {
	h, err := resolve(path)
	if err != nil {
		return nil //nolint:nilerr // whoever took it away answers for it
	}
	defer h.Close()
	if info, err := h.Stat(); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return err
	}
	fd, err := unix.Open(h.alias(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil //nolint:nilerr // as on a file system that root may not read
	}
	defer unix.Close(fd)
	if err := sync(fd); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EROFS) {
		return os.NewSyscallError("sync", err)
	}
	return nil
}
