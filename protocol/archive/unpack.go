package archive

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/filetree"
)

// Limits on what an archive may cost besides the contents of its files.
const (
	maxNameBytes     = 32 << 20 // the names of all files and new folders together
	firstHeaderBytes = 4 << 20  // headers may take this much,
	headerBytesEach  = 16 << 10 // and this much more for each entry
)

// Unpack adds a tar, gzipped or not, to root. Each file appears whole or not at
// all, with its permissions but no setuid bit, and belongs to the caller unless it replaces another's. A folder that
// exists stays as it is. It stops at an entry that would lead outside root, or past limit bytes in all.
// If the tar says that it lacks files, the error is a [*protocol.SkippedError], and all else has been written.
func Unpack(root *os.Root, from io.Reader, limit int64) error {
	buffered := bufio.NewReader(from)
	from = buffered
	magic, err := buffered.Peek(2)
	if err != nil {
		return invalid(err)
	}
	if string(magic) == "\x1f\x8b" {
		from, err = gzip.NewReader(buffered)
		if err != nil {
			return invalid(err)
		}
	}
	bounded := &source{from: from, allowed: firstHeaderBytes}
	u := &unpacker{
		root: root, source: bounded, from: tar.NewReader(bounded), limit: limit,
		made: map[string]fs.FileMode{}, files: map[string]bool{},
	}
	if err := u.entries(); err != nil {
		_ = u.setFolderModes() // for what did arrive; the first failure is the one to tell
		return err
	}
	if err := u.setFolderModes(); err != nil {
		return err
	}
	return u.skipped.Err()
}

type unpacker struct {
	root         *os.Root
	source       *source
	from         *tar.Reader
	limit, total int64
	skipped      protocol.SkippedFiles

	made      map[string]fs.FileMode // new folders, which get their modes last
	files     map[string]bool        // written so far, which a hard link may name
	nameBytes int                    // of both
	checked   string                 // the latest folder known to be reached through no link
}

var errLongHeaders = protocol.ErrTooLarge.Errorf(
	"the archive's headers take over %d bytes for each entry", headerBytesEach)

// source bounds what tar reads, which is otherwise any number of extended
// headers, and fails where tar would take a cut between entries for the end.
type source struct {
	from    io.Reader
	allowed int64
}

func (s *source) Read(p []byte) (int, error) {
	if s.allowed <= 0 {
		return 0, errLongHeaders
	}
	n, err := s.from.Read(p)
	s.allowed -= int64(n)
	switch {
	case n > 0 && (err == io.EOF || errors.Is(err, gzip.ErrHeader)): // it comes again, if tar needs more
		err = nil
	case err == io.EOF:
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (u *unpacker) entries() error {
	for entries := 0; ; entries++ {
		u.source.allowed += headerBytesEach
		header, err := u.from.Next()
		switch {
		case err == io.EOF:
			return u.verifyChecksum()
		case err != nil:
			return invalid(err)
		case isSkippedList(header) && u.skipped.Err() == nil && entries <= protocol.MaxArchiveEntries:
			u.source.allowed += min(header.Size, protocol.MaxBodyBytes)
			if err := readSkipped(u.from, &u.skipped); err != nil {
				return err
			}
			continue
		case entries >= protocol.MaxArchiveEntries:
			return errTooManyEntries
		}
		if err := u.entry(header); err != nil {
			return err
		}
	}
}

// verifyChecksum reads on to gzip's trailer. Some programs pad what follows it.
func (u *unpacker) verifyChecksum() error {
	if zipped, ok := u.source.from.(*gzip.Reader); ok {
		_, err := io.Copy(io.Discard, io.LimitReader(zipped, firstHeaderBytes))
		if err != nil && !errors.Is(err, gzip.ErrHeader) {
			return invalid(err)
		}
	}
	return nil
}

func invalid(err error) error {
	if _, ours := errors.AsType[*protocol.Problem](err); ours {
		return err
	}
	return protocol.ErrInvalidArchive.Errorf("the archive is not a whole tar: %v", err)
}

// place returns name as a path in root, and makes the folders that lead to it.
func (u *unpacker) place(name string) (string, error) {
	local := filepath.Clean(filepath.FromSlash(name))
	if !filepath.IsLocal(local) {
		return "", protocol.ErrInvalidArchive.Errorf("the archive's entry %.200q leads outside the folder", name)
	}
	if err := filetree.CheckLength(local); err != nil {
		return "", err
	}
	return local, u.folder(filepath.Dir(local))
}

// folder makes name and its parents, unless they exist. Root would refuse a link
// that leads outside; this refuses any, which keeps entries where they claim to be.
func (u *unpacker) folder(name string) error {
	const separator = string(filepath.Separator)
	if name == "." || strings.HasPrefix(u.checked+separator, name+separator) {
		return nil
	}
	if err := u.folder(filepath.Dir(name)); err != nil {
		return err
	}
	switch info, err := u.root.Lstat(name); {
	case errors.Is(err, fs.ErrNotExist):
		if err := u.countName(name); err != nil {
			return err
		}
		if len(u.made) == protocol.MaxArchiveEntries {
			return errTooManyEntries
		}
		if err := u.root.Mkdir(name, 0o700); err != nil {
			return err
		}
		u.made[name] = 0o755
	case err != nil:
		return err
	case info.Mode()&fs.ModeSymlink != 0:
		return protocol.ErrInvalidArchive.Errorf("the archive goes through the symbolic link %.200q", name)
	case !info.IsDir():
		return protocol.ErrNotAFolder.Errorf("the archive needs a folder at %.200q, which is a file", name)
	}
	u.checked = name
	return nil
}

// countName bounds the memory that names take.
func (u *unpacker) countName(name string) error {
	u.nameBytes += len(name)
	if u.nameBytes > maxNameBytes {
		return protocol.ErrLimitExceeded.Errorf("the names in an archive may have %d bytes in all", maxNameBytes)
	}
	return nil
}

func (u *unpacker) entry(header *tar.Header) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name, err := u.place(header.Name)
	if err != nil {
		return err
	}
	mode := fs.FileMode(header.Mode).Perm()
	if header.Typeflag == tar.TypeDir {
		err := u.folder(name)
		if _, ours := u.made[name]; ours {
			u.made[name] = mode
		}
		return err
	}
	replaced, _ := u.root.Lstat(name) // nil if there is none
	if replaced != nil && replaced.IsDir() {
		return protocol.ErrNotAFile.Errorf("the archive's entry %.200q would replace a folder", header.Name)
	}
	switch header.Typeflag {
	case tar.TypeSymlink:
		delete(u.files, name)
		return Replace(u.root, name, func(temporary string) error {
			return u.root.Symlink(header.Linkname, temporary)
		})
	case tar.TypeLink:
		target := filepath.Clean(filepath.FromSlash(header.Linkname))
		// A link to a file that was there before would give it a name that its owner never chose.
		if !u.files[target] {
			return protocol.ErrInvalidArchive.Errorf(
				"the archive's entry %.200q links to %.200q, which is not a file of the archive",
				header.Name, header.Linkname)
		}
		return Replace(u.root, name, func(temporary string) error { return u.root.Link(target, temporary) })
	case tar.TypeReg, tar.TypeGNUSparse:
		if header.Size > u.limit-u.total {
			return protocol.ErrTooLarge.Errorf("the archive unpacks to more than %d bytes", u.limit)
		}
		if err := u.countName(name); err != nil {
			return err
		}
		u.total += header.Size
		u.files[name] = true
		u.source.allowed += header.Size
		return Replace(u.root, name, func(temporary string) error {
			if err := WriteNew(u.root, temporary, entryReader{u.from}, mode); err != nil {
				return err
			}
			if replaced != nil && replaced.Mode().IsRegular() {
				KeepOwner(u.root, temporary, replaced)
			}
			return u.root.Chtimes(temporary, header.ModTime, header.ModTime)
		})
	}
	const format = "the archive's entry %.200q is not a file, a folder or a link"
	return protocol.ErrInvalidArchive.Errorf(format, header.Name)
}

// entryReader tells the archive's failures from the disk's.
type entryReader struct{ io.Reader }

func (r entryReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = invalid(err)
	}
	return n, err
}

// setFolderModes takes children first, while their parents can still be entered.
func (u *unpacker) setFolderModes() error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(u.made))) {
		if err := u.root.Chmod(name, u.made[name]); err != nil {
			return err
		}
	}
	return nil
}

// TemporaryName returns a new name for something that is not finished.
func TemporaryName() string { return ".berth-" + rand.Text() }

// Replace has create make something under a temporary name, and then gives it
// the name in one step. On failure nothing is left, and what had the name stays.
func Replace(root *os.Root, name string, create func(temporary string) error) error {
	temporary := filepath.Join(filepath.Dir(name), TemporaryName())
	// Renaming a hard link onto its twin succeeds and leaves both.
	defer func() { _ = root.Remove(temporary) }()
	if err := create(temporary); err != nil {
		return err
	}
	return root.Rename(temporary, name)
}

// WriteNew makes a file that does not exist yet, with exactly that mode.
func WriteNew(root *os.Root, name string, content io.Reader, mode fs.FileMode) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	if err := file.Chmod(mode); err != nil {
		return err
	}
	return file.Close()
}
