package sshserver

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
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
// But old content goes as soon as the client is done with it, or a resumed upload would take that for its start.
type upload struct {
	// Fixed at construction.
	*handle
	spool     *os.File
	appending bool

	mu       sync.Mutex
	version  *protocol.FileInfo // of the guest's file; nil if the policy hides that
	size     int64              // as the client sees it, but for appended
	old      int64              // how much of the guest's file still counts, where nothing has been written over it
	written  []extent           // in order, and apart
	appended []extent           // likewise, by the client's offsets; they wait in the spool that far past size
	changed  bool
	sized    bool // the client has said where the file ends
	merged   bool // the spool has bytes of the guest's file
	wanted   attributes
	failed   error // why it must not be sent
}

type extent struct{ start, end int64 }

// Filewrite implements [sftp.FileWriter].
func (f *files) Filewrite(r *sftp.Request) (io.WriterAt, error) { return f.OpenFile(r) }

// OpenFile implements [sftp.OpenFileWriter].
func (f *files) OpenFile(r *sftp.Request) (sftp.WriterAtReaderAt, error) {
	u, err := f.openUpload(r, r.Pflags(), askedMode(r.Attrs)&^umask)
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

func (f *files) openUpload(r *sftp.Request, flags sftp.FileOpenFlags, mode fs.FileMode) (_ *upload, err error) {
	name, other := f.resolve(r.Filepath)
	if other != nil {
		return nil, fmt.Errorf("%q is already open for writing", name)
	}
	u := &upload{appending: flags.Append}
	u.handle, err = f.openHandle(r)
	if err != nil {
		return nil, err
	}
	u.spool, err = os.CreateTemp("", "berth-sftp-")
	if err != nil {
		_ = u.handle.Close()
		return nil, err
	}
	_ = os.Remove(u.spool.Name()) // so that no ending leaves it behind; Windows refuses
	u.version, err = f.findOrCreate(name, flags, mode)
	// A hidden file may be writable all the same, but only as a whole: reading what is left of it will be refused.
	u.old = f.maxBytes.Load()
	if u.version != nil {
		u.old = u.version.Size
	}
	u.size = u.old
	if err == nil && flags.Trunc {
		err = u.truncate(0)
	}
	if err != nil {
		u.discard()
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	u.upload = u
	return u, nil
}

// findOrCreate returns nil for a file that the policy hides.
// Making a new one at once has it refused before its data is sent.
func (f *files) findOrCreate(name string, flags sftp.FileOpenFlags, mode fs.FileMode) (*protocol.FileInfo, error) {
	info, err := f.stat(name)
	switch {
	case err == nil && flags.Excl:
		return nil, protocol.ErrFileExists.Errorf("%q exists", name)
	case err == nil && info.Type != protocol.TypeFile:
		return nil, protocol.ErrNotAFile.Errorf("%q is not a plain file", name)
	case err == nil:
		return info, nil
	case errors.Is(err, protocol.ErrPathNotAllowed) && !flags.Excl:
		return nil, nil
	case !errors.Is(err, protocol.ErrFileNotFound) || !flags.Creat:
		return nil, err
	}
	if err := f.checkFolderOf(name); err != nil {
		return nil, err
	}
	err = f.transfer(name, func() (err error) {
		info, err = f.Client.WriteFile(f.ctx, f.Session, name, strings.NewReader(""), f.as(), client.WithMode(mode))
		return err
	})
	return info, err
}

func (u *upload) length() int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.size + total(u.appended)
}

func total(extents []extent) (bytes int64) {
	for _, e := range extents {
		bytes += e.end - e.start
	}
	return bytes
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
	if err := u.files.checkSize(max(uint64(offset), uint64(offset)+uint64(len(data)))); err != nil {
		return err
	}
	added := extent{offset, offset + int64(len(data))}
	switch {
	case len(u.written)+len(u.appended) >= maxExtents:
		return fmt.Errorf("%q may be written in %d separate parts", u.path(), maxExtents)
	case len(data) == 0:
		return nil
	case u.appending:
		if err := u.noteAppended(added); err != nil {
			return err
		}
		offset += u.size
	default:
		u.written = addExtent(u.written, added)
		u.size = max(u.size, added.end)
	}
	u.changed = true
	if _, err := u.spool.WriteAt(data, offset); err != nil {
		return fmt.Errorf("keep %q on this computer until it is whole: %w", u.path(), err)
	}
	return u.emptyIfOverwritten()
}

// emptyIfOverwritten is for a client that truncates last, as scp does.
func (u *upload) emptyIfOverwritten() error {
	overwritten := u.old > 0 && len(u.written) > 0 && u.written[0].start == 0 && u.written[0].end > u.old
	if !overwritten || u.path() == "" {
		return nil
	}
	u.old = 0
	if err := u.checkVersion(); err != nil {
		return err
	}
	return u.store(0)
}

// noteAppended takes offsets only for the order of writes, which get here in any.
// Some clients count them from zero, and some from the end of the file.
func (u *upload) noteAppended(added extent) error {
	bytes := total(u.appended) + added.end - added.start
	u.appended = addExtent(u.appended, added)
	if total(u.appended) != bytes {
		return fmt.Errorf("writes that append to %q must have rising offsets", u.path())
	}
	return u.files.checkSize(uint64(u.size + bytes))
}

// placeAppended moves what has been appended to the end of the file.
func (u *upload) placeAppended() error {
	from := u.size
	for _, e := range u.appended {
		part := io.NewSectionReader(u.spool, from+e.start, e.end-e.start)
		n, err := io.Copy(io.NewOffsetWriter(u.spool, u.size), part)
		if err != nil {
			u.failed = err
			return err
		}
		u.size += n
	}
	u.appended = nil
	return u.spool.Truncate(u.size)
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
	var fetched bool
	for _, next := range append(slices.Clone(u.written), extent{u.old, u.old}) {
		for end := min(next.start, u.old); at < end; at += blockBytes {
			length := min(end-at, blockBytes)
			data, err := u.files.fetch(u.path(), at, length)
			if err != nil {
				return err
			}
			if int64(len(data)) < length {
				return errChanged(u.path())
			}
			if _, err := u.spool.WriteAt(data, at); err != nil {
				return err
			}
			fetched = true
		}
		at = next.end
	}
	if fetched {
		if err := u.checkVersion(); err != nil {
			return err
		}
		u.merged = true
	}
	u.old = 0
	return u.placeAppended()
}

// checkVersion fails if someone else has written the guest's file.
func (u *upload) checkVersion() error {
	now, err := u.files.stat(u.path())
	switch {
	case errors.Is(err, protocol.ErrPathNotAllowed) && u.version != nil:
		return nil // it is hidden, and this upload has replaced it
	case err != nil:
		return err
	case u.version == nil || !sameVersion(now, u.version):
		return errChanged(u.path())
	}
	u.version = now
	return nil
}

// set changes the size now, and keeps the other attributes for the end.
func (u *upload) set(flags sftp.FileAttrFlags, values *sftp.FileStat) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.wanted.add(flags, values)
	if !flags.Size {
		return nil
	}
	if err := u.files.checkSize(values.Size); err != nil {
		return err
	}
	return u.truncate(int64(values.Size))
}

func (u *upload) truncate(size int64) error {
	if err := u.placeAppended(); err != nil {
		return err
	}
	first := !u.changed && u.failed == nil && size < u.size
	u.changed = u.changed || size != u.size
	u.sized = true
	u.size = size
	u.old = min(u.old, size)
	if err := u.spool.Truncate(size); err != nil {
		return err
	}
	if first && u.path() != "" {
		return u.send()
	}
	return nil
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
	return u.files.status(u.finish())
}

// finish gives the guest's file the content and the attributes that the client wants.
func (u *upload) finish() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.path() == "" || !u.changed && u.wanted == (attributes{}) {
		return nil
	}
	var err error
	switch mode := u.wanted.mode; {
	case !u.changed:
		err = u.checkVersion()
	case mode == nil:
		err = u.send()
	default:
		err = u.send(client.WithMode(fs.FileMode(*mode).Perm()))
	}
	if err != nil {
		return err
	}
	return u.files.apply(u.version, u.wanted)
}

// send replaces the guest's file. Only a client that gives all of it may undo what was written there meanwhile.
func (u *upload) send(options ...client.FileOption) error {
	if err := u.complete(); err != nil {
		return err
	}
	whole := u.sized && !u.merged && !u.appending
	if !whole {
		if err := u.checkVersion(); err != nil {
			return err
		}
	}
	if err := u.store(u.size, options...); err != nil {
		return err
	}
	u.changed = false
	return nil
}

// store makes the start of the spool the guest's file.
func (u *upload) store(length int64, options ...client.FileOption) error {
	f := u.files
	options = append(options, f.as())
	return f.transfer(u.path(), func() error {
		info, err := f.Client.WriteFile(f.ctx, f.Session, u.path(), io.NewSectionReader(u.spool, 0, length), options...)
		if err == nil {
			u.version = info
		}
		return err
	})
}

func (u *upload) discard() {
	_ = u.spool.Close()
	_ = os.Remove(u.spool.Name()) // it has gone already, except on Windows
	_ = u.handle.Close()
}
