package image

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
	"golang.org/x/sync/errgroup"
)

const (
	handoffDir      = "/handoff"
	maxHandoffBytes = 512 << 20 // held in memory; a cloud kernel takes under 100 MiB
)

// writeRoot turns a tar into a read-only ext4 at name. The files under
// handoffDir stay off the disk, and are returned by their paths within it.
func writeRoot(name string, tree io.Reader) (handoff map[string][]byte, err error) {
	err = convert(name, func(out *tar.Writer) (err error) {
		handoff, err = splitHandoff(tar.NewReader(tree), out)
		return err
	})
	return handoff, err
}

// Ext4Format is the format of a root that holds [RootFile].
const Ext4Format = "ext4"

// convert makes a read-only ext4 at name of the tar that write writes and closes.
func convert(name string, write func(*tar.Writer) error) error {
	pr, pw := io.Pipe()
	var converter errgroup.Group
	converter.Go(func() error {
		err := WriteExt4(name, pr)
		pr.CloseWithError(err)
		return err
	})
	pw.CloseWithError(write(tar.NewWriter(pw)))
	return converter.Wait() // that of write included, through the pipe
}

// WriteExt4 makes a read-only ext4 at name of a tar, which it reads to its end.
func WriteExt4(name string, files io.Reader) error {
	disk, err := os.Create(name)
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := tar2ext4.ConvertTarToExt4(files, disk); err != nil {
		return fmt.Errorf("write the root disk: %w", err)
	}
	if _, err := io.Copy(io.Discard, files); err != nil {
		return fmt.Errorf("write the root disk: %w", err)
	}
	if err := padInodeBitmaps(disk); err != nil {
		return fmt.Errorf("finish the root disk: %w", err)
	}
	return disk.Close()
}

func splitHandoff(in *tar.Reader, out *tar.Writer) (map[string][]byte, error) {
	handoff := map[string][]byte{}
	var held int64
	buffer := make([]byte, 256<<10)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return handoff, out.Close()
		} else if err != nil {
			return nil, err
		}
		name := path.Join("/", header.Name)
		if name == handoffDir || strings.HasPrefix(name, handoffDir+"/") {
			if held += header.Size; held > maxHandoffBytes {
				return nil, fmt.Errorf("the kernel's files exceed %d MiB", maxHandoffBytes>>20)
			}
			if header.Typeflag == tar.TypeReg {
				if handoff[strings.TrimPrefix(name, handoffDir+"/")], err = io.ReadAll(in); err != nil {
					return nil, err
				}
			}
			continue
		}
		delete(header.PAXRecords, "SCHILY.xattr.security.selinux") // the build host's labels
		delete(header.Xattrs, "security.selinux")                  //nolint:staticcheck // the reader fills both
		if err := out.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := io.CopyBuffer(out, in, buffer); err != nil {
			return nil, err
		}
	}
}

// padInodeBitmaps sets the bits past each group's last inode. tar2ext4 leaves
// them clear, which Linux ignores and e2fsck counts as damage.
func padInodeBitmaps(disk *os.File) error {
	const inodeBitmapField = 4
	super, err := tar2ext4.ReadExt4SuperBlock(disk.Name())
	if err != nil {
		return err
	}
	descriptors := make([]byte, super.InodesCount/super.InodesPerGroup*descriptorSize)
	if _, err := disk.ReadAt(descriptors, blockSize); err != nil {
		return err
	}
	used := int64(super.InodesPerGroup / 8)
	padding := bytes.Repeat([]byte{0xff}, int(blockSize-used))
	for ; len(descriptors) > 0; descriptors = descriptors[descriptorSize:] {
		bitmap := int64(binary.LittleEndian.Uint32(descriptors[inodeBitmapField:]))
		if _, err := disk.WriteAt(padding, bitmap*blockSize+used); err != nil {
			return err
		}
	}
	return nil
}
