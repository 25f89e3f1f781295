package sshserver

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/pkg/sftp"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	umask = 0o022
	// maxExtents bounds the separate parts of one file that a client may write.
	maxExtents = 1 << 16
)

// upload is a file that is open for writing. The file routes take only a whole file, and SFTP writes anywhere,
// so it is put together on this computer, and sent as it is closed. If the client vanishes, nothing is.
type upload struct {
	// Fixed at construction.
	files     *files
	spool     *os.File
	release   func()
	appending bool

	mu      sync.Mutex
	path    string   // empty once it has been removed
	size    int64    // as the client sees it
	old     int64    // how much of the guest's file still counts, where nothing has been written over it
	written []extent // in order, and apart
	changed bool
	wanted  attributes
	failed  error // why it must not be sent
}

type extent struct{ start, end int64 }

// Filewrite implements [sftp.FileWriter].
func (f *files) Filewrite(r *sftp.Request) (io.WriterAt, error) { return f.OpenFile(r) }

// OpenFile implements [sftp.OpenFileWriter].
func (f *files) OpenFile(r *sftp.Request) (sftp.WriterAtReaderAt, error) {
	u, err := f.openUpload(r.Filepath, r.Pflags(), askedMode(r.Attrs)&^umask)
	if err != nil {
		return nil, f.status(err)
	}
	return u, nil
}

// askedMode finds the permissions in the attributes of an open, whose flags package sftp does not pass on.
// Clients send them alone, before two times, or after a size.
func askedMode(attrs []byte) fs.FileMode {
	switch len(attrs) {
	case 4:
		return fs.FileMode(binary.BigEndian.Uint32(attrs)).Perm()
	case 12:
		first, last := binary.BigEndian.Uint32(attrs), binary.BigEndian.Uint32(attrs[8:])
		if last <= 0o177777 && first < 0o100 {
			return fs.FileMode(last).Perm()
		}
		return fs.FileMode(first).Perm()
	}
	return 0o666
}

func (f *files) openUpload(name string, flags sftp.FileOpenFlags, mode fs.FileMode) (_ *upload, err error) {
	if f.uploadAt(name) != nil {
		return nil, fmt.Errorf("%q is already open for writing", name)
	}
	u := &upload{files: f, path: name, appending: flags.Append}
	u.release, err = f.takeHandle()
	if err != nil {
		return nil, err
	}
	u.spool, err = os.CreateTemp("", "berth-sftp-")
	if err != nil {
		u.release()
		return nil, err
	}
	_ = os.Remove(u.spool.Name()) // so that no ending leaves it behind; Windows refuses
	u.old, err = f.findOrCreate(name, flags, mode)
	if err != nil {
		u.discard()
		return nil, err
	}
	if flags.Trunc {
		u.changed = u.old > 0
		u.old = 0
	}
	u.size = u.old
	f.mu.Lock()
	defer f.mu.Unlock()
	f.uploads[name] = u
	return u, nil
}

// findOrCreate returns the size of the file. Making a new one at once has it refused before its data is sent.
func (f *files) findOrCreate(name string, flags sftp.FileOpenFlags, mode fs.FileMode) (int64, error) {
	info, err := f.stat(name)
	switch {
	case err == nil && flags.Excl:
		return 0, protocol.ErrFileExists.Errorf("%q exists", name)
	case err == nil && info.Type != protocol.TypeFile:
		return 0, protocol.ErrNotAFile.Errorf("%q is not a plain file", name)
	case err == nil:
		return info.Size, nil
	case errors.Is(err, protocol.ErrPathNotAllowed) && !flags.Excl:
		// It may be writable all the same, but only as a whole: reading what is left of it will be refused.
		return f.maxBytes, nil
	case !errors.Is(err, protocol.ErrFileNotFound) || !flags.Creat:
		return 0, err
	}
	if err := f.checkFolderOf(name); err != nil {
		return 0, err
	}
	return 0, f.transfer(name, func() error {
		_, err := f.Client.WriteFile(f.ctx, f.Session, name, strings.NewReader(""), f.as(), client.WithMode(mode))
		return err
	})
}

func (f *files) uploadAt(name string) *upload {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.uploads[name]
}

// moveUploads follows a file or a folder to its new name, which is empty if it was removed.
func (f *files) moveUploads(from, to string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if replaced := f.uploads[to]; replaced != nil && from != to {
		replaced.rename("")
		delete(f.uploads, to)
	}
	for name, u := range maps.Clone(f.uploads) {
		if !strings.HasPrefix(name+"/", from+"/") {
			continue
		}
		delete(f.uploads, name)
		if to == "" {
			u.rename("")
			continue
		}
		name = to + strings.TrimPrefix(name, from)
		u.rename(name)
		f.uploads[name] = u
	}
}

func (u *upload) rename(name string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.path = name
}

func (u *upload) length() int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.size
}

func (u *upload) WriteAt(data []byte, offset int64) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.failed == nil {
		u.failed = u.files.status(u.write(data, offset))
	}
	if u.failed != nil {
		return 0, u.failed
	}
	return len(data), nil
}

func (u *upload) write(data []byte, offset int64) error {
	switch {
	case offset < 0 || offset > u.files.maxBytes-int64(len(data)):
		return u.tooLarge()
	case u.appending && offset < u.old: // writes come out of order, so only their offsets can place them
		return fmt.Errorf("a write that appends to %q must say where the file ends", u.path)
	case len(u.written) == maxExtents:
		return fmt.Errorf("%q may be written in %d separate parts", u.path, maxExtents)
	case len(data) == 0:
		return nil
	}
	if _, err := u.spool.WriteAt(data, offset); err != nil {
		return fmt.Errorf("keep %q on this computer until it is whole: %w", u.path, err)
	}
	end := offset + int64(len(data))
	u.written = addExtent(u.written, extent{offset, end})
	u.size = max(u.size, end)
	u.changed = true
	return nil
}

func (u *upload) tooLarge() error {
	return protocol.ErrTooLarge.Errorf("the session's limits.file_mib allows %d bytes in one file", u.files.maxBytes)
}

// addExtent joins the new extent with those that it touches.
func addExtent(extents []extent, added extent) []extent {
	first, _ := slices.BinarySearchFunc(extents, added.start, func(e extent, start int64) int {
		return cmp.Compare(e.end, start)
	})
	last := first
	for ; last < len(extents) && extents[last].start <= added.end; last++ {
		added = extent{min(added.start, extents[last].start), max(added.end, extents[last].end)}
	}
	return slices.Replace(extents, first, last, added)
}

func (u *upload) ReadAt(into []byte, offset int64) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if err := u.complete(); err != nil {
		return 0, u.files.status(err)
	}
	return u.spool.ReadAt(into, offset)
}

// complete fetches what has not been written over, so that the spool is the whole file.
func (u *upload) complete() error {
	var at int64
	for _, next := range append(slices.Clone(u.written), extent{u.old, u.old}) {
		for end := min(next.start, u.old); at < end; at += blockBytes {
			data, err := u.files.fetch(u.path, at, min(end-at, blockBytes))
			if err != nil {
				return err
			}
			if _, err := u.spool.WriteAt(data, at); err != nil {
				return err
			}
		}
		at = next.end
	}
	u.old = 0
	return u.spool.Truncate(u.size)
}

// set changes the size now, and keeps the other attributes for the end.
func (u *upload) set(flags sftp.FileAttrFlags, values *sftp.FileStat) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.wanted.add(flags, values)
	if !flags.Size {
		return nil
	}
	if values.Size > uint64(u.files.maxBytes) {
		return u.tooLarge()
	}
	size := int64(values.Size)
	u.changed = u.changed || size != u.size
	u.size = size
	u.old = min(u.old, size)
	return u.spool.Truncate(size)
}

// TransferError says that the client has gone without closing the file.
func (u *upload) TransferError(err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.failed = err
}

func (u *upload) Close() error {
	defer u.discard()
	u.mu.Lock()
	failed := u.failed
	u.mu.Unlock()
	if failed != nil {
		return failed
	}
	return u.files.status(u.send())
}

func (u *upload) send() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	f := u.files
	if u.path == "" || !u.changed && u.wanted == (attributes{}) {
		return nil
	}
	if !u.changed {
		info, err := f.stat(u.path)
		if err != nil {
			return err
		}
		return f.apply(info, u.wanted)
	}
	if err := u.complete(); err != nil {
		return err
	}
	options := []client.FileOption{f.as()}
	if mode := u.wanted.mode; mode != nil {
		options = append(options, client.WithMode(fs.FileMode(*mode)))
	}
	var info *protocol.FileInfo
	err := f.transfer(u.path, func() (err error) {
		info, err = f.Client.WriteFile(f.ctx, f.Session, u.path, io.NewSectionReader(u.spool, 0, u.size), options...)
		return err
	})
	if err != nil {
		return err
	}
	return f.apply(info, u.wanted)
}

func (u *upload) discard() {
	_ = u.spool.Close()
	_ = os.Remove(u.spool.Name()) // it has gone already, except on Windows
	u.release()
	f := u.files
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.uploads, func(_ string, other *upload) bool { return other == u })
}
