package ext4

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
)

const (
	incompatMetaGroups  = 0x10
	descriptorsPerBlock = BlockSize / descriptorSize
	// leastFreeBlocks is what a new last group must have left for files. mke2fs asks for fewer.
	leastFreeBlocks = 128

	groupInodesUnused = 0x1
	groupTableZeroed  = 0x4
)

// Disk is a file system that is not mounted.
type Disk interface {
	io.ReaderAt
	io.WriterAt
}

// CanGrow reports whether a disk of size bytes has room for its file system to grow.
func CanGrow(disk Disk, size int64) (bool, error) {
	g, err := readGrowth(disk, size)
	return err == nil && g.newBlocks > g.oldBlocks, err
}

// Grow makes a file system of image.MakeDisk's fill a disk of size bytes, whose new part is zeros. It moves nothing.
// The journal must be empty. After a failure the disk is of no use.
//
// Linux does not grow a file system without backup superblocks, and an image need not have resize2fs.
func Grow(disk Disk, size int64) error {
	g, err := readGrowth(disk, size)
	if err != nil || g.newBlocks <= g.oldBlocks {
		return err
	}
	if err := g.checkFeatures(); err != nil {
		return err
	}
	oldGroups, newGroups := divideUp(g.oldBlocks, bitsPerBlock), divideUp(g.newBlocks, bitsPerBlock)
	if err := g.fillGroup(oldGroups - 1); err != nil {
		return err
	}
	for group := oldGroups; group < newGroups; group++ {
		if err := g.addGroup(group); err != nil {
			return err
		}
	}
	g.add(0x00, (newGroups-oldGroups)*g.inodesPerGroup)
	g.add(0x10, (newGroups-oldGroups)*g.inodesPerGroup) // those that are free
	g.add(0x04, g.newBlocks-g.oldBlocks)
	le.PutUint32(g.super[0x248:], 0) // the overhead, which Linux then counts again
	if newGroups > g.firstMetaGroup*descriptorsPerBlock {
		le.PutUint32(g.super[0x60:], le.Uint32(g.super[0x60:])|incompatMetaGroups)
		le.PutUint32(g.super[0x104:], uint32(g.firstMetaGroup))
	}
	le.PutUint32(g.super[0x3fc:], checksum(math.MaxUint32, g.super[:0x3fc]))
	_, err = disk.WriteAt(g.super, superblockAt)
	return err
}

// growth is a file system on its way from one size to another.
type growth struct {
	disk                 Disk
	super                []byte
	seed                 uint32 // of every checksum
	oldBlocks, newBlocks int64
	inodesPerGroup       int64
	// firstMetaGroup is how many blocks of descriptors follow the superblock. Each further one lies in the first of
	// the groups that it describes, and the second and the last of those keep room for a copy.
	firstMetaGroup int64
}

func readGrowth(disk Disk, size int64) (*growth, error) {
	super := make([]byte, superblockSize)
	if err := readFull(disk, super, superblockAt); err != nil {
		return nil, err
	}
	g := &growth{
		disk: disk, super: super, seed: checksum(math.MaxUint32, super[0x68:0x78]),
		oldBlocks: int64(le.Uint32(super[0x04:])), newBlocks: size / BlockSize,
		inodesPerGroup: int64(le.Uint32(super[0x28:])),
	}
	g.firstMetaGroup = divideUp(g.oldBlocks, bitsPerBlock*descriptorsPerBlock)
	if le.Uint32(super[0x60:])&incompatMetaGroups != 0 {
		g.firstMetaGroup = int64(le.Uint32(super[0x104:]))
	}
	last := (g.newBlocks - 1) / bitsPerBlock
	isNew := last*bitsPerBlock >= g.oldBlocks
	if isNew && g.blocksIn(last) < g.overhead(last)+leastFreeBlocks {
		g.newBlocks = last * bitsPerBlock
	}
	return g, nil
}

func (g *growth) checkFeatures() error {
	usual := le.Uint32(g.super[0x5c:]) == writtenCompat &&
		le.Uint32(g.super[0x60:])&^incompatMetaGroups == writtenIncompat &&
		le.Uint32(g.super[0x64:]) == writtenRO &&
		le.Uint32(g.super[0x20:]) == bitsPerBlock
	if !usual {
		return fmt.Errorf("%w: its file system is in use, or has been given other features", errors.ErrUnsupported)
	}
	return nil
}

// add changes one of the superblock's counts.
func (g *growth) add(field int, more int64) {
	le.PutUint32(g.super[field:], le.Uint32(g.super[field:])+uint32(more))
}

func (g *growth) blocksIn(group int64) int64 {
	return min(bitsPerBlock, g.newBlocks-group*bitsPerBlock)
}

// descriptorBlocks returns how many a new group starts with.
func (g *growth) descriptorBlocks(group int64) int64 {
	place := group % descriptorsPerBlock
	if group/descriptorsPerBlock >= g.firstMetaGroup && (place <= 1 || place == descriptorsPerBlock-1) {
		return 1
	}
	return 0
}

// overhead returns how many blocks of a new group are not for files: also its two bitmaps and its inodes.
func (g *growth) overhead(group int64) int64 {
	return g.descriptorBlocks(group) + 2 + divideUp(g.inodesPerGroup, inodesPerBlock)
}

func (g *growth) descriptorAt(group int64) int64 {
	meta := group / descriptorsPerBlock
	block := 1 + meta
	if meta >= g.firstMetaGroup {
		block = meta * descriptorsPerBlock * bitsPerBlock
	}
	return block*BlockSize + group%descriptorsPerBlock*descriptorSize
}

// fillGroup gives what was the last group the blocks that it lacked.
func (g *growth) fillGroup(group int64) error {
	had := g.oldBlocks - group*bitsPerBlock
	if had == bitsPerBlock {
		return nil
	}
	descriptor, taken := make([]byte, descriptorSize), make([]byte, BlockSize)
	if err := readFull(g.disk, descriptor, g.descriptorAt(group)); err != nil {
		return err
	}
	if err := readFull(g.disk, taken, int64(le.Uint32(descriptor))*BlockSize); err != nil {
		return err
	}
	return g.free(group, descriptor, taken, had)
}

func (g *growth) addGroup(group int64) error {
	bitmapAt := uint32(group*bitsPerBlock + g.descriptorBlocks(group))
	descriptor := make([]byte, descriptorSize)
	le.PutUint32(descriptor[0x00:], bitmapAt)
	le.PutUint32(descriptor[0x04:], bitmapAt+1) // of inodes
	le.PutUint32(descriptor[0x08:], bitmapAt+2) // the table of inodes
	le.PutUint16(descriptor[0x0e:], uint16(g.inodesPerGroup))
	le.PutUint16(descriptor[0x12:], groupInodesUnused|groupTableZeroed)
	le.PutUint16(descriptor[0x1c:], uint16(g.inodesPerGroup))
	return g.free(group, descriptor, bytes.Repeat([]byte{0xff}, BlockSize), g.overhead(group))
}

// free marks a group's blocks from first on as free, and writes its bitmap and its descriptor.
func (g *growth) free(group int64, descriptor, taken []byte, first int64) error {
	end := g.blocksIn(group)
	for block := first; block < end; block++ {
		taken[block/8] &^= 1 << (block % 8)
	}
	g.add(0x0c, end-first)
	le.PutUint16(descriptor[0x0c:], le.Uint16(descriptor[0x0c:])+uint16(end-first))
	le.PutUint16(descriptor[0x18:], uint16(checksum(g.seed, taken)))
	le.PutUint16(descriptor[0x1e:], 0)
	le.PutUint16(descriptor[0x1e:], uint16(checksum(g.seed, le.AppendUint32(nil, uint32(group)), descriptor)))
	if _, err := g.disk.WriteAt(taken, int64(le.Uint32(descriptor))*BlockSize); err != nil {
		return err
	}
	_, err := g.disk.WriteAt(descriptor, g.descriptorAt(group))
	return err
}
