package ext4

import "math/bits"

// The shape of a written image, which is that of image.MakeDisk.
const (
	inodeSize      = 256
	extraInodeSize = 32
	descriptorSize = 32
	inodesPerBlock = BlockSize / inodeSize
	blocksPerInode = 4
	journalBlocks  = 1024
	bitsPerBlock   = 8 * BlockSize
)

// Capacity returns how many bytes of data an image of a size is meant to hold. Linux fits a little less in it.
func Capacity(imageBytes int64) int64 {
	blocks := imageBytes / BlockSize
	return (blocks - blocks/blocksPerInode/inodesPerBlock - journalBlocks) * BlockSize
}

// layout is the geometry of an image. It starts with the superblock, the groups' descriptors, their bitmaps of
// blocks and of inodes, their tables of inodes, and the journal. All the rest is for files.
type layout struct {
	blocks, groups                 int64
	blocksPerGroup, inodesPerGroup int64
}

// newLayout returns a layout with at least so many blocks and inodes.
func newLayout(blocks, inodes int64) layout {
	l := layout{blocks: blocks, groups: divideUp(blocks, bitsPerBlock), blocksPerGroup: bitsPerBlock}
	if inodes > l.groups*bitsPerBlock {
		// One block of bits counts a group's inodes, so more inodes take more groups, which are smaller.
		l.groups = divideUp(inodes, bitsPerBlock)
		l.blocksPerGroup = roundUp(divideUp(blocks, l.groups), 8)
		l.blocks = l.groups * l.blocksPerGroup
	}
	inodes = max(inodes, blocks/blocksPerInode)
	l.inodesPerGroup = roundUp(divideUp(inodes, l.groups), inodesPerBlock)
	return l
}

func (l layout) inodes() int64 { return l.groups * l.inodesPerGroup }

func (l layout) blockBitmap(group int64) int64 {
	return 1 + divideUp(l.groups*descriptorSize, BlockSize) + group
}

func (l layout) inodeBitmap(group int64) int64 { return l.blockBitmap(l.groups) + group }

func (l layout) inodeTable(group int64) int64 {
	return l.inodeBitmap(l.groups) + group*l.inodesPerGroup/inodesPerBlock
}

func (l layout) journal() int64 { return l.inodeTable(l.groups) }

// bitmap says which blocks or inodes are taken. It has no end, so that running out shows how much is missing.
type bitmap struct {
	bits []byte
	next int64 // where the search for a free one goes on
}

func (b *bitmap) has(i int64) bool { return i/8 < int64(len(b.bits)) && b.bits[i/8]&(1<<(i%8)) != 0 }

// take reports whether i was free.
func (b *bitmap) take(i int64) bool {
	if b.has(i) {
		return false
	}
	if missing := i/8 + 1 - int64(len(b.bits)); missing > 0 {
		b.bits = append(b.bits, make([]byte, missing)...)
	}
	b.bits[i/8] |= 1 << (i % 8)
	return true
}

func (b *bitmap) release(i int64) { b.bits[i/8] &^= 1 << (i % 8) }

func (b *bitmap) takeNext() int64 {
	for !b.take(b.next) {
		b.next++
	}
	return b.next
}

// group returns a group's bitmap as it is stored, with the bits from count on set, and how many are clear.
func (b *bitmap) group(first, count int64) (block []byte, free int) {
	block = make([]byte, BlockSize)
	copy(block, b.bits[min(first/8, int64(len(b.bits))):])
	for i := count; i < bitsPerBlock; i++ {
		block[i/8] |= 1 << (i % 8)
	}
	for _, eight := range block {
		free += bits.OnesCount8(^eight)
	}
	return block, free
}
