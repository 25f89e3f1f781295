//go:build linux

package agent

import (
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/protocol/filetree"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// write replaces the file that the path leads to, so a link to it stays a link.
func (r fileRequest) write() (guest.Reply, error) {
	e, err := r.locateTarget()
	if err != nil {
		return guest.Reply{}, err
	}
	defer e.Close()
	if _, err := e.replaceable(); err != nil {
		return guest.Reply{}, err
	}
	if err := r.checkCondition(e); err != nil { // before the data is sent in vain
		return guest.Reply{}, err
	}
	if err := r.transfer.SendReply(guest.Reply{}); err != nil {
		return guest.Reply{}, err
	}
	d, err := e.draft(r.transfer)
	defer d.discard()
	if err != nil {
		return guest.Reply{}, err
	}
	defer r.locks.lock(e)()
	if err := r.checkCondition(e); err != nil {
		return guest.Reply{}, err
	}
	return r.commit(d)
}

// locateTarget returns where a write goes, and makes the folders that lead there.
func (r fileRequest) locateTarget() (entry, error) {
	if r.asFolder {
		return entry{}, notAFile(r.Path + "/")
	}
	h, err := resolve(r.Path)
	if err == nil {
		defer h.Close()
		return locate(r.writable, h.real)
	}
	if r.IfVersion == "" {
		if _, err := makeFolders(r.writable, filepath.Dir(r.Path), filepath.Base(r.Path)); err != nil {
			return entry{}, err
		}
	}
	e, err := locate(r.writable, r.Path)
	if r.IfVersion != "" && errors.Is(err, fs.ErrNotExist) {
		err = fileGone(r.Path)
	}
	return e, err
}

func fileGone(path string) error { return protocol.ErrFileChanged.Errorf("%q no longer exists", path) }

// checkCondition refuses a file that is not as the request expects it.
func (r fileRequest) checkCondition(e entry) error {
	if r.IfVersion == "" && !r.IfAbsent {
		return nil
	}
	info, err := e.Lstat(e.name)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case r.IfAbsent && err == nil:
		return protocol.ErrFileChanged.Errorf("%q exists", e.path())
	case r.IfAbsent:
		return nil
	case err != nil || !info.Mode().IsRegular():
		return fileGone(e.path())
	}
	version, err := r.versionOf(e)
	if err != nil {
		return err
	}
	// A large file takes a while to read, and a program takes no lock.
	if version != r.IfVersion || e.changedSince(info) {
		return protocol.ErrFileChanged.Errorf("%q has changed since that version; read it again", e.path())
	}
	return nil
}

func (e entry) changedSince(before fs.FileInfo) bool {
	now, err := e.Lstat(e.name)
	return err != nil || !os.SameFile(before, now) ||
		before.Size() != now.Size() || !before.ModTime().Equal(now.ModTime())
}

func hasOtherNames(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink > 1 }

// fileLocks make looking at a file and replacing it one step, among file requests. None is held while data arrives.
type fileLocks [64]sync.Mutex

func (locks *fileLocks) lock(e entry) (unlock func()) {
	key := e.path()
	if info, err := e.Lstat(e.name); err == nil && hasOtherNames(info) {
		key = "" // by whichever name it is reached
	}
	mu := &locks[crc32.ChecksumIEEE([]byte(key))%uint32(len(locks))]
	mu.Lock()
	return mu.Unlock
}

// replaceable returns the file that a new version of the entry takes the place of, or nil if there is none.
func (e entry) replaceable() (fs.FileInfo, error) {
	info, err := e.Lstat(e.name)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.Mode()&fs.ModeSymlink != 0:
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, notAFile(e.path())
	}
	// Renaming over a file asks nothing of the file. Its owner may replace it whatever its mode.
	if fileUser() != int(info.Sys().(*syscall.Stat_t).Uid) {
		err = unix.Faccessat2(unix.AT_FDCWD, e.path(), unix.W_OK, unix.AT_EACCESS)
	}
	return info, err
}

// draft is the next version of a file, under a temporary name beside it.
type draft struct {
	target entry
	name   string
}

// draft returns one that the caller discards, even after a failure.
func (e entry) draft(content io.Reader) (draft, error) {
	d := draft{e, archive.TemporaryName()}
	return d, archive.WriteNew(e.Root, d.name, content, 0o600)
}

func (d draft) discard() { _ = d.target.Remove(d.name) }

// commit needs the file's lock. It renames the draft, which no reader or crash can see half done. Only where that
// would change the file's owner, or part it from its other names, is the draft copied into the file.
func (r fileRequest) commit(d draft) (guest.Reply, error) {
	e := d.target
	old, err := e.replaceable()
	if err != nil {
		return guest.Reply{}, err
	}
	mode := fs.FileMode(0o644)
	inPlace := false
	if old != nil {
		d.copyAttributes()
	}
	if err := d.changeAttributes(r.Attributes); err != nil {
		return guest.Reply{}, err
	}
	if old != nil {
		mode = old.Mode()
		if fileUser() != 0 { // as the kernel has it
			mode &^= fs.ModeSetuid | fs.ModeSetgid
		}
		inPlace = !archive.KeepOwner(e.Root, d.name, old)
		if hasOtherNames(old) {
			inPlace = r.writable.paths == nil // or they may lie outside it
		}
	}
	if r.Mode != nil && protocol.ModeFromBits(*r.Mode) != mode {
		mode, inPlace = protocol.ModeFromBits(*r.Mode), false
	}
	if inPlace {
		// One that is running, or that its owner has made read-only, can still be renamed over.
		if file, err := e.OpenFile(e.name, os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
			defer file.Close()
			if err := d.copyInto(file); err != nil {
				return guest.Reply{}, err
			}
			if err := changeAttributes(file, r.Attributes); err != nil {
				return guest.Reply{}, err
			}
			return e.describe()
		}
	}
	if err := e.Chmod(d.name, mode); err != nil {
		return guest.Reply{}, err
	}
	if err := e.Rename(d.name, e.name); err != nil {
		return guest.Reply{}, err
	}
	return e.describe()
}

// copyInto takes the room first, so that a full disk leaves the file as it was.
func (d draft) copyInto(file *os.File) error {
	content, err := filetree.Open(d.target.Root, d.name)
	if err != nil {
		return err
	}
	defer content.Close()
	before, err := file.Stat()
	if err != nil {
		return err
	}
	if err := takeRoom(file, before.Size(), content); err != nil {
		_ = file.Truncate(before.Size()) // giving room back takes none
		return err
	}
	if _, err := io.CopyN(file, content, min(before.Size(), content.Size())); err != nil {
		return err
	}
	return file.Truncate(content.Size())
}

// takeRoom changes none of the size bytes that a file has. It fills their holes, and adds the content that follows
// them. Only writing is sure to take room: some file systems cannot reserve it, and gVisor refuses KEEP_SIZE.
func takeRoom(file *os.File, size int64, content *filetree.Content) error {
	err := unix.Fallocate(int(file.Fd()), 0, 0, min(size, content.Size()))
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return err
	}
	_, err = io.Copy(io.NewOffsetWriter(file, size), io.NewSectionReader(content, size, max(0, content.Size()-size)))
	return err
}

// copyAttributes gives the draft the file's access list and its user's extended attributes, where it can.
func (d draft) copyAttributes() {
	from, to := d.target.path(), filepath.Join(d.target.real, d.name)
	if size, err := unix.Llistxattr(from, nil); err != nil || size == 0 {
		return
	}
	buffer := make([]byte, 64<<10) // the most that the kernel gives
	size, err := unix.Llistxattr(from, buffer)
	if err != nil {
		return
	}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if name != "system.posix_acl_access" && !strings.HasPrefix(name, "user.") {
			continue
		}
		if size, err := unix.Lgetxattr(from, name, buffer); err == nil {
			_ = unix.Lsetxattr(to, name, buffer[:size], 0)
		}
	}
}
