package image

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
)

// Ext4Format is the format of a root that holds [RootFile].
const Ext4Format = "ext4"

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

// padInodeBitmaps sets the bits past each group's last inode. tar2ext4 leaves
// them clear, which Linux ignores and e2fsck counts as damage.
func padInodeBitmaps(disk *os.File) error {
	const inodeBitmapField = 4
	descriptors, perGroup, err := readGroups(disk)
	if err != nil {
		return err
	}
	used := int64(perGroup / 8)
	padding := bytes.Repeat([]byte{0xff}, int(blockSize-used))
	for ; len(descriptors) > 0; descriptors = descriptors[descriptorSize:] {
		bitmap := int64(le.Uint32(descriptors[inodeBitmapField:]))
		if _, err := disk.WriteAt(padding, bitmap*blockSize+used); err != nil {
			return err
		}
	}
	return nil
}

// readGroups returns the descriptors of a disk's block groups, and how many inodes each group has.
func readGroups(disk *os.File) (descriptors []byte, perGroup uint32, err error) {
	super, err := tar2ext4.ReadExt4SuperBlock(disk.Name())
	if err != nil {
		return nil, 0, err
	}
	descriptors = make([]byte, super.InodesCount/super.InodesPerGroup*descriptorSize)
	_, err = disk.ReadAt(descriptors, blockSize)
	return descriptors, super.InodesPerGroup, err
}
