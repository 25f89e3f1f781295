package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Save writes the tree into an empty folder, with the kernel's modules, as an image that has the Defaults, Start and
// Isolation of info. The rest of info is that of the image which the tree was loaded from.
func (t *Tree) Save(ctx context.Context, to Image, boot Boot, info Info) error {
	files, err := t.withModules(boot, info)
	if err != nil {
		return fmt.Errorf("add the kernel's modules: %w", err)
	}
	err = to.writeTar(func(out *tar.Writer) error { return newSaver(ctx, out).save(".", files.root, nil) })
	if err != nil {
		return err
	}
	return to.describe(Info{Defaults: info.Defaults, Start: info.Start, Isolation: info.Isolation}, boot)
}

// Load fills an empty tree with an image's files.
func (t *Tree) Load(ctx context.Context, from Image) error {
	if _, err := os.Stat(from.Root()); err == nil {
		return t.loadExt4(from.Root())
	}
	return from.ReadTar(ctx, func(saved io.Reader) error { return t.addTar(saved, false) })
}

// WriteChanges writes how t differs from a tree that it was cloned from, or from nothing if that is nil, as a tar
// for [guest.Import].
func (t *Tree) WriteChanges(ctx context.Context, since *Tree, to io.Writer) error {
	return t.saveChanges(newSaver(ctx, tar.NewWriter(to)), since)
}

// Digest identifies what WriteChanges would write, but for the times of the files.
func (t *Tree) Digest(ctx context.Context, since *Tree) (string, error) {
	hash := sha256.New()
	s := newSaver(ctx, tar.NewWriter(hash))
	s.timeless = true
	err := t.saveChanges(s, since)
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), err
}

func (t *Tree) saveChanges(s *saver, since *Tree) error {
	old := &entry{inode: t.root.inode} // the root's own attributes are no part of a template
	if since != nil {
		old.children = since.root.children
	}
	if err := s.save(".", t.root, old); err != nil {
		return err
	}
	return s.out.Close()
}

type saver struct {
	ctx    context.Context
	out    *tar.Writer
	names  map[*inode]string // the first of each file that has several
	buffer []byte

	timeless bool
}

func newSaver(ctx context.Context, out *tar.Writer) *saver {
	return &saver{ctx: ctx, out: out, names: map[*inode]string{}, buffer: make([]byte, 256<<10)}
}

// save writes what differs from old, which is nil for all. Trees differ where their inodes are not the same ones.
func (s *saver) save(name string, e, old *entry) error {
	if old == nil || old.inode != e.inode {
		if err := s.write(name, e); err != nil {
			return err
		}
	}
	var before map[string]*entry
	if old != nil && e.kind == tar.TypeDir {
		before = old.children
	}
	for _, child := range slices.Sorted(maps.Keys(before)) {
		if e.children[child] != nil {
			continue
		}
		if err := s.out.WriteHeader(&tar.Header{Name: name + "/" + child, Typeflag: guest.TypeRemoved}); err != nil {
			return err
		}
	}
	for _, child := range slices.Sorted(maps.Keys(e.children)) {
		if err := s.save(name+"/"+child, e.children[child], before[child]); err != nil {
			return err
		}
	}
	return nil
}

func (s *saver) write(name string, e *entry) error {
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
	if s.timeless {
		header.ModTime = time.Time{}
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
	_, err := io.CopyBuffer(s.out, io.NewSectionReader(e.content, e.offset, header.Size), s.buffer)
	return err
}
