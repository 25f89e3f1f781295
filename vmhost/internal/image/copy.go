package image

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
)

// Owner is a user and a group of a guest.
type Owner struct{ UID, GID uint32 }

// Copy is one COPY or ADD of a Dockerfile.
type Copy struct {
	// Sources are paths in From, with or without wildcards. A folder stands for what it holds.
	From    *Tree
	Sources []string
	// To is absolute. It is a folder if it ends in a slash, or is one already.
	To string
	// Owner and Mode, unless nil, replace those of the sources.
	Owner *Owner
	Mode  func(old uint16, isFolder bool) uint16
	// Exclude has patterns, as in a .dockerignore file that lies in each source.
	Exclude []string
	// Parents keeps the folders that lead to each source: all, or those after a "/./" in it.
	Parents bool
	// Unpack lets a tar stand for what it holds.
	Unpack bool
}

type copier struct {
	Copy
	ctx      context.Context
	into     *Tree
	excluded *patternmatcher.PatternMatcher
	included *patternmatcher.PatternMatcher // or nil for all
	copies   map[*inode]*inode              // of the files that have several names
}

// Copy adds files of a tree that shares t's storage, as a layer of their own. No contents are moved.
func (t *Tree) Copy(ctx context.Context, how Copy) error {
	excluded, err := patternmatcher.New(how.Exclude)
	if err != nil {
		return err
	}
	t.layer++
	c := &copier{Copy: how, ctx: ctx, into: t, excluded: excluded, copies: map[*inode]*inode{}}
	if how.Parents {
		return c.withParents()
	}
	names, err := how.From.Find(ctx, how.Sources)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := c.source(name, len(names) > 1); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) source(name string, isOneOfMany bool) error {
	from, err := c.From.walk(name, false)
	if err != nil {
		return fmt.Errorf("%.200q: %w", name, err)
	}
	if from.kind != tar.TypeDir {
		if excluded, err := c.excluded.MatchesOrParentMatches(path.Base(name)); excluded || err != nil {
			return err
		}
	}
	if c.Unpack && from.kind == tar.TypeReg {
		from, err = c.unpacked(from)
		if err != nil {
			return fmt.Errorf("unpack %.200q: %w", name, err)
		}
	}
	if from.kind == tar.TypeDir {
		return c.contents(from)
	}
	to := c.To
	existing, err := c.into.walk(to, false)
	switch {
	case strings.HasSuffix(to, "/"), err == nil && existing.kind == tar.TypeDir:
		to = path.Join(to, path.Base(name))
	case isOneOfMany:
		return fmt.Errorf("there are several files to copy, so %.200q must be a folder: end it with a slash", to)
	default:
		to, _ = c.into.resolve(to)
	}
	if err := c.into.MakeFolders(path.Dir(to), c.newOwner()); err != nil {
		return err
	}
	return c.put(to, from)
}

func (c *copier) newOwner() Owner {
	if c.Owner == nil {
		return Owner{}
	}
	return *c.Owner
}

// unpacked returns the root of what a file holds, or the file if it is no tar.
func (c *copier) unpacked(file *entry) (*entry, error) {
	open := func() (io.ReadCloser, error) {
		return decompress(c.ctx, io.NewSectionReader(file.content, file.offset, file.size), MaxTreeBytes)
	}
	trial, err := open()
	if err == nil {
		_, err = tar.NewReader(trial).Next()
		_ = trial.Close()
	}
	if err != nil {
		return file, context.Cause(c.ctx)
	}
	plain, err := open()
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	held := c.into.Empty()
	return held.root, held.addTar(plain, false)
}

func (c *copier) withParents() error {
	for _, source := range c.Sources {
		top, pattern, pivots := strings.Cut(source, "/./")
		if !pivots {
			top, pattern = "/", source
		}
		if _, err := c.From.Find(c.ctx, []string{source}); err != nil {
			return err
		}
		tops, err := c.From.Find(c.ctx, []string{top})
		if err != nil {
			return err
		}
		c.included = nil
		if pattern = path.Clean("/" + pattern)[1:]; pattern != "" {
			if c.included, err = patternmatcher.New([]string{pattern}); err != nil {
				return fmt.Errorf("%.200q: %w", source, err)
			}
		}
		for _, name := range tops {
			folder, err := c.From.walk(name, false)
			if err == nil {
				err = c.contents(folder)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// contents copies what a folder holds.
func (c *copier) contents(folder *entry) error {
	isNew := !c.into.Has(c.To)
	owner := c.newOwner()
	if err := c.into.MakeFolders(c.To, owner); err != nil {
		return err
	}
	if isNew && c.Mode != nil {
		if err := c.into.MakeFolder(c.To, c.Mode(0o755, true), owner.UID, owner.GID); err != nil {
			return err
		}
	}
	return c.children(folder, "", func() error { return nil })
}

// children copies what is wanted below a folder, whose path in the source is at. It calls makeFolder before each.
func (c *copier) children(folder *entry, at string, makeFolder func() error) error {
	for _, base := range slices.Sorted(maps.Keys(folder.children)) {
		child, name := folder.children[base], path.Join(at, base)
		wanted, err := c.wants(name)
		if err != nil {
			return err
		}
		if !wanted && c.included == nil && !c.excluded.Exclusions() {
			continue // nothing below it can be wanted
		}
		made := false
		makeChild := func() error {
			if made {
				return nil
			}
			made = true
			if err := makeFolder(); err != nil {
				return err
			}
			return c.put(path.Join(c.To, name), child)
		}
		if wanted {
			if err := makeChild(); err != nil {
				return err
			}
		}
		if err := c.children(child, name, makeChild); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) wants(name string) (bool, error) {
	if err := context.Cause(c.ctx); err != nil {
		return false, err
	}
	excluded, err := c.excluded.MatchesOrParentMatches(name)
	if excluded || err != nil || c.included == nil {
		return !excluded, err
	}
	return c.included.MatchesOrParentMatches(name)
}

// put copies one file, or a folder without what it holds.
func (c *copier) put(to string, from *entry) error {
	folder, err := c.into.walk(path.Dir(to), true)
	if err != nil {
		return fmt.Errorf("copy to %.200q: %w", to, err)
	}
	if old := folder.children[path.Base(to)]; old != nil {
		target, err := c.into.walk(to, false)
		leadsToFolder := err == nil && target.kind == tar.TypeDir
		switch isFolder := from.kind == tar.TypeDir; {
		case isFolder && leadsToFolder && (from.implied || old != target):
			return nil // a link such as /bin stays one
		case isFolder != (old.kind == tar.TypeDir):
			return fmt.Errorf("copy to %.200q: a folder and a file cannot replace each other", to)
		}
	}
	if from.kind == tar.TypeReg {
		if err := c.into.count(0, from.size, 0); err != nil {
			return err
		}
	}
	_, err = c.into.put(folder, path.Base(to), c.copyOf(from.inode))
	return err
}

func (c *copier) copyOf(file *inode) *inode {
	if made := c.copies[file]; made != nil {
		return made
	}
	made := *file
	if c.Owner != nil {
		made.uid, made.gid = c.Owner.UID, c.Owner.GID
	}
	if c.Mode != nil && file.kind != tar.TypeSymlink {
		made.mode = c.Mode(file.mode, file.kind == tar.TypeDir)
	}
	if file.linked {
		c.copies[file] = &made
	}
	return &made
}
