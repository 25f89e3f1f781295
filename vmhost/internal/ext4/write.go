package ext4

import (
	"bytes"
	"cmp"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"time"
)

// The features of a written image.
const (
	writtenCompat   = compatJournal | compatAttributes | compatDirIndex | compatSparseSuper2
	writtenIncompat = incompatFileType | incompatExtents | incompatFlexGroups
	writtenRO       = roSparseSuper | roLargeFile | roHugeFile | roDirLinks | roExtraSize | roChecksums
)

// Options says what image [Write] makes.
type Options struct {
	// Size is the image's, in bytes. It is exceeded, up to MaxSize, by as much as the files need.
	Size, MaxSize int64
	// Previous, unless nil, is an earlier image of the same files. What they still have stays in its place, so
	// that the two images differ in few blocks.
	Previous *Image
}

// Write makes an image of the folder root, and returns its size. It writes no block of zeros, so to must be empty,
// and be given that size afterwards. The same arguments give the same bytes.
//
// A file's times of access and of change are written as its time of modification.
func Write(to io.WriterAt, root *File, options Options) (int64, error) {
	if root.Type() != TypeDir {
		return 0, errors.New("the root of an image must be a folder")
	}
	previous := cmp.Or(options.Previous, &Image{Root: noFile, uuid: [16]byte{1}})
	p, err := newPlan(root, previous)
	if err != nil {
		return 0, err
	}
	if err := p.place(options.Size/BlockSize, options.MaxSize/BlockSize); err != nil {
		return 0, err
	}
	w := &writer{plan: p, to: to, uuid: previous.uuid, buffer: make([]byte, copyBlocks*BlockSize)}
	w.seed = checksum(math.MaxUint32, w.uuid[:])
	journal := w.addJournal()
	if err := w.writeInodes(); err != nil {
		return 0, err
	}
	return p.blocks * BlockSize, w.writeGroups(journal)
}

type writer struct {
	*plan
	to     io.WriterAt
	uuid   [16]byte
	seed   uint32 // of every checksum
	buffer []byte
}

// checksum continues a CRC32C as Linux does, with no inversion.
func checksum(sum uint32, parts ...[]byte) uint32 {
	for _, part := range parts {
		sum = ^crc32.Update(^sum, crc32.MakeTable(crc32.Castagnoli), part)
	}
	return sum
}

// inodeSeed covers an inode's number and its generation, which is zero.
func (w *writer) inodeSeed(n *inode) uint32 {
	return checksum(w.seed, le.AppendUint64(nil, uint64(n.number)))
}

// writeBlocks writes whole blocks, but for those of zeros.
func (w *writer) writeBlocks(at int64, data []byte) error {
	start := 0
	for end := 0; end <= len(data); end += BlockSize {
		if end < len(data) && !isZero(data[end:end+BlockSize]) {
			continue
		}
		if start < end {
			if _, err := w.to.WriteAt(data[start:end], at*BlockSize+int64(start)); err != nil {
				return err
			}
		}
		start = end + BlockSize
	}
	return nil
}

func (w *writer) addJournal() *inode {
	file := &File{
		Mode: TypeRegular | 0o600, Modified: time.Unix(0, 0),
		Size: journalBlocks * BlockSize, Runs: []Run{{Count: 1}}, Source: bytes.NewReader(emptyJournal(w.uuid)),
	}
	n := &inode{
		file: file, links: 1, size: file.Size, number: journalInode,
		runs: []Run{{At: w.journal(), Count: journalBlocks}},
	}
	w.inodes = append(w.inodes, n)
	return n
}

// writeInodes writes the tables of inodes block by block, and all that each inode points to.
func (w *writer) writeInodes() error {
	slices.SortFunc(w.inodes, func(a, b *inode) int { return cmp.Compare(a.number, b.number) })
	table := make([]byte, BlockSize)
	for i, n := range w.inodes {
		block := (n.number - 1) / inodesPerBlock
		if err := w.writeInode(n, table[(n.number-1)%inodesPerBlock*inodeSize:][:inodeSize]); err != nil {
			return err
		}
		if i+1 < len(w.inodes) && (w.inodes[i+1].number-1)/inodesPerBlock == block {
			continue
		}
		if err := w.writeBlocks(w.inodeTable(0)+int64(block), table); err != nil {
			return err
		}
		clear(table)
	}
	return nil
}

func (w *writer) writeInode(n *inode, raw []byte) error {
	f := n.file
	blocks := int64(len(n.mapBlocks))
	for _, run := range n.runs {
		blocks += run.Count
	}
	le.PutUint16(raw[0x00:], f.Mode)
	le.PutUint16(raw[0x02:], uint16(f.UID))
	le.PutUint32(raw[0x04:], uint32(n.size))
	le.PutUint16(raw[0x18:], uint16(f.GID))
	le.PutUint16(raw[0x1a:], uint16(n.links))
	le.PutUint32(raw[0x1c:], uint32(blocks*BlockSize/512))
	le.PutUint32(raw[0x6c:], uint32(n.size>>32))
	le.PutUint16(raw[0x78:], uint16(f.UID>>16))
	le.PutUint16(raw[0x7a:], uint16(f.GID>>16))
	le.PutUint16(raw[0x80:], extraInodeSize)
	putTimes(raw, f.Modified)
	if err := w.writeContent(n, raw); err != nil {
		return err
	}
	if err := w.writeAttributes(n, raw); err != nil {
		return err
	}
	sum := checksum(w.inodeSeed(n), raw)
	le.PutUint16(raw[0x7c:], uint16(sum))
	le.PutUint16(raw[0x82:], uint16(sum>>16))
	return nil
}

// putTimes writes the times of access, change, modification and creation. Like Linux, it clamps them to 1901-2446.
func putTimes(raw []byte, t time.Time) {
	seconds := min(max(t.Unix(), math.MinInt32), math.MaxInt32+3<<32)
	epoch := (seconds - int64(int32(seconds))) >> 32
	for _, field := range [][2]int{{0x08, 0x8c}, {0x0c, 0x84}, {0x10, 0x88}, {0x90, 0x94}} {
		le.PutUint32(raw[field[0]:], uint32(seconds))
		le.PutUint32(raw[field[1]:], uint32(epoch)|uint32(t.Nanosecond())<<2)
	}
}

func (w *writer) writeContent(n *inode, raw []byte) error {
	f := n.file
	root := raw[mapAt : mapAt+mapSize]
	flags := uint32(flagExtents)
	var content io.ReaderAt = f
	switch f.Type() {
	case TypeFIFO, TypeSocket:
		return nil
	case TypeChar, TypeBlock:
		le.PutUint32(root[4:], f.Minor&0xff|f.Major&0xfff<<8|f.Minor&^0xff<<12)
		return nil
	case TypeSymlink:
		if len(n.runs) == 0 {
			copy(root, f.Target)
			return nil
		}
		content = bytes.NewReader([]byte(f.Target))
	case TypeDir:
		content = bytes.NewReader(n.listing.encode(w.inodeSeed(n)))
		if n.listing.leaves != nil {
			flags |= flagIndexed
		}
	}
	le.PutUint32(raw[0x20:], flags)
	if err := w.copyRuns(n, content); err != nil {
		return err
	}
	return w.writeExtents(n, root)
}

func (w *writer) copyRuns(n *inode, content io.ReaderAt) error {
	for _, run := range n.runs {
		for done := int64(0); done < run.Count; done += copyBlocks {
			data := w.buffer[:min(run.Count-done, copyBlocks)*BlockSize]
			offset := (run.Block + done) * BlockSize
			filled := min(int64(len(data)), n.size-offset)
			if err := readFull(content, data[:filled], offset); err != nil {
				return err
			}
			clear(data[filled:])
			if err := w.writeBlocks(run.At+done, data); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeGroups writes all that comes before the tables of inodes.
func (w *writer) writeGroups(journal *inode) error {
	const tableZeroed = 0x4 // or Linux would write it out after mounting
	folders := make([]uint16, w.groups)
	lastUsed := make([]int64, w.groups)
	for _, n := range w.inodes {
		index := int64(max(n.number, firstInode-1)) - 1
		lastUsed[index/w.inodesPerGroup] = index%w.inodesPerGroup + 1
		if n.file.Type() == TypeDir {
			folders[index/w.inodesPerGroup]++
		}
	}
	head := make([]byte, w.inodeTable(0)*BlockSize)
	var freeBlocks, freeInodes int
	for group := range w.groups {
		first := group * w.blocksPerGroup
		blockBits, blocks := w.usedBlocks.group(first, min(w.blocksPerGroup, w.blocks-first))
		inodeBits, inodes := w.usedInodes.group(group*w.inodesPerGroup, w.inodesPerGroup)
		copy(head[w.blockBitmap(group)*BlockSize:], blockBits)
		copy(head[w.inodeBitmap(group)*BlockSize:], inodeBits)
		freeBlocks += blocks
		freeInodes += inodes

		d := head[BlockSize+group*descriptorSize:][:descriptorSize]
		le.PutUint32(d[0x00:], uint32(w.blockBitmap(group)))
		le.PutUint32(d[0x04:], uint32(w.inodeBitmap(group)))
		le.PutUint32(d[0x08:], uint32(w.inodeTable(group)))
		le.PutUint16(d[0x0c:], uint16(blocks))
		le.PutUint16(d[0x0e:], uint16(inodes))
		le.PutUint16(d[0x10:], folders[group])
		le.PutUint16(d[0x12:], tableZeroed)
		le.PutUint16(d[0x18:], uint16(checksum(w.seed, blockBits[:w.blocksPerGroup/8])))
		le.PutUint16(d[0x1a:], uint16(checksum(w.seed, inodeBits[:w.inodesPerGroup/8])))
		le.PutUint16(d[0x1c:], uint16(w.inodesPerGroup-lastUsed[group]))
		le.PutUint16(d[0x1e:], uint16(checksum(w.seed, le.AppendUint32(nil, uint32(group)), d)))
	}
	w.putSuperblock(head[superblockAt:][:superblockSize], freeBlocks, freeInodes, journal)
	return w.writeBlocks(0, head)
}

func (w *writer) putSuperblock(super []byte, freeBlocks, freeInodes int, journal *inode) {
	const attributesAndACLs, unsignedHash = 0xc, 0x2
	le.PutUint32(super[0x00:], uint32(w.layout.inodes()))
	le.PutUint32(super[0x04:], uint32(w.blocks))
	le.PutUint32(super[0x0c:], uint32(freeBlocks))
	le.PutUint32(super[0x10:], uint32(freeInodes))
	le.PutUint32(super[0x18:], 2) // a block is 1024<<2 bytes
	le.PutUint32(super[0x1c:], 2) // and so is a cluster
	le.PutUint32(super[0x20:], uint32(w.blocksPerGroup))
	le.PutUint32(super[0x24:], uint32(w.blocksPerGroup))
	le.PutUint32(super[0x28:], uint32(w.inodesPerGroup))
	le.PutUint16(super[0x36:], math.MaxUint16) // no check is due after any number of mounts
	le.PutUint16(super[0x38:], magic)
	le.PutUint16(super[0x3a:], 1) // it is clean
	le.PutUint16(super[0x3c:], 1) // Linux goes on after an error
	le.PutUint32(super[0x4c:], 1) // the revision
	le.PutUint32(super[0x54:], firstInode)
	le.PutUint16(super[0x58:], inodeSize)
	le.PutUint32(super[0x5c:], writtenCompat)
	le.PutUint32(super[0x60:], writtenIncompat)
	le.PutUint32(super[0x64:], writtenRO)
	copy(super[0x68:], w.uuid[:])
	le.PutUint32(super[0xe0:], journalInode)
	copy(super[0xec:], w.hashSeed[:])
	super[0xfc] = hashHalfMD4
	super[0xfd] = 1 // there is a copy of the journal's extents and size
	le.PutUint32(super[0x100:], attributesAndACLs)
	putExtentNode(super[0x10c:][:mapSize], encodeExtents(journal.runs), 0)
	le.PutUint32(super[0x14c:], uint32(journal.size))
	le.PutUint16(super[0x15c:], extraInodeSize)
	le.PutUint16(super[0x15e:], extraInodeSize)
	le.PutUint32(super[0x160:], unsignedHash)
	super[0x174] = 12 // 1<<12 groups keep their tables together
	super[0x175] = 1  // checksums are CRC32C
	le.PutUint32(super[0x3fc:], checksum(math.MaxUint32, super[:0x3fc]))
}
