//go:build linux

package gvisor

import (
	"archive/tar"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/erofs"
	"github.com/berth-sh/berth/vmhost/internal/ext4"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
)

// Convert does one conversion, reports its outcome, and waits to be killed.
func Convert(conversion string) {
	outcome := ""
	if err := convert(conversion); err != nil {
		outcome = strings.ReplaceAll(err.Error(), "\n", " ")
	}
	fmt.Fprintln(os.NewFile(devices.ConvertOutcome, "outcome"), outcome)
	Idle()
}

func convert(conversion string) error {
	output := os.NewFile(devices.ConvertOutput, "output")
	input := func(i uintptr) *os.File { return os.NewFile(devices.ConvertFirstInput+i, "input") }
	switch conversion {
	case devices.ToEROFS:
		return toEROFS(output, input(0))
	case devices.ToExt4:
		return toExt4(output, input(0), tmpfsCheckpoint{tar: input(1), metadata: input(2), pages: input(3)})
	}
	return fmt.Errorf("there is no conversion %q", conversion)
}

func toExt4(output, last *os.File, checkpoint tmpfsCheckpoint) error {
	previous, size, err := readImage(last)
	if err != nil {
		return err
	}
	root, err := checkpoint.read(size)
	if err != nil {
		return fmt.Errorf("read the checkpoint: %w", err)
	}
	options := ext4.Options{Size: size, MaxSize: protocol.MaxVolumeMiB << 20, Previous: previous}
	size, err = ext4.Write(output, root, options)
	if err != nil {
		return err
	}
	return output.Truncate(size)
}

// toEROFS gives the same bytes for the same files in every release, since saved sandboxes refer to places in them.
func toEROFS(output, image *os.File) error {
	files, _, err := readImage(image)
	if err != nil {
		return err
	}
	c := erofsCopy{to: erofs.NewWriter(output), firstNames: map[*ext4.File]string{}}
	if err := c.add("", files.Root); err != nil {
		return err
	}
	return c.to.Close()
}

var tarTypes = map[uint16]byte{
	ext4.TypeRegular: tar.TypeReg, ext4.TypeDir: tar.TypeDir, ext4.TypeSymlink: tar.TypeSymlink,
	ext4.TypeChar: tar.TypeChar, ext4.TypeBlock: tar.TypeBlock, ext4.TypeFIFO: tar.TypeFifo,
}

type erofsCopy struct {
	to         *erofs.Writer
	firstNames map[*ext4.File]string
}

func (c erofsCopy) add(path string, f *ext4.File) error {
	if f.Type() == ext4.TypeSocket {
		return nil
	}
	if first, seen := c.firstNames[f]; seen {
		return c.to.Add(&tar.Header{Name: path, Typeflag: tar.TypeLink, Linkname: first}, nil)
	}
	c.firstNames[f] = path
	header := &tar.Header{
		Name: path, Typeflag: tarTypes[f.Type()], Mode: int64(f.Mode), Uid: int(f.UID), Gid: int(f.GID),
		ModTime: f.Modified, Linkname: f.Target, Devmajor: int64(f.Major), Devminor: int64(f.Minor),
	}
	if err := c.to.Add(header, &sparseContent{file: f, runs: f.Runs}); err != nil {
		return fmt.Errorf("%.200q: %w", path, err)
	}
	for _, e := range f.Entries {
		if err := c.add(path+"/"+e.Name, e.File); err != nil {
			return err
		}
	}
	return nil
}

// sparseContent is an [erofs.Sparse].
type sparseContent struct {
	file   *ext4.File
	runs   []ext4.Run // those that end after offset
	offset int64
}

func (c *sparseContent) Read(p []byte) (int, error) {
	if c.offset >= c.file.Size {
		return 0, io.EOF
	}
	n, err := c.file.ReadAt(p, c.offset)
	c.offset += int64(n)
	return n, err
}

func (c *sparseContent) SkipHole() int64 {
	for len(c.runs) > 0 && (c.runs[0].Block+c.runs[0].Count)*ext4.BlockSize <= c.offset {
		c.runs = c.runs[1:]
	}
	next := c.file.Size
	if len(c.runs) > 0 {
		next = c.runs[0].Block * ext4.BlockSize
	}
	skipped := max(0, next-c.offset)
	c.offset += skipped
	return skipped
}
