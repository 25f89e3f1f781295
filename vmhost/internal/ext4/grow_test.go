//go:build linux

package ext4_test

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/ext4"
)

func resized(t *testing.T, path string, mib int64) *os.File {
	disk, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	t.Cleanup(func() { _ = disk.Close() })
	must(t, disk.Truncate(mib<<20))
	return disk
}

func TestAGrownDiskIsSoundAndKeepsItsFiles(t *testing.T) {
	for _, sizes := range [][]int64{
		{64, 65, 128, 129, 200, 1024},
		{130, 131, 300},
		{1000, 16384, 16385, 16400, 16600, 40000}, // past the first block of descriptors, and again
		{20000, 33000},
	} {
		t.Run(fmt.Sprint(sizes), func(t *testing.T) {
			path := blankDisk(t, int(sizes[0]))
			if grows, err := ext4.CanGrow(resized(t, path, sizes[0]), sizes[0]<<20); grows || err != nil {
				t.Errorf("a new disk can grow: %t, %v", grows, err)
			}
			debugfs(t, path, "write "+hostFile(t, []byte("still here"))+" kept")
			for _, mib := range sizes[1:] {
				must(t, ext4.Grow(resized(t, path, mib), mib<<20))
				if report := e2fsprogs(t, "", "e2fsck", "-fn", path); strings.Contains(report, "? no") {
					t.Fatalf("e2fsck at %d MiB: %.3000s", mib, report)
				}
				// A last group is left out if its own inodes would fill it.
				blocks, _ := strconv.ParseInt(superblockField(t, path, "Block count"), 10, 64)
				if got := blocks * ext4.BlockSize >> 20; got > mib || got < mib-3 {
					t.Errorf("on a disk of %d MiB it has %d", mib, got)
				}
			}
			if got := debugfs(t, path, "cat kept"); !strings.Contains(got, "still here") {
				t.Errorf("the file reads %q", got)
			}
		})
	}
}

func TestADiskWithOtherFeaturesIsNotGrown(t *testing.T) {
	path := blankDisk(t, 64)
	debugfs(t, path, "feature needs_recovery")
	if err := ext4.Grow(resized(t, path, 256), 256<<20); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
