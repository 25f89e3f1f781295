package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"strings"
	"time"
)

// Limits on a [Tree]. They count all that its layers hold, even what a later one replaces.
const (
	MaxTreeBytes   = 8 << 30
	maxTreeEntries = 1_000_000
	maxTreeText    = 128 << 20 // of names, link targets and attributes, which are held in memory
	maxPathBytes   = 4095
	maxNameBytes   = 255
	maxDepth       = 128
	maxLinkHops    = 40
	// maxTreesFull is how many full trees those that share their storage may amount to.
	maxTreesFull = 4
)

// Tree is a root file system that is being put together from untrusted layers.
// It is an index in memory: no name, owner or mode in it ever reaches the host's file system.
type Tree struct {
	root *entry
	*storage

	layer                int // counts the calls to Apply and Copy
	bytes, entries, text int64
}

// storage is shared by a tree and all that are made from it.
type storage struct {
	spool   *os.File   // the contents of the files that layers have brought
	disks   []*os.File // and of those that came from an ext4
	spooled int64

	allEntries, allText int64
}

// inode is a file, which hard links give several entries. Trees share it, so a change makes a new one.
type inode struct {
	kind         byte // as in a tar
	linked       bool // it may have several
	implied      bool // it is a folder that was made only to hold something
	mode         uint16
	uid, gid     uint32
	major, minor uint32
	modified     int64
	target       string
	attributes   map[string]string // extended ones
	size, offset int64
	content      io.ReaderAt
	secret       string // the name of one that it holds
}

type entry struct {
	*inode
	children map[string]*entry
	// The last layers that wrote it or anything below it, and that hid what earlier ones had put in it.
	layer, cleared int
}

// NewTree returns an empty tree that keeps contents in a file in the folder scratch.
func NewTree(scratch string) (*Tree, error) {
	spool, err := os.CreateTemp(scratch, "spool-")
	if err != nil {
		return nil, err
	}
	first := &Tree{storage: &storage{spool: spool}}
	return first.Empty(), os.Remove(spool.Name())
}

func newFolder() *inode {
	return &inode{kind: tar.TypeDir, implied: true, mode: 0o755, modified: time.Now().Unix()}
}

// Empty returns a tree with no files, which shares t's storage.
func (t *Tree) Empty() *Tree {
	return &Tree{root: &entry{inode: newFolder(), children: map[string]*entry{}}, storage: t.storage}
}

// Clone returns a tree with the same files, which shares t's storage. It is for one that is not kept for long.
func (t *Tree) Clone() *Tree {
	clone := *t
	clone.root = t.root.clone()
	return &clone
}

// Branch is Clone for a tree that is kept, and counts against the limits.
func (t *Tree) Branch() (*Tree, error) {
	t.allEntries += t.entries
	return t.Clone(), t.count(0, 0, 0)
}

func (e *entry) clone() *entry {
	clone := *e
	clone.children = maps.Clone(e.children)
	for name, child := range e.children {
		clone.children[name] = child.clone()
	}
	return &clone
}

// Close frees the contents of all trees that share t's storage.
func (t *Tree) Close() {
	for _, file := range append(t.disks, t.spool) {
		_ = file.Close()
	}
}

// count refuses what would take the tree past its limits.
func (t *Tree) count(entries, size int64, text int) error {
	t.entries += entries
	t.bytes += min(size, MaxTreeBytes+1)
	t.text += int64(text)
	t.allEntries += entries
	t.allText += int64(text)
	switch {
	case t.bytes > MaxTreeBytes:
		return fmt.Errorf("the files of a template may have at most %d GiB", MaxTreeBytes>>30)
	case t.entries > maxTreeEntries:
		return fmt.Errorf("a template may have at most %d files and folders", maxTreeEntries)
	case t.text > maxTreeText:
		return fmt.Errorf("the names and attributes of a template's files may have at most %d MiB", maxTreeText>>20)
	case t.spooled > maxTreesFull*MaxTreeBytes, t.allEntries > maxTreesFull*maxTreeEntries,
		t.allText > maxTreesFull*maxTreeText:
		return fmt.Errorf("all the stages of a build may hold %d times as much as one template", maxTreesFull)
	}
	return nil
}

// ErrNotThere is the error of a path that leads nowhere in a tree.
var ErrNotThere = errors.New("no such file or folder")

// walk follows a path, and every symbolic link in it, without leaving the tree.
// To write, it makes the folders that are missing, and must end at one.
func (t *Tree) walk(name string, write bool) (*entry, error) {
	type step struct {
		*entry
		length int // of its path
	}
	trail, hops := []step{{t.root, 0}}, 0
	for name != "" {
		var part string
		part, name, _ = strings.Cut(name, "/")
		here := trail[len(trail)-1]
		next := here.children[part]
		switch {
		case part == "" || part == ".":
			continue
		case part == "..":
			trail = trail[:max(1, len(trail)-1)]
			continue
		case next == nil && !write:
			return nil, ErrNotThere
		case next != nil && next.kind == tar.TypeSymlink:
			hops++
			if hops > maxLinkHops {
				return nil, errors.New("too many levels of symbolic links")
			}
			name = next.target + "/" + name
			if name[0] == '/' {
				trail = trail[:1]
			}
			continue
		case write && (len(trail) > maxDepth || here.length+1+len(part) > maxPathBytes):
			return nil, fmt.Errorf("a path may be at most %d folders deep and have %d bytes", maxDepth, maxPathBytes)
		case next == nil:
			var err error
			next, err = t.put(here.entry, part, newFolder())
			if err != nil {
				return nil, err
			}
		case write && next.kind != tar.TypeDir:
			return nil, fmt.Errorf("%.80q is not a folder", part)
		}
		if write {
			next.layer = t.layer
		}
		trail = append(trail, step{next, here.length + 1 + len(part)})
	}
	return trail[len(trail)-1].entry, nil
}

// put gives a file a name. A folder that replaces a folder keeps what is in it.
func (t *Tree) put(folder *entry, name string, file *inode) (*entry, error) {
	if len(name) > maxNameBytes {
		return nil, fmt.Errorf("a name may have at most %d bytes", maxNameBytes)
	}
	if err := t.count(1, 0, len(name)); err != nil {
		return nil, err
	}
	e := folder.children[name]
	if e == nil || e.kind != tar.TypeDir || file.kind != tar.TypeDir {
		e = &entry{}
		if file.kind == tar.TypeDir {
			e.children = map[string]*entry{}
		}
		folder.children[strings.Clone(name)] = e
	}
	e.inode, e.layer = file, t.layer
	return e, nil
}

// Has reports whether a path leads to anything.
func (t *Tree) Has(name string) bool {
	_, err := t.walk(name, false)
	return err == nil
}

// MakeFolder makes a folder, or gives the one that is there this owner and mode.
func (t *Tree) MakeFolder(name string, mode uint16, uid, gid uint32) error {
	folder, err := t.walk(path.Clean("/"+name), true)
	if err != nil {
		return fmt.Errorf("make the folder %.200q: %w", name, err)
	}
	changed := *folder.inode
	changed.mode, changed.uid, changed.gid = mode, uid, gid
	changed.implied = false
	folder.inode = &changed
	return nil
}

// MakeFolders makes a folder and those that lead to it. Only those that were missing get the owner.
func (t *Tree) MakeFolders(name string, owner Owner) error {
	name, _ = t.resolve(name)
	var missing []string
	for folder := name; !t.Has(folder) && len(missing) <= maxDepth; folder = path.Dir(folder) {
		missing = append(missing, folder)
	}
	if _, err := t.walk(name, true); err != nil {
		return fmt.Errorf("make the folder %.200q: %w", name, err)
	}
	for _, folder := range missing {
		if err := t.MakeFolder(folder, 0o755, owner.UID, owner.GID); err != nil {
			return err
		}
	}
	return nil
}

// WriteFile makes a plain file of root's.
func (t *Tree) WriteFile(name string, content io.Reader, mode uint16, modified time.Time) error {
	header := &tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: int64(mode), ModTime: modified}
	if path.Clean("/"+name) == "/" {
		return errors.New("a file needs a name")
	}
	before := t.spooled
	if err := t.addEntry(header, content, false, nil); err != nil {
		return err
	}
	return t.count(0, t.spooled-before, 0)
}

// Graft makes a path in t's root hold just what a path of another tree leads to, with all that is below it.
// The two trees then share that, so neither may change it.
func (t *Tree) Graft(base string, from *Tree, name string) error {
	e, err := from.walk(path.Clean("/"+name), false)
	if err != nil {
		return fmt.Errorf("%.200q: %w", name, err)
	}
	t.root.children[base] = e
	return nil
}

// Text returns the start of a file, or nothing if it is not a plain one.
func (t *Tree) Text(name string) (string, error) {
	const most = 32 << 20
	e, err := t.walk(name, false)
	if err != nil {
		return "", nil // the path leads nowhere
	}
	return e.start(most)
}

func (e *entry) start(most int64) (string, error) {
	if e == nil || e.kind != tar.TypeReg {
		return "", nil
	}
	var text bytes.Buffer
	_, err := text.ReadFrom(io.NewSectionReader(e.content, e.offset, min(e.size, most)))
	return text.String(), err
}
