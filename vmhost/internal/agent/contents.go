//go:build linux

package agent

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func notAFile(path string) error {
	return protocol.ErrNotAFile.Errorf("%q is not a plain file; a folder travels as an archive", path)
}

func (r fileRequest) read() (guest.Reply, error) {
	h, err := resolveIn(r.exportable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer h.Close()
	info, err := h.Stat()
	if err != nil {
		return guest.Reply{}, err
	}
	if !info.Mode().IsRegular() {
		return guest.Reply{}, notAFile(h.real)
	}
	file, err := os.Open(h.alias())
	if err != nil {
		return guest.Reply{}, err
	}
	defer file.Close()
	reply := guest.Reply{Info: describe(h.real, info)}
	reply.Offset, reply.Length = r.Range.Within(info.Size())
	if r.Range != nil && reply.Length <= 0 {
		const outside = "the range is outside %q, which has %d bytes"
		return guest.Reply{}, protocol.ErrInvalidRange.Errorf(outside, h.real, info.Size())
	}
	return guest.Reply{}, r.send(reply, func(to io.Writer) error {
		_, err := io.Copy(to, io.NewSectionReader(file, reply.Offset, reply.Length))
		return err
	})
}

func (r fileRequest) pack() (guest.Reply, error) {
	dir, err := openFolder(r.exportable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer dir.Close()
	return guest.Reply{}, r.send(guest.Reply{}, func(to io.Writer) error { return archive.Pack(dir.Root, to) })
}

// send replies, and sends what produce writes. The reply that follows says whether that was all.
func (r fileRequest) send(first guest.Reply, produce func(io.Writer) error) error {
	if err := r.transfer.SendReply(first); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(r.transfer, 4*guest.BestData)
	err := produce(buffered)
	// The data is ended even after a failure, so that the host goes on to read the reason.
	flushErr := buffered.Flush()
	endErr := r.transfer.End()
	return cmp.Or(err, flushErr, endErr)
}

// write replaces the file that the path leads to, so a link to it stays a link.
func (r fileRequest) write() (guest.Reply, error) {
	path := r.Path
	if r.asFolder {
		return guest.Reply{}, notAFile(path + "/")
	}
	if h, err := resolve(path); err == nil {
		path = h.real
		_ = h.Close()
	} else if err := makeFolders(r.writable, filepath.Dir(path), filepath.Base(path)); err != nil {
		return guest.Reply{}, err
	}
	e, err := locate(r.writable, path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer e.Close()
	mode, owner, err := e.inherit()
	if err != nil {
		return guest.Reply{}, err
	}
	if r.Mode != nil {
		mode = fs.FileMode(*r.Mode).Perm()
	}
	if err := r.transfer.SendReply(guest.Reply{}); err != nil {
		return guest.Reply{}, err
	}
	err = archive.Replace(e.Root, e.name, func(temporary string) error {
		if err := archive.WriteNew(e.Root, temporary, r.transfer, mode); err != nil || owner == nil {
			return err
		}
		// Only root can give a file away. Anyone else who may write it becomes its owner.
		if err := e.Lchown(temporary, int(owner.Uid), int(owner.Gid)); !errors.Is(err, syscall.EPERM) {
			return err
		}
		return nil
	})
	if err != nil {
		return guest.Reply{}, err
	}
	return e.describe()
}

// inherit returns the mode and owner that a new version of the entry keeps. The owner is nil if there is no old one.
func (e entry) inherit() (fs.FileMode, *syscall.Stat_t, error) {
	info, err := e.Lstat(e.name)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.Mode()&fs.ModeSymlink != 0:
		return 0o644, nil, nil
	case err != nil:
		return 0, nil, err
	case !info.Mode().IsRegular():
		return 0, nil, notAFile(e.path())
	}
	// Renaming over a file asks nothing of the file. Its owner may replace it whatever its mode.
	owner := info.Sys().(*syscall.Stat_t)
	if self, _ := unix.SetfsuidRetUid(-1); self != int(owner.Uid) {
		err = unix.Faccessat2(unix.AT_FDCWD, e.path(), unix.W_OK, unix.AT_EACCESS)
	}
	return info.Mode().Perm(), owner, err
}

func (r fileRequest) unpack() (guest.Reply, error) {
	if err := makeFolders(r.writable, r.Path, ""); err != nil {
		return guest.Reply{}, err
	}
	dir, err := openFolder(r.writable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer dir.Close()
	if err := r.transfer.SendReply(guest.Reply{}); err != nil {
		return guest.Reply{}, err
	}
	if err := archive.Unpack(dir.Root, r.transfer, r.Limit); err != nil {
		return guest.Reply{}, err
	}
	_, err = io.Copy(io.Discard, r.transfer) // a tar may be padded
	return guest.Reply{}, err
}
