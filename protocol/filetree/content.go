package filetree

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/berth-sh/berth/protocol"
)

const (
	// smallBytes is the size up to which a file is read to learn its length. Those of /proc claim to be empty,
	// and those of /sys to fill a page.
	smallBytes = 64 << 10
	// maxUnsizedBytes is how long such a file may turn out to be.
	maxUnsizedBytes = 1 << 20
	// streamTimeout is how long it may have nothing to say, as /proc/kmsg does.
	streamTimeout = time.Second
)

// ReadFlags open a file without waiting, even if it has just been swapped for a named pipe.
const ReadFlags = os.O_RDONLY | syscall.O_NONBLOCK

// Content is what a plain file held when it was opened: what it gains later is left out. Its Size is its
// true length, which that of Info need not be. A large file that shrinks ends early.
type Content struct {
	*io.SectionReader
	io.Closer
	Info fs.FileInfo
}

// Open returns the content of a file in a folder; the caller closes it.
func Open(folder *os.Root, name string) (*Content, error) {
	return Measure(folder.OpenFile(name, ReadFlags, 0))
}

// Measure takes over the result of opening a file with [ReadFlags].
func Measure(file *os.File, err error) (*Content, error) {
	if err != nil {
		return nil, err
	}
	content := &Content{Closer: file}
	if content.Info, err = file.Stat(); err == nil {
		content.SectionReader, err = section(file, content.Info)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return content, nil
}

func section(file *os.File, info fs.FileInfo) (*io.SectionReader, error) {
	if !info.Mode().IsRegular() {
		return nil, protocol.ErrNotAFile.Errorf("it is not a plain file")
	}
	if info.Size() > smallBytes {
		return io.NewSectionReader(file, 0, info.Size()), nil
	}
	held := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	_, err := held.ReadFrom(io.LimitReader(impatientReader{file}, maxUnsizedBytes+1))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, syscall.EAGAIN):
		return nil, protocol.ErrNotAFile.Errorf("it is a stream with no end; read it with a command")
	case err != nil:
		return nil, err
	case held.Len() <= maxUnsizedBytes:
		return io.NewSectionReader(bytes.NewReader(held.Bytes()), 0, int64(held.Len())), nil
	}
	if grown, err := file.Stat(); err == nil && grown.Size() > smallBytes {
		return io.NewSectionReader(file, 0, grown.Size()), nil
	}
	return nil, protocol.ErrTooLarge.Errorf(
		"it does not tell its size, and has over %d bytes; copy it with a command first", maxUnsizedBytes)
}

type impatientReader struct{ file *os.File }

func (r impatientReader) Read(p []byte) (int, error) {
	_ = r.file.SetReadDeadline(time.Now().Add(streamTimeout)) // a file on a disk has no need of one, and refuses
	return r.file.Read(p)
}
