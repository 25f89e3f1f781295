package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"time"
)

// MaxKernelBytes bounds a kernel that a template brings, packed or not.
const MaxKernelBytes = maxELFBytes

// Boot is a kernel and its modules.
type Boot struct {
	Release string
	// Own is true unless the kernel is the default template's.
	Own             bool
	kernel, modules []byte
}

// Boot returns what the image boots.
func (i Image) Boot() (Boot, error) {
	info, err := i.Info()
	if err != nil {
		return Boot{}, err
	}
	kernel, err := os.ReadFile(i.Kernel())
	if err != nil {
		return Boot{}, err
	}
	modules, err := os.ReadFile(i.path(ModulesFile))
	return Boot{Release: info.Kernel, Own: info.OwnKernel, kernel: kernel, modules: modules}, err
}

var banner = regexp.MustCompile(`^Linux version ([0-9][!-~]{0,63}) `)

// WithKernel replaces the kernel with a bzImage or an ELF file. The modules stay only if it is of the same release.
func (b Boot) WithKernel(file []byte) (Boot, error) {
	unpack := unpackELF
	if len(file) > headerMagicAt && hasMagic(file[headerMagicAt:], "HdrS") {
		unpack = extractELF
	}
	kernel, err := unpack(file)
	if err != nil {
		return Boot{}, fmt.Errorf("the kernel must be a bzImage or a vmlinux: %w", err)
	}
	for rest := kernel; ; rest = rest[1:] {
		at := bytes.Index(rest, []byte("Linux version "))
		if at < 0 {
			return Boot{}, errors.New("the kernel does not say which version of Linux it is")
		}
		rest = rest[at:]
		if match := banner.FindSubmatch(rest); match != nil {
			if string(match[1]) != b.Release {
				b.modules = cpioTrailer.header()
			}
			return Boot{Release: string(match[1]), Own: true, kernel: kernel, modules: b.modules}, nil
		}
	}
}

// Save writes the tree into an empty folder, as an image that has the Defaults and Start of info.
func (t *Tree) Save(ctx context.Context, to Image, boot Boot, info Info) error {
	size, err := to.writeTar(func(out *tar.Writer) error {
		s := saver{ctx: ctx, out: out, names: map[*inode]string{}, buffer: make([]byte, 256<<10)}
		return s.save(".", t.root)
	})
	if err != nil {
		return err
	}
	return to.describe(Info{Defaults: info.Defaults, Start: info.Start, Bytes: size}, boot)
}

// Load fills an empty tree with an image's files.
func (t *Tree) Load(ctx context.Context, from Image) error {
	if _, err := os.Stat(from.Root()); err == nil {
		return t.loadExt4(from.Root())
	}
	return from.ReadTar(ctx, t.Apply)
}

type saver struct {
	ctx    context.Context
	out    *tar.Writer
	names  map[*inode]string // the first of each file that has several
	buffer []byte
}

func (s *saver) save(name string, e *entry) error {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	if first, shared := s.names[e.inode]; shared {
		return s.out.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: first})
	}
	header := &tar.Header{
		Name: name, Typeflag: e.kind, Mode: int64(e.mode), Uid: int(e.uid), Gid: int(e.gid),
		ModTime: time.Unix(e.modified, 0), Linkname: e.target, Devmajor: int64(e.major), Devminor: int64(e.minor),
		PAXRecords: map[string]string{},
	}
	for key, value := range e.attributes {
		header.PAXRecords[attributePrefix+key] = value
	}
	if e.kind == tar.TypeReg {
		header.Size = e.size
	}
	if e.linked {
		s.names[e.inode] = name
	}
	if err := s.out.WriteHeader(header); err != nil {
		return fmt.Errorf("%.200q: %w", name, err)
	}
	if _, err := io.CopyBuffer(s.out, io.NewSectionReader(e.content, e.offset, header.Size), s.buffer); err != nil {
		return err
	}
	for _, child := range slices.Sorted(maps.Keys(e.children)) {
		if err := s.save(name+"/"+child, e.children[child]); err != nil {
			return err
		}
	}
	return nil
}
