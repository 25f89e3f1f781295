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
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/text"
)

// maxIgnoreBytes bounds the ignore files that apply to one folder, together.
const maxIgnoreBytes = 256 << 10

// ignoreFile is the rules of one .gitignore, and through outer those that it overrides. Nil has none.
type ignoreFile struct {
	outer *ignoreFile
	// A path of the walk is seen from the file's folder by taking below from its start, and adding above.
	below, above string
	rules        []ignoreRule
	bytes        int64 // of this file and the outer ones
}

type ignoreRule struct {
	glob
	negated bool
}

func parseRules(content string) (rules []ignoreRule) {
	for line := range strings.Lines(content) {
		line = trimSpaces(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"))
		if line == "" || line[0] == '#' {
			continue
		}
		line, negated := strings.CutPrefix(line, "!")
		g := newGlob(translateBrackets(line, "{}"))
		if doublestar.ValidatePattern(g.pattern) { // for git too, any other matches nothing
			rules = append(rules, ignoreRule{g, negated})
		}
	}
	return rules
}

// trimSpaces drops the spaces at the end of a line that no backslash keeps.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	if backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

// ignores lets the last rule that matches decide.
func (f *ignoreFile) ignores(name string, isFolder bool) bool {
	for ; f != nil; f = f.outer {
		seen := f.above + strings.TrimPrefix(name, f.below)
		for _, rule := range slices.Backward(f.rules) {
			if rule.matches(seen, isFolder) {
				return !rule.negated
			}
		}
	}
	return false
}

func isRepository(folder *os.Root) bool {
	_, err := folder.Lstat(".git")
	return err == nil
}

// addRules returns the rules that hold in a folder, given those of its parent. A repository starts afresh.
// name is the way to the folder from the top of the walk, and above the way down to that top, if there is one.
func (w Walker) addRules(rules *ignoreFile, folder *os.Root, name, above string) (*ignoreFile, error) {
	files := []string{".gitignore"}
	if isRepository(folder) {
		rules = nil
		files = []string{".git/info/exclude", ".gitignore"}
	}
	for _, file := range files {
		added := &ignoreFile{outer: rules, below: name + "/", above: above}
		switch err := added.read(folder, file); {
		case err == nil:
			rules = added
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		default:
			if err := w.skip(path.Join(name, file), err); err != nil {
				return nil, err
			}
		}
	}
	return rules, nil
}

// read takes anything but a plain file for none. Like git, it follows no link.
func (f *ignoreFile) read(folder *os.Root, name string) error {
	info, err := folder.Lstat(name)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fs.ErrNotExist
	}
	content, err := Open(folder, name)
	if err != nil {
		return err
	}
	defer content.Close()
	f.bytes = content.Size()
	if f.outer != nil {
		f.bytes += f.outer.bytes
	}
	if f.bytes > maxIgnoreBytes {
		return protocol.ErrTooLarge.Errorf("the ignore files of a folder may have %d bytes in all", maxIgnoreBytes)
	}
	all, err := io.ReadAll(text.NewReader(content))
	f.rules = parseRules(string(all))
	return err
}

// outerRules returns those of the folders from the root of the repository down to the parent of top.
// Outside a repository there are none.
func (w Walker) outerRules(top *os.Root) (rules *ignoreFile, err error) {
	if w.OpenParent == nil || isRepository(top) {
		return nil, nil
	}
	var parents []*os.Root // nearest first
	folder := w.Path
	for len(parents) == 0 || !isRepository(parents[len(parents)-1]) {
		if folder == filepath.Dir(folder) || len(parents) == MaxDepth {
			return nil, nil
		}
		folder = filepath.Dir(folder)
		parent, err := w.OpenParent(folder)
		if err != nil {
			return nil, nil //nolint:nilerr // what may not be read has no say
		}
		defer parent.Close()
		parents = append(parents, parent)
	}
	names := strings.Split(filepath.ToSlash(w.Path), "/")
	for i, parent := range slices.Backward(parents) {
		above := path.Join(names[len(names)-1-i:]...) + "/"
		rules, err = w.addRules(rules, parent, path.Clean(strings.Repeat("../", i+1)), above)
		if err != nil {
			return nil, err
		}
	}
	return rules, nil
}
