//go:build linux

// Package sparse reads and copies files without touching their holes.
package sparse

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// PageSize is the unit in which holes are found and left.
	PageSize = 4096
	readSize = 1 << 20
)

var zeroPage [PageSize]byte

// IsZero reports whether a page, or part of one, holds only zeros.
func IsZero(page []byte) bool { return bytes.Equal(page, zeroPage[:len(page)]) }

// Walk gives visit, in order, the bytes of file wherever it or one of the
// others holds data. Runs start on a page and are valid only during the call.
func Walk(file *os.File, visit func(offset int64, data []byte) error, others ...*os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	buffer := make([]byte, readSize)
	files := append([]*os.File{file}, others...)
	for offset := int64(0); offset < info.Size(); {
		start, end := info.Size(), info.Size()
		for _, f := range files {
			data, hole, err := NextExtent(f, offset)
			if err != nil {
				return err
			}
			if data < min(start, hole) {
				start, end = data, min(hole, info.Size())
			}
		}
		if start >= end {
			return nil
		}
		for offset = start; offset < end; {
			n, err := file.ReadAt(buffer[:min(end-offset, readSize)], offset)
			if err != nil {
				return err
			}
			if err := visit(offset, buffer[:n]); err != nil {
				return err
			}
			offset += int64(n)
		}
	}
	return nil
}

// NextExtent returns the first run of data at or after offset, in whole pages. It is empty if there is none.
func NextExtent(file *os.File, offset int64) (start, end int64, err error) {
	start, err = file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return 0, 0, nil
	}
	if err != nil {
		return 0, 0, err
	}
	end, err = file.Seek(start, unix.SEEK_HOLE)
	return start &^ (PageSize - 1), (end + PageSize - 1) &^ (PageSize - 1), err
}

// Write writes data at offset, skipping pages of zeros.
func Write(to io.WriterAt, offset int64, data []byte) error {
	for start := 0; start < len(data); {
		end := start
		for end < len(data) && !IsZero(data[end:min(end+PageSize, len(data))]) {
			end = min(end+PageSize, len(data))
		}
		if end > start {
			if _, err := to.WriteAt(data[start:end], offset+int64(start)); err != nil {
				return err
			}
		}
		start = end + PageSize
	}
	return nil
}

// Copy makes the empty file to equal the file at path, with holes for its zeros.
func Copy(to *os.File, path string) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if err := to.Truncate(info.Size()); err != nil {
		return err
	}
	return Walk(from, func(offset int64, data []byte) error { return Write(to, offset, data) })
}

// Allocated returns how much of the disk a file takes, or the files in a folder. What has gone counts as nothing.
func Allocated(path string) (bytes int64) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return stat.Blocks * 512
	}
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, gone error) error {
		if gone == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}
