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
func (t *Tree) ReadContext(ctx context.Context, from io.Reader) error {
	plain, err := decompress(ctx, from, protocol.MaxContextBytes+contextHeaderBytes)
	if err != nil {
		return invalidContext(err)
	}
	defer plain.Close()
	var size protocol.ContextSize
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

// CheckLinks refuses a context with a symbolic link that leads out of it.
func (t *Tree) CheckLinks(ctx context.Context) error {
	return t.root.each("/", func(name string, e *entry) error {
		if e.kind != tar.TypeSymlink {
			return nil
		}
		if _, leaves := t.resolve(name); leaves {
			return protocol.ErrInvalidArchive.Errorf(
				"the link %.200q leads outside the context's folder, to %.200q; remove it, or list it in .dockerignore",
				name[1:], e.target)
		}
		return context.Cause(ctx)
	})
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
