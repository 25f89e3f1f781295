// Package filetree walks a folder with bounded memory, chooses among its files by glob and by .gitignore,
// and reads them. It follows no link, never leaves the folder, and never waits on a pipe or a device.
package filetree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

const (
	// MaxDepth is the most parts in a path below a folder.
	MaxDepth = 128
	// heldNames is how many of one folder's names are in memory. A larger folder is read more than once.
	heldNames = 20_000
)

// Filter says what a walk leaves out, with all that is below it.
type Filter struct {
	Exclude Globs
	// Gitignore leaves out .git, and what git's ignore files name.
	Gitignore bool
	// Path is where the folder really is. OpenParent, unless nil, opens one above it for its ignore files.
	Path       string
	OpenParent func(path string) (*os.Root, error)
}

// Walker visits what is in a folder in order of name, and what is in each folder straight after that folder.
// Names are relative, with slashes. An error from any of its functions ends the walk.
type Walker struct {
	Filter
	// Depth, unless zero, is how many levels to visit.
	Depth int
	// From, unless empty, is the name at which to start.
	From string
	// Before, unless nil, is called before each name is looked at, even one that is then left out.
	Before func(name string) error
	// Visit may return [fs.SkipDir] to stay out of a folder.
	Visit func(Entry) error
	// Skip is told what cannot be read. If it is nil, that ends the walk.
	Skip func(name string, why error) error
}

// Entry is something that a walk has met. Parent is open only during the visit.
type Entry struct {
	Name   string
	Info   fs.FileInfo
	Parent *os.Root
}

// Walk fails if top itself cannot be read. It does without fs.WalkDir, which refuses names that are not UTF-8.
func (w Walker) Walk(top *os.Root) (err error) {
	first := level{root: top, name: ".", depth: 1}
	if w.Gitignore {
		if first.rules, err = w.outerRules(top); err != nil {
			return err
		}
	}
	return w.folder(first, w.From)
}

// level is a folder that is being walked.
type level struct {
	root  *os.Root
	name  string
	depth int // of its entries
	rules *ignoreFile
}

func (w Walker) skip(name string, why error) error {
	switch {
	case errors.Is(why, fs.ErrNotExist): // removed since it was listed
		return nil
	case w.Skip == nil || name == ".":
		return why
	}
	return w.Skip(name, why)
}

func (w Walker) folder(l level, from string) (err error) {
	if w.Gitignore {
		if l.rules, err = w.addRules(l.rules, l.root, l.name, ""); err != nil {
			return err
		}
	}
	first, inFirst, _ := strings.Cut(from, "/")
	for least := first; ; {
		names, err := readNames(l.root, least)
		if err != nil {
			return w.skip(l.name, err)
		}
		for _, name := range names {
			if name != first {
				inFirst = ""
			}
			if err := w.entry(l, name, inFirst); err != nil {
				return err
			}
		}
		if len(names) < heldNames {
			return nil
		}
		least = names[len(names)-1] + "\x00"
	}
}

// readNames returns the first names of a folder in order, from least on.
func readNames(folder *os.Root, least string) (names []string, _ error) {
	listing, err := folder.Open(".")
	if err != nil {
		return nil, err
	}
	defer listing.Close()
	for {
		batch, err := listing.Readdirnames(1024)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		names = append(names, slices.DeleteFunc(batch, func(name string) bool { return name < least })...)
		if err != nil || len(names) >= 2*heldNames {
			slices.Sort(names)
			names = slices.Delete(names, min(len(names), heldNames), len(names))
		}
		if err != nil {
			return names, nil //nolint:nilerr // it is the end
		}
	}
}

// entry visits one name of a folder, unless the walk is to start at from, inside it.
func (w Walker) entry(l level, base, from string) error {
	name := path.Join(l.name, base)
	if w.Before != nil && from == "" {
		if err := w.Before(name); err != nil {
			return err
		}
	}
	info, err := l.root.Lstat(base)
	if err != nil {
		return w.skip(name, err)
	}
	if w.Exclude.Match(name, info.IsDir()) || w.Gitignore && base == ".git" || l.rules.ignores(name, info.IsDir()) {
		return nil
	}
	if err := CheckLength(name); err != nil {
		return w.skip(name, err)
	}
	if from == "" {
		err = w.Visit(Entry{Name: name, Info: info, Parent: l.root})
	}
	switch {
	case errors.Is(err, fs.SkipDir):
		return nil
	case err != nil || !info.IsDir() || l.depth == w.Depth:
		return err
	}
	// The dot refuses a named pipe that has just taken the folder's place, before opening it could wait.
	root, err := l.root.OpenRoot(base + "/.")
	if err != nil {
		return w.skip(name, err)
	}
	defer root.Close()
	return w.folder(level{root: root, name: name, depth: l.depth + 1, rules: l.rules}, from)
}

// CheckLength refuses a name below a folder that is too long or too deep to be walked, packed or unpacked.
func CheckLength(name string) error {
	if len(name) >= protocol.MaxPathBytes || strings.Count(filepath.ToSlash(name), "/") >= MaxDepth {
		return protocol.ErrLimitExceeded.Errorf("a name below a folder may have %d parts and %d bytes; %.80q has more",
			MaxDepth, protocol.MaxPathBytes-1, name)
	}
	return nil
}

// Skipped describes what [Walker.Skip] was told, for a caller.
func Skipped(path string, why error) protocol.SkippedFile {
	if problem, ok := errors.AsType[*protocol.Problem](why); ok {
		return protocol.SkippedFile{Path: path, Code: problem.Code, Detail: problem.Detail}
	}
	if failure, ok := errors.AsType[*fs.PathError](why); ok {
		why = failure.Err
	}
	skipped := protocol.SkippedFile{Path: path, Code: protocol.ErrConflict, Detail: why.Error()}
	if errors.Is(why, fs.ErrPermission) {
		skipped.Code = protocol.ErrPermissionDenied
	}
	return skipped
}
