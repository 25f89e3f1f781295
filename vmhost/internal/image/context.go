package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// contextHeaderBytes is the room for a context's headers, beside its files.
const contextHeaderBytes = 512 << 20

// ReadContext fills an empty tree with a build's context: a tar, packed or not, of files, folders and links, which
// all become root's. It stops at the first entry that is past a limit, or is not inside the context.
// size counts all the tars of one context.
func (t *Tree) ReadContext(ctx context.Context, from io.Reader, size *protocol.ContextSize) error {
	plain, err := decompress(ctx, from, protocol.MaxContextBytes+contextHeaderBytes)
	if err != nil {
		return invalidContext(err)
	}
	defer plain.Close()
	buffer := make([]byte, 256<<10)
	err = eachEntry(plain, func(header *tar.Header, content io.Reader) error {
		if err := size.Add(header.Name, header.Size); err != nil {
			return err
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			return nil
		}
		header.Uid, header.Gid, header.PAXRecords = 0, 0, nil
		err := t.checkContextEntry(header)
		if err == nil {
			err = t.addEntry(header, content, false, buffer)
		}
		if err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
		return nil
	})
	if err == nil {
		_, err = io.Copy(io.Discard, plain) // as far as a checksum
	}
	return invalidContext(err)
}

func invalidContext(err error) error {
	_, ofHost := errors.AsType[*fs.PathError](err)
	_, explained := errors.AsType[*protocol.Problem](err)
	if err == nil || ofHost || explained {
		return err
	}
	return protocol.ErrInvalidArchive.Errorf("the context cannot be used: %v", err)
}

func (t *Tree) checkContextEntry(header *tar.Header) error {
	names := []string{header.Name}
	switch header.Typeflag {
	case tar.TypeLink:
		names = append(names, header.Linkname)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeDir, tar.TypeSymlink:
	default:
		return errors.New("it is not a file, a folder or a link")
	}
	if max(len(header.Name), len(header.Linkname)) > maxPathBytes {
		return fmt.Errorf("a path may have at most %d bytes", maxPathBytes)
	}
	for _, name := range names {
		if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
			return errors.New("it leads outside the context's folder")
		}
		folder := path.Dir(path.Clean("/" + name))
		if plain, _ := t.resolve(folder); plain != folder {
			return errors.New("it goes through a symbolic link")
		}
	}
	return nil
}

// CheckInside refuses a pattern that can be copied from a context only by following a link out of it. A link in a
// folder that is copied is not followed, so it may lead anywhere.
func (t *Tree) CheckInside(ctx context.Context, pattern string) error {
	names, _ := t.Find(ctx, []string{pattern}) // a path that is missing may be so because of a link
	for _, name := range append(names, path.Clean("/"+pattern)) {
		at := "/"
		for part := range strings.SplitSeq(name, "/") {
			at = path.Join(at, part)
			if _, leaves := t.resolve(at); leaves {
				return fmt.Errorf("the link %.200q leads outside the context's folder; put what it leads to in its "+
					"place, take a wider folder as the context, or list the link in .dockerignore", at[1:])
			}
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
	}
	return nil
}

// each visits all that is below a folder, in order of name.
func (e *entry) each(at string, visit func(name string, e *entry) error) error {
	for _, base := range slices.Sorted(maps.Keys(e.children)) {
		child, name := e.children[base], path.Join(at, base)
		if err := visit(name, child); err != nil {
			return err
		}
		if err := child.each(name, visit); err != nil {
			return err
		}
	}
	return nil
}
