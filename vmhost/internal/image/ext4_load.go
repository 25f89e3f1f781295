package image

import (
	"archive/tar"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
)

// The layout of the disks that WriteExt4 writes.
const (
	blockSize      = 4096
	descriptorSize = 32
	inodeSize      = 256
	rootInode      = 2
)

var (
	le       = binary.LittleEndian
	tarKinds = map[uint16]byte{
		0x1: tar.TypeFifo, 0x2: tar.TypeChar, 0x4: tar.TypeDir,
		0x6: tar.TypeBlock, 0x8: tar.TypeReg, 0xa: tar.TypeSymlink,
	}

	errNotOurs = errors.New("it is not laid out as Berth writes a root disk")
)

// loadExt4 fills an empty tree from a template that has no tar. The files' contents stay where they are.
//
// This is no general reader of ext4. It reads only what WriteExt4 wrote, and no guest
// could write to: every file is one run of blocks, and every folder a plain list.
func (t *Tree) loadExt4(name string) error {
	disk, err := os.Open(name)
	if err != nil {
		return err
	}
	t.disks = append(t.disks, disk)
	l := loader{Tree: t, disk: disk, linked: map[uint32]*inode{}}
	l.descriptors, l.perGroup, err = readGroups(disk)
	if err != nil {
		return err
	}
	t.root.inode, err = l.inode(rootInode)
	if err == nil {
		err = l.folder(t.root)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", RootFile, err)
	}
	return nil
}

type loader struct {
	*Tree
	disk        *os.File
	perGroup    uint32
	descriptors []byte
	linked      map[uint32]*inode // files with several names, by number
}

func (l *loader) read(offset, size int64) ([]byte, error) {
	data := make([]byte, size)
	_, err := l.disk.ReadAt(data, offset)
	return data, err
}

func (l *loader) folder(into *entry) error {
	const headerSize = 8 // the inode, the record's length, the name's, and a type
	list, err := l.read(into.offset, into.size)
	if err != nil {
		return err
	}
	for len(list) > 0 {
		if len(list) < headerSize {
			return errNotOurs
		}
		length, nameEnd := int(le.Uint16(list[4:])), headerSize+int(list[6])
		if length < nameEnd || length > len(list) {
			return errNotOurs
		}
		number, name := le.Uint32(list), string(list[headerSize:nameEnd])
		list = list[length:]
		if number == 0 || name == "." || name == ".." {
			continue
		}
		file, err := l.inode(number)
		if err != nil {
			return err
		}
		child, err := l.put(into, name, file)
		if err == nil && file.kind == tar.TypeDir {
			err = l.folder(child)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) inode(number uint32) (*inode, error) {
	const tableField = 8 // of a group's descriptor
	if file := l.linked[number]; file != nil {
		return file, nil
	}
	descriptor := int((number - 1) / l.perGroup * descriptorSize)
	if descriptor >= len(l.descriptors) {
		return nil, errNotOurs
	}
	table := int64(le.Uint32(l.descriptors[descriptor+tableField:])) * blockSize
	raw, err := l.read(table+int64((number-1)%l.perGroup)*inodeSize, inodeSize)
	if err != nil {
		return nil, err
	}
	// The offsets are those of the kernel's struct ext4_inode.
	file := &inode{
		kind: tarKinds[le.Uint16(raw)>>12], mode: le.Uint16(raw) & 0o7777,
		modified: int64(int32(le.Uint32(raw[0x10:]))),
		uid:      uint32(le.Uint16(raw[0x02:])) | uint32(le.Uint16(raw[0x78:]))<<16,
		gid:      uint32(le.Uint16(raw[0x18:])) | uint32(le.Uint16(raw[0x7a:]))<<16,
		size:     int64(le.Uint32(raw[0x04:])) | int64(le.Uint32(raw[0x6c:]))<<32, content: l.disk,
	}
	if le.Uint16(raw[0x1a:]) > 1 && file.kind != tar.TypeDir {
		l.linked[number] = file
		file.linked = true
	}
	if err := l.count(0, file.size, 0); err != nil {
		return nil, err
	}
	if err := l.locate(file, raw[0x28:0x64]); err != nil {
		return nil, err
	}
	const inlineAt, blockHeaderSize = 0x9c, 32
	file.readAttributes(raw[inlineAt:], 0)
	if block := le.Uint32(raw[0x68:]); block != 0 {
		raw, err = l.read(int64(block)*blockSize, blockSize)
		if err != nil {
			return nil, err
		}
		file.readAttributes(raw, blockHeaderSize)
	}
	return file, nil
}

// locate reads the part of an inode that holds a device's number, a short link, or the root of a tree of extents.
func (l *loader) locate(file *inode, root []byte) (err error) {
	switch {
	case file.kind == 0:
		return errNotOurs
	case file.kind == tar.TypeChar || file.kind == tar.TypeBlock:
		device := le.Uint32(root[4:])
		file.major, file.minor = device>>8&0xfff, device&0xff|device>>12&^0xff
		return nil
	case file.kind == tar.TypeSymlink && file.size < int64(len(root)):
		file.target = string(root[:file.size])
		return nil
	case file.size == 0:
		return nil
	}
	const depthField, firstLeafField, firstStartField = 6, 16, 20
	if le.Uint16(root[depthField:]) > 0 {
		root, err = l.read(int64(le.Uint32(root[firstLeafField:]))*blockSize, blockSize)
		if err != nil {
			return err
		}
	}
	file.offset = int64(le.Uint32(root[firstStartField:])) * blockSize
	if file.kind == tar.TypeSymlink {
		root, err = l.read(file.offset, file.size)
		file.target = string(root)
	}
	return err
}

var attributeSpaces = map[byte]string{1: "user.", 6: "security."}

// readAttributes takes the list that starts at an offset in area.
func (file *inode) readAttributes(area []byte, at int) {
	const entrySize = 16
	for ; at+entrySize < len(area) && area[at] != 0; at += entrySize + (int(area[at])+3)&^3 {
		nameEnd, start := at+entrySize+int(area[at]), int(le.Uint16(area[at+2:]))
		end := start + int(le.Uint32(area[at+8:]))
		if space := attributeSpaces[area[at+1]]; space != "" && max(nameEnd, end) <= len(area) {
			if file.attributes == nil {
				file.attributes = map[string]string{}
			}
			file.attributes[space+string(area[at+entrySize:nameEnd])] = string(area[start:end])
		}
	}
}
