package ext4

import "slices"

const (
	maxExtentDepth  = 5
	extentsPerInode = mapSize/extentSize - 1
	extentsPerBlock = BlockSize/extentSize - 1
)

// readMap finds the size and the blocks of an inode.
func (r *reader) readMap(f *File, raw []byte) error {
	size := uint64(le.Uint32(raw[0x04:])) | uint64(le.Uint32(raw[0x6c:]))<<32
	if size > maxFileBytes {
		return damaged("inode %d is %d bytes long", f.number, size)
	}
	f.Size = int64(size)
	f.Source = r.image
	root := raw[mapAt : mapAt+mapSize]
	if le.Uint32(raw[0x20:])&flagExtents != 0 {
		return r.readExtents(f, root, maxExtentDepth)
	}
	// A guest gets the map of ext2 with chattr -e: twelve blocks, and then trees of one, two and three levels.
	const direct = 12
	block := int64(0)
	span := int64(1)
	for i := range mapSize / 4 {
		if i >= direct {
			span *= pointersPerBlock
		}
		if err := r.readPointer(f, le.Uint32(root[4*i:]), block, span); err != nil {
			return err
		}
		block += span
	}
	return nil
}

const pointersPerBlock = BlockSize / 4

// readPointer follows a pointer that stands for span blocks of a file, from block on.
func (r *reader) readPointer(f *File, pointer uint32, block, span int64) error {
	if pointer == 0 {
		return nil
	}
	if span == 1 {
		return r.addRun(f, Run{Block: block, At: int64(pointer), Count: 1})
	}
	pointers, err := r.mapBlock(f, int64(pointer))
	if err != nil {
		return err
	}
	span /= pointersPerBlock
	for i := range int64(pointersPerBlock) {
		if err := r.readPointer(f, le.Uint32(pointers[4*i:]), block+i*span, span); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readExtents(f *File, node []byte, maxDepth int) error {
	count := int(le.Uint16(node[2:]))
	depth := int(le.Uint16(node[6:]))
	if le.Uint16(node) != extentMagic || depth > maxDepth || (count+1)*extentSize > len(node) {
		return damaged("inode %d has a broken tree of extents", f.number)
	}
	for entry := range slices.Chunk(node[extentSize:(count+1)*extentSize], extentSize) {
		if depth == 0 {
			if err := r.addExtent(f, entry); err != nil {
				return err
			}
			continue
		}
		child, err := r.mapBlock(f, int64(le.Uint32(entry[4:]))|int64(le.Uint16(entry[8:]))<<32)
		if err != nil {
			return err
		}
		if err := r.readExtents(f, child, depth-1); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) addExtent(f *File, extent []byte) error {
	count := int64(le.Uint16(extent[4:]))
	if count > maxExtentBlocks {
		return nil // it is reserved and unwritten, and reads as a hole
	}
	at := int64(le.Uint32(extent[8:])) | int64(le.Uint16(extent[6:]))<<32
	return r.addRun(f, Run{Block: int64(le.Uint32(extent)), At: at, Count: count})
}

// addRun leaves out what lies past the file's end.
func (r *reader) addRun(f *File, run Run) error {
	run.Count = min(run.Count, divideUp(f.Size, BlockSize)-run.Block)
	if run.Count <= 0 {
		return nil
	}
	if len(runsFrom(f.Runs, run.Block)) > 0 {
		return damaged("inode %d has extents out of order", f.number)
	}
	f.Runs = appendRun(f.Runs, run)
	return r.claim(run.At, run.Count)
}

// encodeExtents returns the entries of the leaves of a tree of extents.
func encodeExtents(runs []Run) (entries []byte) {
	for _, run := range runs {
		for done := int64(0); done < run.Count; done += maxExtentBlocks {
			entries = le.AppendUint32(entries, uint32(run.Block+done))
			entries = le.AppendUint32(entries, uint32(min(run.Count-done, maxExtentBlocks)))
			entries = le.AppendUint32(entries, uint32(run.At+done))
		}
	}
	return entries
}

// treeBlocks returns how many blocks the tree of extents needs outside the inode.
func treeBlocks(runs []Run) (blocks int64) {
	var entries int64
	for _, run := range runs {
		entries += divideUp(run.Count, maxExtentBlocks)
	}
	for entries > extentsPerInode {
		entries = divideUp(entries, extentsPerBlock)
		blocks += entries
	}
	return blocks
}

// writeExtents writes a tree of extents into root and the first of the inode's blocks for that.
func (w *writer) writeExtents(n *inode, root []byte) error {
	entries := encodeExtents(n.runs)
	free := n.mapBlocks
	depth := 0
	for ; len(entries) > extentsPerInode*extentSize; depth++ {
		var indexes []byte
		for part := range slices.Chunk(entries, extentsPerBlock*extentSize) {
			block := make([]byte, BlockSize)
			putExtentNode(block, part, depth)
			le.PutUint32(block[BlockSize-4:], checksum(w.inodeSeed(n), block[:BlockSize-4]))
			if err := w.writeBlocks(free[0], block); err != nil {
				return err
			}
			indexes = append(indexes, part[:4]...)
			indexes = le.AppendUint64(indexes, uint64(free[0]))
			free = free[1:]
		}
		entries = indexes
	}
	putExtentNode(root, entries, depth)
	return nil
}

func putExtentNode(node, entries []byte, depth int) {
	le.PutUint16(node[0:], extentMagic)
	le.PutUint16(node[2:], uint16(len(entries)/extentSize))
	le.PutUint16(node[4:], uint16(len(node)/extentSize-1))
	le.PutUint16(node[6:], uint16(depth))
	copy(node[extentSize:], entries)
}
