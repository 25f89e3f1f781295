package image

import (
	"archive/tar"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// pathOverhead is what a path takes in a list, beside its text.
const pathOverhead = 32

func hasWildcard(pattern string) bool { return strings.ContainsAny(pattern, `*?[`) }

// Find returns the paths that patterns stand for. One with a wildcard may stand for none.
func (t *Tree) Find(ctx context.Context, patterns []string) (names []string, err error) {
	room := maxTreeText
	for _, pattern := range patterns {
		found := []string{path.Clean("/" + pattern)}
		if hasWildcard(pattern) {
			found, err = t.glob(ctx, found[0], &room)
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

// glob takes the bytes of each path that it tries from room.
func (t *Tree) glob(ctx context.Context, pattern string, room *int) ([]string, error) {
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
					*room -= len(name) + len(child) + pathOverhead
				}
				if *room < 0 {
					return nil, fmt.Errorf("the sources, as far as %.200q, match too many paths", pattern)
				}
			}
		}
		found = next
	}
	return found, nil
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
