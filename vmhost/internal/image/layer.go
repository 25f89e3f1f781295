package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"
)

const (
	whiteoutPrefix  = ".wh."
	opaqueWhiteout  = ".wh..wh..opq"
	attributePrefix = "SCHILY.xattr."
)

// eachEntry visits the entries of a tar, and stops reading at its end.
func eachEntry(from io.Reader, visit func(header *tar.Header, content io.Reader) error) error {
	in := tar.NewReader(from)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := visit(header, in); err != nil {
			return err
		}
	}
}

// Apply lays an OCI layer, an uncompressed tar, over the tree. It stops reading at the tar's end.
func (t *Tree) Apply(layer io.Reader) error { return t.addTar(layer, true) }

// addTar adds a layer, or else what Save wrote. That has no whiteouts, and its paths
// may be longer, as they are after a write through a symbolic link.
func (t *Tree) addTar(from io.Reader, isLayer bool) error {
	t.layer++
	buffer := make([]byte, 256<<10)
	return eachEntry(from, func(header *tar.Header, content io.Reader) error {
		if err := t.addEntry(header, content, isLayer, buffer); err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
		return nil
	})
}

func (t *Tree) addEntry(header *tar.Header, content io.Reader, isLayer bool, buffer []byte) error {
	if isLayer && max(len(header.Name), len(header.Linkname)) > maxPathBytes {
		return fmt.Errorf("a path may have at most %d bytes", maxPathBytes)
	}
	if err := t.count(0, header.Size, 0); err != nil {
		return err
	}
	dir, name := path.Split(path.Clean("/" + header.Name))
	if header.Typeflag == tar.TypeXGlobalHeader || name == "" {
		return t.count(1, 0, 0) // the overlay's root is not the template's
	}
	if isLayer && strings.HasPrefix(name, whiteoutPrefix) {
		return t.whiteOut(dir, name)
	}
	file, err := t.describe(header)
	if err != nil {
		return err
	}
	if file.kind == tar.TypeReg && header.Typeflag != tar.TypeLink {
		file.content, file.offset = t.spool, t.spooled
		file.size, err = io.CopyBuffer(io.NewOffsetWriter(t.spool, t.spooled), content, buffer)
		t.spooled += file.size
		if err != nil {
			return err
		}
	}
	folder, err := t.walk(dir, true)
	if err == nil {
		_, err = t.put(folder, name, file)
	}
	return err
}

// describe returns the file that a header stands for, less its content.
func (t *Tree) describe(header *tar.Header) (*inode, error) {
	file := &inode{
		kind: header.Typeflag, mode: uint16(header.Mode & 0o7777), uid: uint32(header.Uid), gid: uint32(header.Gid),
		major: uint32(header.Devmajor & 0xfff), minor: uint32(header.Devminor & 0xfffff),
		modified: min(max(header.ModTime.Unix(), 0), math.MaxInt32),
	}
	if min(header.Uid, header.Gid) < 0 || max(header.Uid, header.Gid) >= math.MaxUint32 {
		return nil, errors.New("its owner is out of range")
	}
	switch header.Typeflag {
	case tar.TypeLink:
		dir, name := path.Split(path.Clean("/" + header.Linkname))
		folder, err := t.walk(dir, false)
		if err != nil || folder.children[name] == nil || folder.children[name].kind == tar.TypeDir {
			return nil, fmt.Errorf("it is a hard link to %.200q, which is not a file of the image", header.Linkname)
		}
		folder.children[name].linked = true
		return folder.children[name].inode, nil
	case tar.TypeSymlink:
		file.target = strings.Clone(header.Linkname) // or it would keep all of a large header in memory
		if file.target == "" {
			return nil, errors.New("it is a symbolic link to nothing")
		}
	case tar.TypeGNUSparse, tar.TypeCont:
		file.kind = tar.TypeReg
	case tar.TypeReg, tar.TypeDir, tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
	default:
		return nil, fmt.Errorf("it has the unknown type %q", header.Typeflag)
	}
	text := len(file.target)
	for key, value := range header.PAXRecords {
		// The rest are a build host's labels, an overlay's own notes, or in a form that the disk does not take.
		name, ok := strings.CutPrefix(key, attributePrefix)
		wanted := name == "security.capability" || strings.HasPrefix(name, "user.") && name != "user."
		if !ok || !wanted || len(name) > maxNameBytes {
			continue
		}
		if file.attributes == nil {
			file.attributes = map[string]string{}
		}
		const overhead = 64
		file.attributes[strings.Clone(name)] = strings.Clone(value)
		text += len(name) + len(value) + overhead
	}
	return file, t.count(0, 0, text)
}

// whiteOut hides what earlier layers have put in a folder: one name, or all.
func (t *Tree) whiteOut(dir, mark string) error {
	folder, err := t.walk(dir, false)
	switch {
	case err != nil: // there is nothing to hide
	case mark == opaqueWhiteout:
		t.clear(folder)
	default:
		t.hide(folder, strings.TrimPrefix(mark, whiteoutPrefix))
	}
	return t.count(1, 0, 0)
}

// hide spares what this layer has written, which may come before or after the whiteout.
func (t *Tree) hide(folder *entry, name string) {
	if e := folder.children[name]; e != nil && e.layer == t.layer {
		t.clear(e)
	} else {
		delete(folder.children, name)
	}
}

func (t *Tree) clear(folder *entry) {
	if folder.cleared == t.layer {
		return
	}
	folder.cleared = t.layer
	for name := range folder.children {
		t.hide(folder, name)
	}
}
