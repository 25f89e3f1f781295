package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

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
	if err := makeDisk(ctx, path, mib); err != nil {
		return fmt.Errorf("make disk %s: %w", path, err)
	}
	return nil
}

func makeDisk(ctx context.Context, path string, mib int) error {
	if mib < minDiskMiB || mib > maxDiskMiB {
		return fmt.Errorf("the size is %d MiB, and must be from %d to %d", mib, minDiskMiB, maxDiskMiB)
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
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
