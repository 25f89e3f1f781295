//go:build linux

package agent

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/filetree"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	// pageText bounds the names or the lines of a page. Even escaped, they fit one message.
	pageText = 192 << 10
	// pageTime is how long a list or a search goes on before it answers with what it has.
	pageTime = 10 * time.Second
)

// errPageEnded stops a walk that the next page goes on with.
var errPageEnded = errors.New("the page has ended")

var errBadCursor = protocol.ErrInvalidRequest.Errorf("the cursor is not a next_cursor from an earlier page")

// walker returns one for the request's filter, which stops once the caller has left.
// All that it can reach is allowed, since the folder is and no link is followed.
func (r fileRequest) walker(dir folder, skipped *protocol.SkippedFiles) (filetree.Walker, error) {
	exclude, err := filetree.ParseGlobs("exclude", r.Exclude)
	openParent := func(path string) (*os.Root, error) {
		parent, err := openFolder(r.exportable, path)
		return parent.Root, err
	}
	return filetree.Walker{
		Filter: filetree.Filter{Exclude: exclude, Gitignore: r.Gitignore, Path: dir.real, OpenParent: openParent},
		Before: func(string) error { return r.transfer.Err() },
		Skip: func(name string, why error) error {
			skipped.Skip(filetree.Skipped(filepath.Join(dir.real, name), why))
			return nil
		},
	}, err
}

// parseCursor returns the name at which a page starts. It is in quotes, since a name need not be UTF-8.
func parseCursor(cursor string) (string, error) {
	name, err := strconv.Unquote(cmp.Or(cursor, `""`))
	if err != nil {
		return "", errBadCursor
	}
	return name, nil
}

// list also finds: that is a recursive list with globs.
func (r fileRequest) list() (guest.Reply, error) {
	globs, err := filetree.ParseGlobs("glob", r.Globs)
	if err != nil {
		return guest.Reply{}, err
	}
	dir, err := openFolder(r.exportable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer dir.Close()
	list := &protocol.FileList{Files: []protocol.FileInfo{}}
	w, err := r.walker(dir, &list.SkippedFiles)
	if err != nil {
		return guest.Reply{}, err
	}
	if w.From, err = parseCursor(r.Cursor); err != nil {
		return guest.Reply{}, err
	}
	w.Depth = r.Depth
	if r.Op == guest.OpList && !r.Recursive {
		w.Depth = 1
	}
	endPage := func(next string) error {
		list.NextCursor = strconv.QuoteToASCII(next)
		return errPageEnded
	}
	deadline := time.Now().Add(pageTime)
	w.Before = func(name string) error {
		if name != w.From && time.Now().After(deadline) {
			return endPage(name)
		}
		return r.transfer.Err()
	}
	var text int
	w.Visit = func(e filetree.Entry) (err error) {
		if globs != nil && !globs.Match(e.Name, e.Info.IsDir()) {
			return nil
		}
		if len(list.Files) == r.PageSize() || text > pageText {
			return endPage(e.Name)
		}
		info := describe(filepath.Join(dir.real, e.Name), e.Info)
		if info.Type == protocol.TypeSymlink {
			info.Target, _ = e.Parent.Readlink(info.Name) // as ls does, show one of /proc that keeps its target hidden
		}
		r.details.addTo(info)
		list.Files = append(list.Files, *info)
		text += info.Weight()
		return nil
	}
	if err := w.Walk(dir.Root); err != nil && !errors.Is(err, errPageEnded) {
		return guest.Reply{}, err
	}
	return guest.Reply{List: list}, nil
}
