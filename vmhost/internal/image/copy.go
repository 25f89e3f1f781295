package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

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

func hasWildcard(pattern string) bool { return strings.ContainsAny(pattern, `*?[`) }

// Find returns the paths that patterns stand for. One with a wildcard may stand for none.
func (t *Tree) Find(ctx context.Context, patterns []string) (names []string, err error) {
	for _, pattern := range patterns {
		found := []string{path.Clean("/" + pattern)}
		if hasWildcard(pattern) {
			found, err = t.glob(ctx, found[0])
		} else if !t.Has(found[0]) {
			err = fmt.Errorf("%.200q: %w", pattern, ErrNotThere)
		}
		if err != nil {
			return nil, err
		}
		names = append(names, found...)
	}
	return names, nil
}

func (t *Tree) glob(ctx context.Context, pattern string) ([]string, error) {
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, fmt.Errorf("%.200q: %w", pattern, err)
	}
	found := []string{"/"}
	for part := range strings.SplitSeq(pattern[1:], "/") {
		var next []string
		for _, name := range found {
			if err := context.Cause(ctx); err != nil {
				return nil, err
			}
			folder, err := t.walk(name, false)
			if err != nil {
				continue // a link to nothing holds nothing
			}
			for _, child := range slices.Sorted(maps.Keys(folder.children)) {
				if matches, _ := path.Match(part, child); matches || part == child {
					next = append(next, path.Join(name, child))
				}
			}
			if len(next) > maxTreeEntries {
				return nil, fmt.Errorf("%.200q matches over %d paths", pattern, maxTreeEntries)
			}
		}
		found = next
	}
	return found, nil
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

// resolve returns where a path leads, or would once it is made, by a path with no link. As in a guest, no link
// leads above the root, and leaves reports whether one is absolute or has tried.
func (t *Tree) resolve(name string) (plain string, leaves bool) {
	var parts []string
	trail := []*entry{t.root} // with nil for what is missing
	for hops := 0; name != ""; {
		var part string
		part, name, _ = strings.Cut(name, "/")
		var next *entry
		if here := trail[len(parts)]; here != nil {
			next = here.children[part]
		}
		switch {
		case part == "" || part == ".":
		case part == ".." && len(parts) == 0:
			leaves = true
		case part == "..":
			parts, trail = parts[:len(parts)-1], trail[:len(parts)]
		case next != nil && next.kind == tar.TypeSymlink && hops < maxLinkHops:
			hops++
			name = next.target + "/" + name
			if name[0] == '/' {
				parts, trail, leaves = nil, trail[:1], true
			}
		default:
			parts, trail = append(parts, part), append(trail, next)
		}
	}
	return "/" + strings.Join(parts, "/"), leaves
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
