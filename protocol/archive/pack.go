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
	"path/filepath"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/filetree"
)

// Pack writes what is in root as a tar: files, folders and symbolic links,
// which it does not follow. Devices, sockets and named pipes are left out.
func Pack(root *os.Root, to io.Writer) error { return PackWith(root, to, Options{}) }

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
	return PackWith(root, to, Options{choose: choose})
}

// Options change what is packed.
type Options struct {
	// Walker gives its Filter, Before and Skip. With a Skip, what cannot be read is left out. So that the tar
	// stays whole, a file that fails after it has begun is filled up with zeros, and Skip is told of it too.
	filetree.Walker
	// Skipped, if it has anything by the end, becomes the last entry.
	Skipped *protocol.SkippedFiles

	choose func(name string, info fs.FileInfo) (Choice, error)
}

// PackWith is Pack with options.
func PackWith(root *os.Root, to io.Writer, options Options) error {
	p := &packer{Options: options, to: tar.NewWriter(to), buffer: make([]byte, 32<<10)}
	p.Visit = p.entry
	if err := p.Walk(root); err != nil {
		return err
	}
	if p.Skipped != nil && p.Skipped.Err() != nil {
		if err := writeSkipped(p.to, *p.Skipped); err != nil {
			return err
		}
	}
	return p.to.Close()
}

type packer struct {
	Options
	to      *tar.Writer
	buffer  []byte
	entries int
}

func (p *packer) entry(e filetree.Entry) error {
	if p.entries++; p.entries > protocol.MaxArchiveEntries {
		return errTooManyEntries
	}
	if p.choose != nil {
		switch choice, err := p.choose(e.Name, e.Info); {
		case err != nil || choice == Search:
			return err
		case choice == Skip:
			return fs.SkipDir
		}
	}
	mode := e.Info.Mode()
	header := &tar.Header{Name: e.Name, Mode: int64(mode.Perm()), ModTime: e.Info.ModTime().Truncate(time.Second)}
	switch {
	case mode.IsDir():
		header.Typeflag = tar.TypeDir
		header.Name += "/"
		return p.to.WriteHeader(header)
	case mode&fs.ModeSymlink != 0:
		target, err := e.Parent.Readlink(e.Info.Name())
		if err != nil {
			return p.unreadable(e.Name, err)
		}
		header.Typeflag = tar.TypeSymlink
		header.Linkname = filepath.ToSlash(target)
		return p.to.WriteHeader(header)
	case mode.IsRegular():
		return p.file(e, header)
	}
	return nil
}

var errShrank = protocol.ErrConflict.Errorf("it shrank while it was being read")

func (p *packer) file(e filetree.Entry, header *tar.Header) error {
	content, err := filetree.Open(e.Parent, e.Info.Name())
	if err != nil {
		return p.unreadable(e.Name, err)
	}
	defer content.Close()
	header.Typeflag = tar.TypeReg
	header.Size = content.Size()
	if err := p.to.WriteHeader(header); err != nil {
		return err
	}
	var failure error
	for left := header.Size; left > 0; {
		part := p.buffer[:min(left, int64(len(p.buffer)))]
		n := 0
		if failure == nil {
			n, failure = io.ReadFull(content, part)
		}
		if errors.Is(failure, io.EOF) || errors.Is(failure, io.ErrUnexpectedEOF) {
			failure = errShrank
		}
		if failure != nil && p.Skip == nil {
			break
		}
		clear(part[n:])
		if _, err := p.to.Write(part); err != nil {
			return err
		}
		left -= int64(len(part))
	}
	return p.unreadable(e.Name, failure)
}

func (p *packer) unreadable(name string, why error) error {
	switch {
	case why == nil, errors.Is(why, fs.ErrNotExist): // or removed since it was listed
		return nil
	case p.Skip == nil:
		return fmt.Errorf("read %s: %w", name, why)
	}
	return p.Skip(name, why)
}

var errTooManyEntries = protocol.ErrLimitExceeded.Errorf("an archive may have %d entries", protocol.MaxArchiveEntries)
