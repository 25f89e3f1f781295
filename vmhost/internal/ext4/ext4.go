// Package ext4 turns an ext4 image into a tree of files and back, for guests whose kernel has no ext4. Images come
// from guests, so it runs only inside a sandbox.
//
// Field offsets are those of Linux's Documentation/filesystems/ext4.
package ext4

import (
	"bytes"
	"encoding/binary"
	"io"
	"sort"
	"time"
)

// BlockSize is the size of a block in every image that this package reads or writes.
const BlockSize = 4096

// The limits of a tree, whether it is read or written.
const (
	MaxDepth = 4096
	MaxNames = 1 << 24
)

// The types of file, in [File.Mode].
const (
	TypeMask    = 0o170000
	TypeFIFO    = 0o010000
	TypeChar    = 0o020000
	TypeDir     = 0o040000
	TypeBlock   = 0o060000
	TypeRegular = 0o100000
	TypeSymlink = 0o120000
	TypeSocket  = 0o140000
)

// File is an inode. Entries that share a File are hard links.
type File struct {
	// Mode is the type and the permissions, as stat gives them.
	Mode     uint16
	UID, GID uint32
	Modified time.Time
	// Attributes are the extended attributes, ACLs among them, as getxattr gives them.
	Attributes map[string]string

	// Entries are a folder's, in order of name.
	Entries []Entry
	// Target is a symbolic link's.
	Target string
	// Major and Minor are a device's.
	Major, Minor uint32

	// Size is a regular file's. Runs say where Source has its data, in order. The rest of it is holes.
	Size   int64
	Runs   []Run
	Source io.ReaderAt

	// Where the file was in the image that it was read from.
	number    uint32
	mapBlocks []int64 // those that hold its extents and attributes
}

// Entry is a name in a folder.
type Entry struct {
	Name string
	File *File
}

// Run says that Count blocks of a file, from Block on, are those of its source from At on.
type Run struct {
	Block, At, Count int64
}

func (r Run) end() int64 { return r.Block + r.Count }

// appendRun adds a run after the others, as part of the last if it continues that.
func appendRun(runs []Run, next Run) []Run {
	if len(runs) > 0 {
		last := &runs[len(runs)-1]
		if last.end() == next.Block && last.At+last.Count == next.At {
			last.Count += next.Count
			return runs
		}
	}
	return append(runs, next)
}

// runsFrom returns the runs that end after a block.
func runsFrom(runs []Run, block int64) []Run {
	return runs[sort.Search(len(runs), func(i int) bool { return runs[i].end() > block }):]
}

// Type returns one of the types of file.
func (f *File) Type() uint16 { return f.Mode & TypeMask }

// ReadAt reads a regular file's content.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	wanted := len(p)
	p = p[:max(0, min(int64(wanted), f.Size-offset))]
	clear(p)
	for _, run := range runsFrom(f.Runs, offset/BlockSize) {
		start := max(offset, run.Block*BlockSize)
		end := min(offset+int64(len(p)), run.end()*BlockSize)
		if start >= end {
			break
		}
		if err := readFull(f.Source, p[start-offset:end-offset], start+(run.At-run.Block)*BlockSize); err != nil {
			return 0, err
		}
	}
	if len(p) < wanted {
		return len(p), io.EOF
	}
	return len(p), nil
}

func readFull(from io.ReaderAt, p []byte, offset int64) error {
	n, err := from.ReadAt(p, offset)
	if n == len(p) {
		return nil
	}
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// copyBlocks is how much of a file is copied at a time.
const copyBlocks = 256

var (
	le        = binary.LittleEndian
	zeroBlock [BlockSize]byte
)

func isZero(block []byte) bool { return bytes.Equal(block, zeroBlock[:len(block)]) }

func divideUp(n, by int64) int64 { return (n + by - 1) / by }

func roundUp(n, to int64) int64 { return divideUp(n, to) * to }

// The parts of the format that reading and writing share.
const (
	superblockAt   = 1024
	superblockSize = 1024
	magic          = 0xef53

	rootInode    = 2
	journalInode = 8
	firstInode   = 11

	// An inode has room for a short link's target, a device's number, or the root of a map of blocks.
	mapAt   = 0x28
	mapSize = 60

	flagIndexed = 0x1000
	flagExtents = 0x80000

	extentMagic     = 0xf30a
	extentSize      = 12 // and that of a header, and of an index
	maxExtentBlocks = 1 << 15
	maxFileBytes    = (1<<32 - 1) * BlockSize

	entryHeaderSize = 8
	maxNameBytes    = 255
)

// The features, by the superblock's field that holds them.
const (
	compatJournal      = 0x4
	compatAttributes   = 0x8
	compatDirIndex     = 0x20
	compatSparseSuper2 = 0x200

	incompatFileType     = 0x2
	incompatRecover      = 0x4
	incompatExtents      = 0x40
	incompat64Bit        = 0x80
	incompatFlexGroups   = 0x200
	incompatChecksumSeed = 0x2000

	roSparseSuper   = 0x1
	roLargeFile     = 0x2
	roHugeFile      = 0x8
	roGroupChecksum = 0x10
	roDirLinks      = 0x20
	roExtraSize     = 0x40
	roChecksums     = 0x400
	roReadOnly      = 0x1000
	roOrphans       = 0x10000
)
