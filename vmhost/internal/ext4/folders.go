package ext4

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
)

const (
	// listRoom is what a block has for entries. One more, which looks deleted, holds its checksum.
	listRoom = BlockSize - 12

	hashHalfMD4 = 1

	// An index has its pairs of hash and block after entries that hide them from a reader of lists.
	rootIndexAt = 32
	nodeIndexAt = 8
	rootPairs   = (BlockSize-rootIndexAt)/8 - 1
	nodePairs   = (BlockSize-nodeIndexAt)/8 - 1
)

var entryTypes = map[uint16]byte{
	TypeRegular: 1, TypeDir: 2, TypeChar: 3, TypeBlock: 4, TypeFIFO: 5, TypeSocket: 6, TypeSymlink: 7,
}

// link is an entry of a folder that is being written.
type link struct {
	name string
	to   *inode
	hash uint32
}

func (l link) size() int { return entryHeaderSize + (len(l.name)+3)&^3 }

// listing is a folder's entries, block by block. Linux searches a plain list from its start for every name, and
// never adds an index to one that is long. So a folder of more than one block is hashed.
type listing struct {
	dots   []link
	leaves [][]link // nil if all fit in one block
	links  []link
}

func newListing(folder, parent *inode, links []link, seed [16]byte) (*listing, error) {
	l := &listing{dots: []link{{name: ".", to: folder}, {name: "..", to: parent}}, links: links}
	if len(splitLinks(slices.Concat(l.dots, links))) == 1 {
		return l, nil
	}
	for i := range links {
		links[i].hash = hashName(links[i].name, seed)
	}
	slices.SortStableFunc(links, func(a, b link) int { return cmp.Compare(a.hash, b.hash) })
	l.leaves = splitLinks(links)
	if l.nodes() > rootPairs {
		return nil, fmt.Errorf("a folder has %d files, which is more than ext4 can hold", len(links))
	}
	return l, nil
}

func splitLinks(links []link) (blocks [][]link) {
	start, used := 0, 0
	for i, l := range links {
		if used+l.size() > listRoom {
			blocks = append(blocks, links[start:i])
			start, used = i, 0
		}
		used += l.size()
	}
	return append(blocks, links[start:])
}

// nodes returns how many blocks of the index lie between its root and the leaves.
func (l *listing) nodes() int64 {
	if len(l.leaves) <= rootPairs {
		return 0
	}
	return divideUp(int64(len(l.leaves)), nodePairs)
}

func (l *listing) blocks() int64 { return 1 + int64(len(l.leaves)) + l.nodes() }

// encode returns the folder's content: the root, the leaves, and the nodes.
func (l *listing) encode(seed uint32) []byte {
	content := make([]byte, l.blocks()*BlockSize)
	block := func(i int) []byte { return content[i*BlockSize:][:BlockSize] }
	if l.leaves == nil {
		putLeaf(content, slices.Concat(l.dots, l.links), seed)
		return content
	}
	var pairs []byte
	for i, leaf := range l.leaves {
		putLeaf(block(1+i), leaf, seed)
		hash := leaf[0].hash
		if i > 0 && l.leaves[i-1][len(l.leaves[i-1])-1].hash == hash {
			hash |= 1 // the names with this hash begin in the leaf before
		}
		pairs = le.AppendUint32(pairs, hash)
		pairs = le.AppendUint32(pairs, uint32(1+i))
	}
	root := block(0)
	putLinks(root, l.dots)
	root[0x1c] = hashHalfMD4
	root[0x1d] = 8 // the length of this header
	if l.nodes() > 0 {
		root[0x1e] = 1 // the levels under the root
		var upper []byte
		next := 1 + len(l.leaves)
		for part := range slices.Chunk(pairs, nodePairs*8) {
			le.PutUint16(block(next)[4:], BlockSize)
			putIndex(block(next), nodeIndexAt, part, seed)
			upper = append(upper, part[:4]...)
			upper = le.AppendUint32(upper, uint32(next))
			next++
		}
		pairs = upper
	}
	putIndex(root, rootIndexAt, pairs, seed)
	return content
}

// putLinks fills area: the last entry reaches to its end.
func putLinks(area []byte, links []link) {
	for i, l := range links {
		size := l.size()
		if i == len(links)-1 {
			size = len(area)
		}
		le.PutUint32(area, l.to.number)
		le.PutUint16(area[4:], uint16(size))
		area[6] = byte(len(l.name))
		area[7] = entryTypes[l.to.file.Type()]
		copy(area[entryHeaderSize:], l.name)
		area = area[size:]
	}
}

func putLeaf(block []byte, links []link, seed uint32) {
	const typeChecksum = 0xde
	putLinks(block[:listRoom], links)
	tail := block[listRoom:]
	le.PutUint16(tail[4:], uint16(len(tail)))
	tail[7] = typeChecksum
	le.PutUint32(tail[8:], checksum(seed, block[:listRoom]))
}

// putIndex writes pairs at an offset. The limit and the count take the place of the first hash.
func putIndex(block []byte, at int, pairs []byte, seed uint32) {
	copy(block[at:], pairs)
	le.PutUint16(block[at:], uint16((BlockSize-at)/8-1))
	le.PutUint16(block[at+2:], uint16(len(pairs)/8))
	le.PutUint32(block[BlockSize-4:], checksum(seed, block[:at+len(pairs)], block[BlockSize-8:]))
}

// hashName is ext4's half MD4, of unsigned characters.
func hashName(name string, seed [16]byte) uint32 {
	state := [4]uint32{0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476}
	if seed != [16]byte{} {
		for i := range state {
			state[i] = le.Uint32(seed[4*i:])
		}
	}
	for ; len(name) > 0; name = name[min(32, len(name)):] {
		var words [8]uint32
		for i := range words {
			words[i] = uint32(len(name)) * 0x01010101
		}
		for i, c := range []byte(name[:min(32, len(name))]) {
			words[i/4] = words[i/4]<<8 + uint32(c)
		}
		for i, mixed := range halfMD4(state, words) {
			state[i] += mixed
		}
	}
	const endOfFolder = 1<<32 - 2
	return min(state[1]&^1, endOfFolder-2)
}

var halfMD4Rounds = [3]struct {
	mix      func(x, y, z uint32) uint32
	constant uint32
	order    [8]int
	shifts   [4]int
}{
	{
		func(x, y, z uint32) uint32 { return z ^ x&(y^z) },
		0, [8]int{0, 1, 2, 3, 4, 5, 6, 7}, [4]int{3, 7, 11, 19},
	},
	{
		func(x, y, z uint32) uint32 { return x&y + (x^y)&z },
		0x5a827999, [8]int{1, 3, 5, 7, 0, 2, 4, 6}, [4]int{3, 5, 9, 13},
	},
	{
		func(x, y, z uint32) uint32 { return x ^ y ^ z },
		0x6ed9eba1, [8]int{3, 7, 2, 6, 1, 5, 0, 4}, [4]int{3, 9, 11, 15},
	},
}

func halfMD4(s [4]uint32, words [8]uint32) [4]uint32 {
	for _, round := range halfMD4Rounds {
		for step, word := range round.order {
			sum := s[0] + round.mix(s[1], s[2], s[3]) + words[word] + round.constant
			s = [4]uint32{s[3], bits.RotateLeft32(sum, round.shifts[step%4]), s[1], s[2]}
		}
	}
	return s
}
