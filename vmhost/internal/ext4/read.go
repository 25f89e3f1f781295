package ext4

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// ErrDamaged is the error of an image that Linux did not leave as it is.
var ErrDamaged = errors.New("the ext4 file system is damaged")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// Image is what [Read] found.
type Image struct {
	Root *File

	uuid, hashSeed [16]byte
}

// Read returns the files of an image of size bytes, as they are once its journal is replayed. Their content stays
// in the image, which is never written. They hold no more data than the image is long.
func Read(image io.ReaderAt, size int64) (*Image, error) {
	r := &reader{image: image, files: map[uint32]*File{}, sharedAttributes: map[int64]map[string]string{}}
	if err := r.readSuperblock(size); err != nil {
		return nil, err
	}
	if r.needsReplay {
		replayed, err := r.replayJournal()
		if err != nil {
			return nil, fmt.Errorf("replay the journal: %w", err)
		}
		r.image = replayed
		if err := r.readSuperblock(size); err != nil {
			return nil, err
		}
	}
	root, err := r.file(rootInode, 0)
	if err != nil {
		return nil, err
	}
	if root.Type() != TypeDir {
		return nil, damaged("its root is not a folder")
	}
	return &Image{Root: root, uuid: r.uuid, hashSeed: r.hashSeed}, nil
}

type reader struct {
	image io.ReaderAt

	// From the superblock.
	blocks, inodes, inodesPerGroup int64
	inodeSize, descriptorSize      int64
	needsReplay                    bool
	uuid, hashSeed                 [16]byte

	unclaimed        int64 // how many more blocks files may have
	names            int
	files            map[uint32]*File
	sharedAttributes map[int64]map[string]string // by block
}

func (r *reader) readSuperblock(size int64) error {
	super, err := r.read(superblockAt, superblockSize)
	if err != nil {
		return err
	}
	if le.Uint16(super[0x38:]) != magic {
		return damaged("it has no superblock")
	}
	if err := checkFeatures(super); err != nil {
		return err
	}
	incompat := le.Uint32(super[0x60:])
	r.needsReplay = incompat&incompatRecover != 0
	r.inodes = int64(le.Uint32(super[0x00:]))
	r.blocks = int64(le.Uint32(super[0x04:]))
	r.inodesPerGroup = int64(le.Uint32(super[0x28:]))
	r.inodeSize = int64(le.Uint16(super[0x58:]))
	r.descriptorSize = descriptorSize
	if incompat&incompat64Bit != 0 {
		r.descriptorSize = int64(le.Uint16(super[0xfe:]))
	}
	r.uuid = [16]byte(super[0x68:])
	r.hashSeed = [16]byte(super[0xec:])
	r.unclaimed = r.blocks
	if r.blocks > size/BlockSize {
		return damaged("it claims %d blocks, and has %d", r.blocks, size/BlockSize)
	}
	if r.inodesPerGroup == 0 || r.inodeSize < inodeSize || r.inodeSize > BlockSize {
		return damaged("its groups have %d inodes of %d bytes", r.inodesPerGroup, r.inodeSize)
	}
	return nil
}

func checkFeatures(super []byte) error {
	const knownIncompat = writtenIncompat | incompatRecover | incompat64Bit | incompatChecksumSeed
	const knownRO = writtenRO | roGroupChecksum | roReadOnly | roOrphans
	incompat := le.Uint32(super[0x60:]) &^ knownIncompat
	ro := le.Uint32(super[0x64:]) &^ knownRO
	if incompat != 0 || ro != 0 {
		return fmt.Errorf("%w: the ext4 file system has features that only Linux reads (incompat %#x, ro_compat %#x)",
			errors.ErrUnsupported, incompat, ro)
	}
	if 1024<<le.Uint32(super[0x18:]) != BlockSize {
		return fmt.Errorf("%w: the ext4 file system's blocks are not of %d bytes", errors.ErrUnsupported, BlockSize)
	}
	return nil
}

func (r *reader) read(offset, size int64) ([]byte, error) {
	data := make([]byte, size)
	err := readFull(r.image, data, offset)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, damaged("it ends before byte %d", offset+size)
	}
	return data, err
}

// claim counts blocks as a file's. No block has two owners, so this bounds all work by the image's size.
func (r *reader) claim(at, count int64) error {
	if at+count > r.blocks {
		return damaged("block %d is past its end", at+count-1)
	}
	r.unclaimed -= count
	if r.unclaimed < 0 {
		return damaged("its files have more blocks than it has")
	}
	return nil
}

// mapBlock reads a block that describes a file.
func (r *reader) mapBlock(f *File, at int64) ([]byte, error) {
	if err := r.claim(at, 1); err != nil {
		return nil, err
	}
	f.mapBlocks = append(f.mapBlocks, at)
	return r.read(at*BlockSize, BlockSize)
}

func (r *reader) inode(number uint32) ([]byte, error) {
	index := int64(number) - 1
	if index >= r.inodes {
		return nil, damaged("it has no inode %d", number)
	}
	descriptor, err := r.read(BlockSize+index/r.inodesPerGroup*r.descriptorSize, descriptorSize)
	if err != nil {
		return nil, err
	}
	table := int64(le.Uint32(descriptor[0x08:]))
	return r.read(table*BlockSize+index%r.inodesPerGroup*r.inodeSize, r.inodeSize)
}

// file reads an inode and all that is under it.
func (r *reader) file(number uint32, depth int) (*File, error) {
	if f := r.files[number]; f != nil {
		if f.Type() == TypeDir {
			return nil, damaged("folder %d has two names", number)
		}
		return f, nil
	}
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	raw, err := r.inode(number)
	if err != nil {
		return nil, err
	}
	f := &File{
		Mode:     le.Uint16(raw[0x00:]),
		UID:      uint32(le.Uint16(raw[0x02:])) | uint32(le.Uint16(raw[0x78:]))<<16,
		GID:      uint32(le.Uint16(raw[0x18:])) | uint32(le.Uint16(raw[0x7a:]))<<16,
		Modified: modified(raw),
		number:   number,
	}
	r.files[number] = f
	if err := r.readAttributes(f, raw); err != nil {
		return nil, err
	}
	switch f.Type() {
	case TypeRegular:
		err = r.readMap(f, raw)
	case TypeDir:
		err = r.readFolder(f, raw, depth)
	case TypeSymlink:
		err = r.readTarget(f, raw)
	case TypeChar, TypeBlock:
		f.Major, f.Minor = deviceNumber(raw[mapAt:])
	case TypeFIFO, TypeSocket:
	default:
		err = damaged("inode %d is of no known type", number)
	}
	return f, err
}

func modified(raw []byte) time.Time {
	seconds := int64(int32(le.Uint32(raw[0x10:])))
	if le.Uint16(raw[0x80:]) < 0x8c-0x80 {
		return time.Unix(seconds, 0)
	}
	extra := int64(le.Uint32(raw[0x88:]))
	return time.Unix(seconds+extra&3<<32, extra>>2)
}

func deviceNumber(field []byte) (major, minor uint32) {
	if short := le.Uint32(field); short != 0 {
		return short >> 8 & 0xff, short & 0xff
	}
	long := le.Uint32(field[4:])
	return long >> 8 & 0xfff, long&0xff | long>>12&^0xff
}

func (r *reader) readTarget(f *File, raw []byte) error {
	size := le.Uint32(raw[0x04:])
	if size == 0 || size >= BlockSize {
		return damaged("link %d has a target of %d bytes", f.number, size)
	}
	target := make([]byte, size)
	if size < mapSize {
		copy(target, raw[mapAt:])
	} else {
		if err := r.readMap(f, raw); err != nil {
			return err
		}
		if err := readFull(f, target, 0); err != nil {
			return err
		}
	}
	if slices.Contains(target, 0) {
		return damaged("link %d has a zero in its target", f.number)
	}
	f.Target = string(target)
	f.Size = 0
	return nil
}

// readFolder reads a hashed folder as a list, in which its index looks like deleted entries.
func (r *reader) readFolder(f *File, raw []byte, depth int) error {
	if err := r.readMap(f, raw); err != nil {
		return err
	}
	f.Size = 0
	for _, run := range f.Runs {
		for at := run.At; at < run.At+run.Count; at++ {
			block, err := r.read(at*BlockSize, BlockSize)
			if err != nil {
				return err
			}
			if err := r.readEntries(f, block, depth); err != nil {
				return err
			}
		}
	}
	slices.SortFunc(f.Entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return checkNames(f.Entries)
}

func (r *reader) readEntries(folder *File, list []byte, depth int) error {
	for len(list) > 0 {
		if len(list) < entryHeaderSize {
			return damaged("folder %d has a broken entry", folder.number)
		}
		number := le.Uint32(list)
		length := int(le.Uint16(list[4:]))
		nameEnd := entryHeaderSize + int(list[6])
		if length < nameEnd || length > len(list) {
			return damaged("folder %d has a broken entry", folder.number)
		}
		name := string(list[entryHeaderSize:nameEnd])
		list = list[length:]
		if number == 0 || name == "." || name == ".." {
			continue
		}
		r.names++
		if r.names > MaxNames {
			return errTooManyNames
		}
		child, err := r.file(number, depth+1)
		if err != nil {
			return err
		}
		folder.Entries = append(folder.Entries, Entry{name, child})
	}
	return nil
}

var (
	errTooDeep      = fmt.Errorf("folders are nested more than %d deep", MaxDepth)
	errTooManyNames = fmt.Errorf("there are more than %d files", MaxNames)
)

// checkNames refuses entries that are out of order, or that a folder cannot have.
func checkNames(entries []Entry) error {
	previous := ""
	for _, e := range entries {
		special := e.Name == "." || e.Name == ".." || strings.ContainsAny(e.Name, "/\x00")
		if special || e.Name <= previous || len(e.Name) > maxNameBytes {
			return damaged("a folder cannot have the name %.80q, or has it twice", e.Name)
		}
		previous = e.Name
	}
	return nil
}
