package ext4

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
)

// The journal's format, which is big-endian.
const (
	journalMagic      = 0xc03b3998
	journalHeaderSize = 12

	blockDescriptor = 1
	blockCommit     = 2
	blockSuperblock = 4
	blockRevoke     = 5

	journalRevokes    = 0x1
	journal64Bit      = 0x2
	journalChecksums2 = 0x8
	journalChecksums3 = 0x10

	tagEscaped  = 0x1
	tagSameUUID = 0x2
	tagLast     = 0x8
)

var be = binary.BigEndian

// replayed is an image as it would be with its journal's transactions written.
type replayed struct {
	image   io.ReaderAt
	journal *File
	copies  map[int64]journalCopy // by block of the image
}

type journalCopy struct {
	at int64 // in the journal
	// escaped means that the block starts with the journal's magic number, which the copy has as zeros.
	escaped bool
}

func (r *replayed) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.image.ReadAt(p, offset)
	for at := offset / BlockSize; at*BlockSize < offset+int64(n); at++ {
		newer, found := r.copies[at]
		if !found {
			continue
		}
		block := make([]byte, BlockSize)
		if err := readFull(r.journal, block, newer.at*BlockSize); err != nil {
			return 0, err
		}
		if newer.escaped {
			be.PutUint32(block, journalMagic)
		}
		start := max(offset, at*BlockSize)
		copy(p[start-offset:n], block[start-at*BlockSize:])
	}
	return n, err
}

// journalScan goes once round the journal. An image is a disk at one moment, and Linux writes a commit block after
// all that it commits, so no checksum is needed to find the end.
type journalScan struct {
	first, length int64 // the ring is the blocks between these
	features      uint32

	next, passed int64
	// Those of the transaction that is being read.
	written map[int64]journalCopy
	revoked []int64
}

func (r *reader) replayJournal() (*replayed, error) {
	raw, err := r.inode(journalInode)
	if err != nil {
		return nil, err
	}
	journal := &File{number: journalInode}
	if err := r.readMap(journal, raw); err != nil {
		return nil, err
	}
	block := make([]byte, BlockSize)
	if readFull(journal, block, 0) != nil || be.Uint32(block) != journalMagic {
		return nil, damaged("the journal has no superblock")
	}
	s := journalScan{
		length: int64(be.Uint32(block[0x10:])), first: int64(be.Uint32(block[0x14:])),
		next: int64(be.Uint32(block[0x1c:])), features: be.Uint32(block[0x28:]),
		written: map[int64]journalCopy{},
	}
	if unknown := s.features &^ (journalRevokes | journal64Bit | journalChecksums2 | journalChecksums3); unknown != 0 {
		return nil, fmt.Errorf("%w: it has features that only Linux reads (%#x)", errors.ErrUnsupported, unknown)
	}
	if s.length > min(r.blocks, journal.Size/BlockSize) || max(s.first, s.next) >= s.length {
		return nil, damaged("the journal's size is wrong")
	}
	result := &replayed{image: r.image, journal: journal, copies: map[int64]journalCopy{}}
	if s.next == 0 {
		return result, nil
	}
	return result, s.replay(result, be.Uint32(block[0x18:]))
}

func (s *journalScan) replay(into *replayed, sequence uint32) error {
	block := make([]byte, BlockSize)
	for s.passed < s.length {
		if err := readFull(into.journal, block, s.advance()*BlockSize); err != nil {
			return err
		}
		if be.Uint32(block) != journalMagic || be.Uint32(block[8:]) != sequence {
			return nil
		}
		switch be.Uint32(block[4:]) {
		case blockDescriptor:
			s.readTags(block)
		case blockRevoke:
			s.readRevoked(block)
		case blockCommit:
			s.commit(into.copies)
			sequence++
		default:
			return nil
		}
	}
	return nil
}

// advance returns the next block of the ring.
func (s *journalScan) advance() int64 {
	at := s.next
	s.passed++
	s.next++
	if s.next == s.length {
		s.next = s.first
	}
	return at
}

func (s *journalScan) readTags(block []byte) {
	size := 8
	if s.features&journal64Bit != 0 {
		size += 4
	}
	if s.features&journalChecksums2 != 0 {
		size += 2
	}
	if s.features&journalChecksums3 != 0 {
		size = 16
	}
	if s.features&(journalChecksums2|journalChecksums3) != 0 {
		block = block[:BlockSize-4]
	}
	for at := journalHeaderSize; at+size <= len(block); {
		flags := be.Uint16(block[at+6:])
		s.written[int64(be.Uint32(block[at:]))] = journalCopy{at: s.advance(), escaped: flags&tagEscaped != 0}
		if flags&tagLast != 0 {
			return
		}
		at += size
		if flags&tagSameUUID == 0 {
			at += 16
		}
	}
}

func (s *journalScan) readRevoked(block []byte) {
	size := 4
	if s.features&journal64Bit != 0 {
		size = 8
	}
	used := int(min(be.Uint32(block[journalHeaderSize:]), BlockSize))
	for end := journalHeaderSize + 4 + size; end <= used; end += size {
		s.revoked = append(s.revoked, int64(be.Uint32(block[end-4:])))
	}
}

func (s *journalScan) commit(copies map[int64]journalCopy) {
	maps.Copy(copies, s.written)
	for _, at := range s.revoked {
		delete(copies, at)
	}
	clear(s.written)
	s.revoked = nil
}

// emptyJournal returns the first block of a journal that has no transactions.
func emptyJournal(uuid [16]byte) []byte {
	block := make([]byte, BlockSize)
	be.PutUint32(block[0x00:], journalMagic)
	be.PutUint32(block[0x04:], blockSuperblock)
	be.PutUint32(block[0x0c:], BlockSize)
	be.PutUint32(block[0x10:], journalBlocks)
	be.PutUint32(block[0x14:], 1) // the ring's first block
	be.PutUint32(block[0x18:], 1) // the next transaction
	copy(block[0x30:], uuid[:])
	be.PutUint32(block[0x40:], 1) // how many file systems use it
	return block
}
