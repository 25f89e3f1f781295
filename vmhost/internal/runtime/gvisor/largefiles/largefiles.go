//go:build linux

// Package largefiles carries the large files of a writable layer from one build of gVisor to another. gVisor's tars
// spell out every hole, and it gives each one room when it loads them, so one sparse file could fill the disk. The
// host takes the data of large files out of the tar, without their zeros, and the new sandbox's agent puts it back.
package largefiles

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// largeBytes is the size past which a file is large.
const largeBytes = 256 << 10

// The data is a tar too. Each entry has the name of its file, and one of these.
const (
	offsetRecord = "BERTH.offset" // of the entry's content in the file
	sizeRecord   = "BERTH.size"   // in the file's last entry, which has its header and no content
)

// capabilityRecord is an attribute that a write removes.
const capabilityRecord = "SCHILY.xattr.security.capability"

// Split copies a layer with its large files left empty, and writes their data. Together they take at most mostBytes.
func Split(layer *tar.Reader, rest, data io.Writer, mostBytes int64) error {
	restOut, dataOut := newOutput(rest, &mostBytes), newOutput(data, &mostBytes)
	buffer := make([]byte, largeBytes)
	for {
		header, err := layer.Next()
		if errors.Is(err, io.EOF) {
			return errors.Join(restOut.close(), dataOut.close())
		}
		if err != nil {
			return err
		}
		header.Format = tar.FormatPAX
		if header.Typeflag == tar.TypeReg && header.Size > largeBytes {
			if err := dataOut.addData(*header, layer, buffer); err != nil {
				return err
			}
			header.Size = 0
		}
		if err := restOut.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(restOut, layer, buffer); err != nil {
			return err
		}
	}
}

type output struct {
	*tar.Writer
	buffered *bufio.Writer
}

func newOutput(to io.Writer, left *int64) output {
	buffered := bufio.NewWriterSize(boundedWriter{to, left}, largeBytes)
	return output{tar.NewWriter(buffered), buffered}
}

func (o output) close() error {
	if err := o.Close(); err != nil {
		return err
	}
	return o.buffered.Flush()
}

func (o output) addData(header tar.Header, content io.Reader, buffer []byte) error {
	for offset := int64(0); offset < header.Size; offset += largeBytes {
		piece := buffer[:min(largeBytes, header.Size-offset)]
		if _, err := io.ReadFull(content, piece); err != nil {
			return err
		}
		if err := sparse.Write(pieceWriter{o.Writer, header.Name}, offset, piece); err != nil {
			return err
		}
	}
	header.PAXRecords = map[string]string{
		sizeRecord: strconv.FormatInt(header.Size, 10), capabilityRecord: header.PAXRecords[capabilityRecord],
	}
	header.Size = 0
	header.Xattrs = nil //nolint:staticcheck // the reader fills both
	return o.WriteHeader(&header)
}

// pieceWriter makes each write to a file an entry.
type pieceWriter struct {
	to   *tar.Writer
	name string
}

func (w pieceWriter) WriteAt(data []byte, offset int64) (int, error) {
	records := map[string]string{offsetRecord: strconv.FormatInt(offset, 10)}
	if err := w.to.WriteHeader(&tar.Header{Name: w.name, Size: int64(len(data)), PAXRecords: records}); err != nil {
		return 0, err
	}
	return w.to.Write(data)
}

type boundedWriter struct {
	to   io.Writer
	left *int64
}

func (w boundedWriter) Write(p []byte) (int, error) {
	*w.left -= int64(len(p))
	if *w.left < 0 {
		return 0, errors.New("the files are far larger than the sandbox's disk")
	}
	return w.to.Write(p)
}

// Fill gives the empty files under root the data that Split wrote.
func Fill(root *os.Root, data io.Reader) error {
	in := tar.NewReader(bufio.NewReaderSize(data, largeBytes))
	buffer := make([]byte, largeBytes)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := fillEntry(root, header, in, buffer); err != nil {
			return fmt.Errorf("fill %.200q: %w", header.Name, err)
		}
	}
}

func fillEntry(root *os.Root, header *tar.Header, content io.Reader, buffer []byte) error {
	file, err := root.OpenFile(header.Name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if offset, err := strconv.ParseInt(header.PAXRecords[offsetRecord], 10, 64); err == nil {
		_, err = io.CopyBuffer(io.NewOffsetWriter(file, offset), content, buffer)
		return err
	}
	size, err := strconv.ParseInt(header.PAXRecords[sizeRecord], 10, 64)
	if err != nil {
		return err
	}
	if err := file.Truncate(size); err != nil {
		return err
	}
	if err := unix.Fchmod(int(file.Fd()), uint32(header.Mode)); err != nil {
		return err
	}
	if capability := header.PAXRecords[capabilityRecord]; capability != "" {
		name := strings.TrimPrefix(capabilityRecord, "SCHILY.xattr.")
		if err := unix.Fsetxattr(int(file.Fd()), name, []byte(capability), 0); err != nil {
			return err
		}
	}
	return root.Chtimes(header.Name, time.Time{}, header.ModTime)
}
