// Package archive packs a folder as a tar and unpacks one, for both ends of a
// transfer. Either end may be hostile, so neither direction leaves its folder.
package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Pack writes what is in root as a tar: files, folders and symbolic links,
// which it does not follow. Devices, sockets and named pipes are left out.
func Pack(root *os.Root, to io.Writer) error {
	return PackSome(root, to, func(string, fs.FileInfo) (Choice, error) { return Take, nil })
}

// Choice is what becomes of an entry of a folder.
type Choice int

// The choices.
const (
	Take Choice = iota
	Skip
	// Search leaves a folder out, and asks about what it holds.
	Search
)

// PackSome is Pack for what choose takes. Names have slashes.
func PackSome(root *os.Root, to io.Writer, choose func(name string, info fs.FileInfo) (Choice, error)) error {
	p := &packer{root: root, to: tar.NewWriter(to), choose: choose}
	if err := p.folder("."); err != nil {
		return err
	}
	return p.to.Close()
}

type packer struct {
	root    *os.Root
	to      *tar.Writer
	choose  func(name string, info fs.FileInfo) (Choice, error)
	entries int
}

// folder does without fs.WalkDir, which refuses names that are not UTF-8.
func (p *packer) folder(name string) error {
	dir, err := p.open(name)
	if err != nil {
		return err
	}
	entries, err := dir.ReadDir(protocol.MaxArchiveEntries + 1)
	_ = dir.Close()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	p.entries += len(entries)
	if p.entries > protocol.MaxArchiveEntries {
		return errTooManyEntries
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for _, entry := range entries {
		if err := p.entry(path.Join(name, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// open does not wait if the file has just been swapped for a named pipe.
func (p *packer) open(name string) (*os.File, error) {
	return p.root.OpenFile(filepath.FromSlash(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func (p *packer) entry(name string) error {
	if err := checkLength(name); err != nil {
		return err
	}
	info, err := p.root.Lstat(filepath.FromSlash(name))
	if os.IsNotExist(err) {
		return nil // removed since it was listed
	}
	if err != nil {
		return err
	}
	switch choice, err := p.choose(name, info); {
	case err != nil:
		return err
	case choice == Search && info.IsDir():
		return p.folder(name)
	case choice != Take:
		return nil
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime().Truncate(time.Second)}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		header.Name += "/"
		if err := p.to.WriteHeader(header); err != nil {
			return err
		}
		return p.folder(name)
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := p.root.Readlink(filepath.FromSlash(name))
		if err != nil {
			return err
		}
		header.Typeflag = tar.TypeSymlink
		header.Linkname = filepath.ToSlash(target)
		return p.to.WriteHeader(header)
	case !info.Mode().IsRegular():
		return nil
	}
	file, err := p.open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Typeflag = tar.TypeReg
	header.Size = info.Size()
	if err := p.to.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(p.to, file, header.Size)
	if errors.Is(err, io.EOF) {
		return protocol.ErrConflict.Errorf("%q shrank while it was being read", name)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	return nil
}

var errTooManyEntries = protocol.ErrLimitExceeded.Errorf("an archive may have %d entries", protocol.MaxArchiveEntries)
