// Package archive packs a folder as a tar and unpacks one, for both ends of a
// transfer. Either end may be hostile, so neither direction leaves its folder.
package archive

import (
	"archive/tar"
	"cmp"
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
	// MaxBytes, unless zero, bounds the tar. It needs a Skip, which is told of what does not fit.
	MaxBytes int64

	choose func(name string, info fs.FileInfo) (Choice, error)
}

// PackWith is Pack with options.
func PackWith(root *os.Root, to io.Writer, options Options) error {
	p := &packer{Options: options, written: counter{to: to}, buffer: make([]byte, 32<<10)}
	p.to = tar.NewWriter(&p.written)
	p.Visit = p.entry
	if err := p.Walk(root); err != nil && !errors.Is(err, errFull) {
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
	written counter
	buffer  []byte
	entries int
}

type counter struct {
	to    io.Writer
	bytes int64
}

func (c *counter) Write(data []byte) (int, error) {
	c.bytes += int64(len(data))
	return c.to.Write(data)
}

// fits keeps room for a header, and for the list of what was skipped.
func (p *packer) fits(bytes int64) bool {
	const reserve = 64 << 10
	return p.MaxBytes == 0 || bytes <= p.MaxBytes-p.written.bytes-reserve
}

func (p *packer) tooLarge() *protocol.Problem {
	return protocol.ErrTooLarge.Errorf("the archive may have %d bytes", p.MaxBytes)
}

// errFull ends a walk, but not its tar.
var errFull = errors.New("the archive is full")

// stopAt leaves out an entry, and all that would follow it.
func (p *packer) stopAt(name string, limit *protocol.Problem) error {
	if p.Skipped == nil {
		return limit
	}
	return cmp.Or(p.Skip(name, limit.Code.Errorf("%s, so it ends before this", limit.Detail)), errFull)
}

func (p *packer) entry(e filetree.Entry) error {
	if p.entries++; p.entries > protocol.MaxArchiveEntries {
		return p.stopAt(e.Name, errTooManyEntries)
	}
	if !p.fits(0) {
		return p.stopAt(e.Name, p.tooLarge())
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
	if !p.fits(content.Size()) {
		return p.Skip(e.Name, p.tooLarge())
	}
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
