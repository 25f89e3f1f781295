//go:build linux

package erofs

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
)

// The sizes and offsets in this file are those of Linux's fs/erofs/erofs_fs.h.
const (
	superblockAt = 1024
	magic        = 0xe0f5e1e2
	blockBits    = 12
	inodeSize    = 64 // an extended one
	// An inode's number is its place among slots of this size. The first inode is left out, so that none is 0.
	slotSize   = 32
	direntSize = 12
)

var le = binary.LittleEndian

// Close writes the folders' lists, the inodes and the superblock, which make the image whole.
func (w *Writer) Close() error {
	inodes := w.number()
	for _, file := range inodes {
		if file.kind != tar.TypeDir {
			continue
		}
		if err := w.write(file, bytes.NewReader(file.list())); err != nil {
			return err
		}
	}
	table := make([]byte, inodeSize, inodeSize*(len(inodes)+1))
	for _, file := range inodes {
		table = append(table, file.encode()...)
	}
	tableBlock := w.blocks
	if _, err := w.out.WriteAt(table, tableBlock*blockSize); err != nil {
		return err
	}
	if err := w.take(int64(len(table))); err != nil {
		return err
	}

	super := make([]byte, 128)
	le.PutUint32(super, magic)
	super[12] = blockBits
	le.PutUint16(super[14:], uint16(w.root.number))
	le.PutUint64(super[16:], uint64(len(inodes)))
	le.PutUint32(super[36:], uint32(w.blocks))
	le.PutUint32(super[40:], uint32(tableBlock))
	// gVisor compares superblocks at a restore, so with this as the UUID it notices any other layout.
	layout := sha256.Sum256(table)
	copy(super[48:64], layout[:])
	if _, err := w.out.WriteAt(super, superblockAt); err != nil {
		return err
	}
	return w.out.Truncate(w.blocks * blockSize)
}

// number returns the inodes in the order of their numbers, and counts their links.
func (w *Writer) number() []*inode {
	var inodes []*inode
	name := func(file, parent *inode) {
		file.links++
		if file.kind == tar.TypeDir {
			file.parent = parent
			file.links++ // its own "."
			if parent != file {
				parent.links++
			}
		}
		if file.number == 0 {
			inodes = append(inodes, file)
			file.number = uint64(len(inodes)) * inodeSize / slotSize
		}
	}
	name(w.root, w.root)
	for i := 0; i < len(inodes); i++ {
		folder := inodes[i]
		for _, child := range slices.Sorted(maps.Keys(folder.children)) {
			name(folder.children[child], folder)
		}
	}
	return inodes
}

// list returns a folder's content: blocks that each hold some entries and then their names, all sorted by name.
func (file *inode) list() (content []byte) {
	entries := maps.Clone(file.children)
	entries["."], entries[".."] = file, file.parent
	names := slices.Sorted(maps.Keys(entries))
	for len(names) > 0 {
		content = append(content, make([]byte, -len(content)&(blockSize-1))...)
		count := 0
		for used := 0; count < len(names) && used+direntSize+len(names[count]) <= blockSize; count++ {
			used += direntSize + len(names[count])
		}
		nameAt := count * direntSize
		for _, name := range names[:count] {
			content = le.AppendUint64(content, entries[name].number)
			content = le.AppendUint16(content, uint16(nameAt))
			content = append(content, kinds[entries[name].kind].listed, 0)
			nameAt += len(name)
		}
		for _, name := range names[:count] {
			content = append(content, name...)
		}
		names = names[count:]
	}
	return content
}

func (file *inode) encode() []byte {
	const extendedAndPlain = 1
	raw := make([]byte, inodeSize)
	le.PutUint16(raw, extendedAndPlain)
	le.PutUint16(raw[4:], kinds[file.kind].mode|file.mode)
	le.PutUint64(raw[8:], uint64(file.size))
	le.PutUint32(raw[16:], file.address)
	le.PutUint32(raw[20:], uint32(file.number))
	le.PutUint32(raw[24:], file.uid)
	le.PutUint32(raw[28:], file.gid)
	le.PutUint64(raw[32:], uint64(max(0, file.modified.Unix())))
	le.PutUint32(raw[40:], uint32(file.modified.Nanosecond()))
	le.PutUint32(raw[44:], file.links)
	return raw
}
