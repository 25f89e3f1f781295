package archive

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// Unpack adds a tar, gzipped or not, to root. Each file appears whole or not at
// all, with its permissions but no setuid bit, and belongs to the caller. It
// stops at an entry that would lead outside root, or past limit bytes in all.
func Unpack(root *os.Root, from io.Reader, limit int64) error {
	buffered := bufio.NewReader(from)
	from = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		var err error
		if from, err = gzip.NewReader(buffered); err != nil {
			return invalid(err)
		}
	}
	u := &unpacker{root: root, from: tar.NewReader(from), limit: limit, files: map[string]bool{}}
	for entries := 0; ; entries++ {
		header, err := u.from.Next()
		switch {
		case err == io.EOF:
			return u.closeFolders()
		case err != nil:
			return invalid(err)
		case entries == protocol.MaxArchiveEntries:
			return errTooManyEntries
		}
		if err := u.entry(header); err != nil {
			return err
		}
	}
}

type unpacker struct {
	root         *os.Root
	from         *tar.Reader
	limit, total int64
	files        map[string]bool // that were written
	folders      []folder        // that were made, and get their modes last
}

type folder struct {
	name string
	mode fs.FileMode
}

func invalid(err error) error {
	if _, ours := errors.AsType[*protocol.Problem](err); ours {
		return err
	}
	return protocol.ErrInvalidArchive.Errorf("the archive is not a whole tar: %v", err)
}

func (u *unpacker) local(name string) (string, error) {
	local := filepath.Clean(filepath.FromSlash(name))
	if !filepath.IsLocal(local) {
		return "", protocol.ErrInvalidArchive.Errorf("the archive's entry %.200q leads outside the folder", name)
	}
	// Root would refuse a link that leads outside. This says so in words, and keeps entries where they claim to be.
	for parent := filepath.Dir(local); parent != "."; parent = filepath.Dir(parent) {
		if info, err := u.root.Lstat(parent); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return "", protocol.ErrInvalidArchive.Errorf("the archive's entry %.200q goes through the symbolic link %.200q", name, parent)
		}
	}
	return local, nil
}

func (u *unpacker) entry(header *tar.Header) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name, err := u.local(header.Name)
	if err != nil {
		return err
	}
	if err := u.root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	mode := fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeDir:
		if info, err := u.root.Lstat(name); err == nil && info.IsDir() {
			return nil
		}
		u.folders = append(u.folders, folder{name, mode})
		return u.root.Mkdir(name, 0o700)
	case tar.TypeSymlink:
		return Replace(u.root, name, func(temporary string) error { return u.root.Symlink(header.Linkname, temporary) })
	case tar.TypeLink:
		target, err := u.local(header.Linkname)
		if err != nil {
			return err
		}
		// A link to a file that was there before would give it a name that its owner never chose.
		if !u.files[target] {
			return protocol.ErrInvalidArchive.Errorf("the archive's entry %.200q links to %.200q, which is not a file of the archive", header.Name, header.Linkname)
		}
		return Replace(u.root, name, func(temporary string) error { return u.root.Link(target, temporary) })
	case tar.TypeReg, tar.TypeGNUSparse:
		if header.Size > u.limit-u.total {
			return protocol.ErrTooLarge.Errorf("the archive unpacks to more than %d bytes", u.limit)
		}
		u.total, u.files[name] = u.total+header.Size, true
		return Replace(u.root, name, func(temporary string) error {
			if err := WriteNew(u.root, temporary, entryReader{u.from}, mode); err != nil {
				return err
			}
			return u.root.Chtimes(temporary, header.ModTime, header.ModTime)
		})
	}
	return protocol.ErrInvalidArchive.Errorf("the archive's entry %.200q is not a file, a folder or a link", header.Name)
}

// entryReader tells the archive's failures from the disk's.
type entryReader struct{ io.Reader }

func (r entryReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = invalid(err)
	}
	return n, err
}

func (u *unpacker) closeFolders() error {
	for _, f := range slices.Backward(u.folders) {
		if err := u.root.Chmod(f.name, f.mode); err != nil {
			return err
		}
	}
	return nil
}

// Replace has create make something under a temporary name, and then gives it
// the name in one step. On failure nothing is left, and what had the name stays.
func Replace(root *os.Root, name string, create func(temporary string) error) error {
	temporary := filepath.Join(filepath.Dir(name), ".berth-"+rand.Text())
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
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Close())
}
