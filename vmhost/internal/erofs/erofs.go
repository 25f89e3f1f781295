//go:build linux

// Package erofs writes the read-only file system that gVisor mounts. It keeps hard links, leaves zeros as holes, and
// gives the same bytes for the same entries, which a saved sandbox depends on. It drops extended attributes, since
// gVisor refuses a file that has any.
package erofs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"strings"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

const (
	blockSize    = 4096
	maxNameBytes = 255
	// maxBlocks leaves out the highest address, which stands for a hole.
	maxBlocks = math.MaxUint32 - 1
)

// kinds has, for each type of tar entry, the bits of its mode and its type in a folder's list.
var kinds = map[byte]struct {
	mode   uint16
	listed byte
}{
	tar.TypeReg: {0o100000, 1}, tar.TypeDir: {0o040000, 2}, tar.TypeChar: {0o020000, 3},
	tar.TypeBlock: {0o060000, 4}, tar.TypeFifo: {0o010000, 5}, tar.TypeSymlink: {0o120000, 7},
}

type inode struct {
	kind     byte // as in a tar
	mode     uint16
	uid, gid uint32
	modified time.Time
	size     int64
	address  uint32 // its first block, or a device's number
	children map[string]*inode

	// Close fills these in.
	number uint64
	links  uint32
	parent *inode // of a folder
}

// Writer makes one image. Contents are written as they come, and only names and attributes are held in memory.
type Writer struct {
	out    *os.File
	root   *inode
	blocks int64 // that are taken
	buffer []byte
}

// NewWriter starts an image in an empty file, which the caller closes.
func NewWriter(out *os.File) *Writer {
	return &Writer{out: out, root: newFolder(), blocks: 1, buffer: make([]byte, 64*blockSize)}
}

func newFolder() *inode {
	return &inode{kind: tar.TypeDir, mode: 0o755, modified: time.Unix(0, 0), children: map[string]*inode{}}
}

// FromTar writes an image of a tar to a new file at name.
func FromTar(name string, from io.Reader) error {
	out, err := os.Create(name)
	if err != nil {
		return err
	}
	defer out.Close()
	w := NewWriter(out)
	in := tar.NewReader(from)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if err := w.Add(header, in); err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	return out.Close()
}

// Add puts an entry in the image, in place of any of that name, and makes the folders above it.
func (w *Writer) Add(header *tar.Header, content io.Reader) error {
	file, err := w.describe(header, content)
	if err != nil {
		return err
	}
	dir, name := path.Split(path.Clean("/" + header.Name))
	if name == "" && file.kind != tar.TypeDir {
		return errors.New("the root must be a folder")
	}
	if name == "" {
		file.children = w.root.children
		w.root = file
		return nil
	}
	if len(name) > maxNameBytes {
		return fmt.Errorf("a name may have at most %d bytes", maxNameBytes)
	}
	folder, err := w.folder(dir)
	if err != nil {
		return err
	}
	if old := folder.children[name]; old != nil && old.kind == tar.TypeDir && file.kind == tar.TypeDir {
		file.children = old.children
	}
	folder.children[strings.Clone(name)] = file
	return nil
}

// folder follows a clean path, and makes what is missing.
func (w *Writer) folder(dir string) (*inode, error) {
	here := w.root
	for name := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
		if here.children[name] == nil {
			here.children[strings.Clone(name)] = newFolder()
		}
		here = here.children[name]
		if here.kind != tar.TypeDir || len(name) > maxNameBytes {
			return nil, fmt.Errorf("%.80q cannot be a folder", name)
		}
	}
	return here, nil
}

// describe returns the file that a header stands for, with its content written.
func (w *Writer) describe(header *tar.Header, content io.Reader) (*inode, error) {
	file := &inode{
		kind: header.Typeflag, mode: uint16(header.Mode & 0o7777),
		uid: uint32(header.Uid), gid: uint32(header.Gid), modified: header.ModTime,
	}
	switch header.Typeflag {
	case tar.TypeLink:
		return w.linked(header.Linkname)
	case tar.TypeReg:
		return file, w.write(file, content)
	case tar.TypeSymlink:
		return file, w.write(file, strings.NewReader(header.Linkname))
	case tar.TypeDir:
		file.children = map[string]*inode{}
	case tar.TypeChar, tar.TypeBlock:
		major, minor := uint32(header.Devmajor), uint32(header.Devminor)
		file.address = minor&0xff | major<<8 | minor&^0xff<<12
	case tar.TypeFifo:
	default:
		return nil, fmt.Errorf("it has the unknown type %q", header.Typeflag)
	}
	return file, nil
}

func (w *Writer) linked(target string) (*inode, error) {
	dir, name := path.Split(path.Clean("/" + target))
	folder, err := w.folder(dir)
	if err != nil || folder.children[name] == nil || folder.children[name].kind == tar.TypeDir {
		return nil, fmt.Errorf("it is a hard link to %.200q, which is not a file of the image", target)
	}
	return folder.children[name], nil
}

// Sparse is content that knows its holes, so that they need not be read.
type Sparse interface {
	io.Reader
	// SkipHole passes over the zeros that come next, if it knows of any, and returns their number.
	SkipHole() int64
}

// write gives a file the next free blocks, and fills them.
func (w *Writer) write(file *inode, content io.Reader) error {
	file.address = uint32(w.blocks)
	start := w.blocks * blockSize
	for {
		if holey, ok := content.(Sparse); ok {
			file.size += holey.SkipHole()
		}
		n, err := fill(content, w.buffer)
		if err != nil {
			return err
		}
		if n == 0 {
			break
		}
		if err := sparse.Write(w.out, start+file.size, w.buffer[:n]); err != nil {
			return err
		}
		file.size += int64(n)
	}
	return w.take(file.size)
}

// fill reads until the buffer is full or the content ends. Unlike [io.ReadFull], it reports a tar that is cut short.
func fill(from io.Reader, buffer []byte) (filled int, err error) {
	for filled < len(buffer) && err == nil {
		var n int
		n, err = from.Read(buffer[filled:])
		filled += n
	}
	if errors.Is(err, io.EOF) {
		return filled, nil
	}
	return filled, err
}

// take marks the blocks of that many bytes as taken.
func (w *Writer) take(size int64) error {
	w.blocks += (size + blockSize - 1) / blockSize
	if w.blocks > maxBlocks {
		return fmt.Errorf("an image may have at most %d GiB", int64(maxBlocks)*blockSize>>30)
	}
	return nil
}
