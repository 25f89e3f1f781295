//go:build linux

package system

import (
	"hash/crc32"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Known is what the host knows of how the root differs from the template, from earlier exports and imports.
type Known struct {
	// ByContent is for a kernel that can change a file and none of its times.
	ByContent bool

	files   map[string]knownFile
	emptied map[string]int // folders, with the last export that found them so
	exports int
}

type knownFile struct {
	signature
	visited int // by this export
}

// signature changes whenever a file does.
type signature struct {
	gone              bool
	inode, links      uint64
	mode, uid, gid    uint32
	size              int64
	modified, changed syscall.Timespec
	checksum          uint32
}

func (k *Known) begin() { k.exports++ }

func (k *Known) sign(name string, stat *syscall.Stat_t, buffer []byte) (signature, error) {
	signed := signature{
		inode: stat.Ino, links: uint64(stat.Nlink), //nolint:unconvert // its type depends on the architecture
		mode: stat.Mode, uid: stat.Uid, gid: stat.Gid, size: stat.Size, modified: stat.Mtim, changed: stat.Ctim,
	}
	if !k.ByContent || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size == 0 {
		return signed, nil
	}
	file, err := open(ExportRoot+name, os.O_RDONLY)
	if err != nil {
		return signed, err
	}
	defer file.Close()
	sum := crc32.NewIEEE()
	_, err = io.CopyBuffer(sum, io.LimitReader(file, stat.Size), buffer)
	signed.checksum = sum.Sum32()
	return signed, err
}

// note reports whether the signature is news.
func (k *Known) note(name string, now signature) bool {
	if k.files == nil {
		k.files = map[string]knownFile{}
	}
	before, known := k.files[name]
	k.files[name] = knownFile{now, k.exports}
	return !known || before.signature != now
}

// noteEmptied reports whether the export before this one did not find the folder emptied.
func (k *Known) noteEmptied(folder string) bool {
	if k.emptied == nil {
		k.emptied = map[string]int{}
	}
	last, known := k.emptied[folder]
	k.emptied[folder] = k.exports
	return !known || last != k.exports-1
}

// dropUnvisited forgets the paths that this export has not met. It returns, sorted, those that the host takes to exist.
func (k *Known) dropUnvisited() (names []string) {
	for name, file := range k.files {
		if file.visited == k.exports {
			continue
		}
		delete(k.files, name)
		if !file.gone {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
