package ext4

import (
	"fmt"
	"slices"
	"strings"
)

// maxLinks is how many names ext4 counts for a file.
const maxLinks = 65000

// inode is a file that is being written.
type inode struct {
	file    *File
	old     *File // the same file in the previous image, or an empty one
	links   int
	listing *listing // a folder's
	size    int64
	ranges  []Run // the blocks that it has, wherever they will be

	// Its place in the image.
	number    uint32
	runs      []Run
	mapBlocks []int64 // those of its tree of extents, and then that of its attributes
}

// plan is a tree of files as a list of inodes, and the place of each.
type plan struct {
	inodes   []*inode // the root comes first
	byFile   map[*File]*inode
	names    int
	hashSeed [16]byte
	// oldByStamp finds a file of the previous image that has been renamed.
	oldByStamp map[stamp]*File

	layout
	usedBlocks, usedInodes bitmap
}

type stamp struct{ size, modified int64 }

func stampOf(f *File) stamp { return stamp{f.Size, f.Modified.UnixNano()} }

var noFile = &File{}

func newPlan(root *File, previous *Image) (*plan, error) {
	p := &plan{byFile: map[*File]*inode{}, oldByStamp: map[stamp]*File{}, hashSeed: previous.hashSeed}
	p.indexOld(previous.Root)
	_, err := p.add(root, previous.Root, nil, 0)
	return p, err
}

func (p *plan) indexOld(f *File) {
	if f.Size > 0 {
		p.oldByStamp[stampOf(f)] = f
	}
	for _, e := range f.Entries {
		p.indexOld(e.File)
	}
}

// add lists a file and all that is under it. Old is what had its path.
func (p *plan) add(f, old *File, parent *inode, depth int) (*inode, error) {
	p.names++
	if p.names > MaxNames {
		return nil, errTooManyNames
	}
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	// A file with more names than ext4 counts becomes several.
	if n := p.byFile[f]; n != nil && n.links < maxLinks && f.Type() != TypeDir {
		n.links++
		return n, nil
	}
	if renamed := p.oldByStamp[stampOf(f)]; renamed != nil && stampOf(old) != stampOf(f) {
		old = renamed
	}
	n := &inode{file: f, old: old, links: 1}
	p.byFile[f] = n
	p.inodes = append(p.inodes, n)
	switch f.Type() {
	case TypeDir:
		return n, p.addEntries(n, parent, depth)
	case TypeRegular:
		n.size = min(f.Size, maxFileBytes)
		n.ranges = f.Runs
		if len(runsFrom(f.Runs, divideUp(n.size, BlockSize))) > 0 {
			return nil, fmt.Errorf("a file has data past its end, or past the %d bytes that ext4 allows", maxFileBytes)
		}
	case TypeSymlink:
		n.size = int64(len(f.Target))
		if n.size == 0 || n.size >= BlockSize {
			return nil, fmt.Errorf("a link has a target of %d bytes", n.size)
		}
		if n.size >= mapSize {
			n.ranges = []Run{{Count: 1}}
		}
	}
	return n, nil
}

func (p *plan) addEntries(folder, parent *inode, depth int) (err error) {
	if err := checkNames(folder.file.Entries); err != nil {
		return err
	}
	if parent == nil {
		parent = folder
	}
	folder.links = 2
	links := make([]link, 0, len(folder.file.Entries))
	for _, e := range folder.file.Entries {
		child, err := p.add(e.File, folder.old.child(e.Name), folder, depth+1)
		if err != nil {
			return err
		}
		if e.File.Type() == TypeDir {
			folder.links++
		}
		links = append(links, link{name: e.Name, to: child})
	}
	if folder.links > maxLinks {
		folder.links = 1 // which stands for too many to count
	}
	folder.listing, err = newListing(folder, parent, links, p.hashSeed)
	if err != nil {
		return err
	}
	folder.size = folder.listing.blocks() * BlockSize
	folder.ranges = []Run{{Count: folder.listing.blocks()}}
	return nil
}

func (f *File) child(name string) *File {
	i, found := slices.BinarySearchFunc(f.Entries, name, func(e Entry, name string) int {
		return strings.Compare(e.Name, name)
	})
	if !found {
		return noFile
	}
	return f.Entries[i].File
}

// place finds the smallest layout of at least so many blocks that holds the files, and their places in it.
func (p *plan) place(blocks, maxBlocks int64) error {
	const growBy = 1 << 20 / BlockSize
	var data int64
	for _, n := range p.inodes {
		for _, run := range n.ranges {
			data += run.Count
		}
	}
	for {
		p.layout = newLayout(blocks, int64(firstInode+len(p.inodes)))
		if p.blocks > maxBlocks {
			return fmt.Errorf("the files need %d MiB, and the limit is %d", p.blocks/growBy, maxBlocks/growBy)
		}
		needed := p.journal() + journalBlocks + data
		if needed <= p.blocks {
			needed = p.placeBlocks()
		}
		if needed <= p.blocks {
			p.placeInodes()
			return nil
		}
		blocks = roundUp(needed, growBy)
	}
}

// placeInodes gives each file the number that it had, or else the lowest that is free.
func (p *plan) placeInodes() {
	for range firstInode - 1 {
		p.usedInodes.takeNext()
	}
	p.inodes[0].number = rootInode
	for _, n := range p.inodes[1:] {
		old := int64(n.old.number)
		if old != 0 && old <= p.layout.inodes() && p.usedInodes.take(old-1) {
			n.number = n.old.number
		}
	}
	for _, n := range p.inodes {
		if n.number == 0 {
			n.number = uint32(p.usedInodes.takeNext() + 1)
		}
	}
}

// placeBlocks keeps each block where it was, and puts the others in the lowest that are free. It returns the end
// of those, which may be past the layout's.
func (p *plan) placeBlocks() int64 {
	p.usedBlocks = bitmap{}
	for range p.journal() + journalBlocks {
		p.usedBlocks.takeNext()
	}
	for _, n := range p.inodes {
		n.runs = p.keepBlocks(n)
		n.mapBlocks = nil
		for _, at := range n.old.mapBlocks {
			if len(n.mapBlocks) < n.mapBlocksNeeded() && p.keep(at) {
				n.mapBlocks = append(n.mapBlocks, at)
			}
		}
	}
	for _, n := range p.inodes {
		n.runs = p.fillGaps(n)
		// Filling a gap may have joined two runs.
		for len(n.mapBlocks) > n.mapBlocksNeeded() {
			p.usedBlocks.release(n.mapBlocks[0])
			n.mapBlocks = n.mapBlocks[1:]
		}
		for len(n.mapBlocks) < n.mapBlocksNeeded() {
			n.mapBlocks = append(n.mapBlocks, p.usedBlocks.takeNext())
		}
	}
	return p.usedBlocks.next + 1
}

func (p *plan) keep(at int64) bool { return at < p.blocks && p.usedBlocks.take(at) }

func (p *plan) keepBlocks(n *inode) (kept []Run) {
	for _, wanted := range n.ranges {
		for _, old := range runsFrom(n.old.Runs, wanted.Block) {
			if old.Block >= wanted.end() {
				break
			}
			for block := max(old.Block, wanted.Block); block < min(old.end(), wanted.end()); block++ {
				if at := old.At + block - old.Block; p.keep(at) {
					kept = appendRun(kept, Run{Block: block, At: at, Count: 1})
				}
			}
		}
	}
	return kept
}

// fillGaps returns the runs that the inode has kept, with the blocks that it lacks between them.
func (p *plan) fillGaps(n *inode) (runs []Run) {
	kept := n.runs
	for _, wanted := range n.ranges {
		for block := wanted.Block; block < wanted.end(); block++ {
			if len(kept) > 0 && kept[0].end() <= block {
				kept = kept[1:]
			}
			next := Run{Block: block, Count: 1}
			if len(kept) > 0 && kept[0].Block <= block {
				next.At = kept[0].At + block - kept[0].Block
			} else {
				next.At = p.usedBlocks.takeNext()
			}
			runs = appendRun(runs, next)
		}
	}
	return runs
}

func (n *inode) mapBlocksNeeded() int {
	needed := int(treeBlocks(n.runs))
	if len(n.file.Attributes) == 0 {
		return needed
	}
	if _, outside := splitAttributes(n.file.Attributes); len(outside) > 0 {
		needed++
	}
	return needed
}
