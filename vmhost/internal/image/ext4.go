package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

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

// The sizes that MakeDisk accepts.
const (
	minDiskMiB = 16
	maxDiskMiB = 1 << 20
)

// diskFeatures leave out backup superblocks and room to grow: both are blocks
// that every snapshot's base would have to carry.
const diskFeatures = "none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,sparse_super2," +
	"large_file,huge_file,dir_nlink,extra_isize,metadata_csum"

const diskOptions = "discard,lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0,packed_meta_blocks=1,root_owner=0:0"

// MakeDisk creates a sparse file of mib MiB at path, holding an empty, writable
// ext4. It never replaces a file, and leaves none behind when it fails.
func MakeDisk(ctx context.Context, path string, mib int) error {
	if mib < minDiskMiB || mib > maxDiskMiB {
		return fmt.Errorf("a disk's size is %d MiB, and must be from %d to %d", mib, minDiskMiB, maxDiskMiB)
	}
	mke2fs, err := findProgram("mke2fs", "e2fsprogs")
	if err != nil {
		return err
	}
	path, err = filepath.Abs(path) // so that it cannot read as an option
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	err = file.Truncate(int64(mib) << 20)
	if err == nil {
		// Discarding tells mke2fs that the inode tables are zeros. It marks them
		// so, and the guest does not write them out after mounting.
		_, err = output(command(ctx, mke2fs, "-q", "-F", "-t", "ext4", "-O", diskFeatures,
			"-b", "4096", "-I", "256", "-i", "16384", "-m", "0", "-J", "size=4", "-G", "4096",
			"-E", diskOptions, path))
	}
	if err != nil {
		return fmt.Errorf("make disk %s: %w", path, errors.Join(err, os.Remove(path)))
	}
	return nil
}
