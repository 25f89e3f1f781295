package harness

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestASmallDiskIsFullUntilItIsFreed(t *testing.T) {
	disk := SmallDisk(t, 2048)
	write := func() error { return os.WriteFile(filepath.Join(disk.Dir, "file"), make([]byte, 64<<10), 0o600) }
	disk.Fill(t)
	if err := write(); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("a write to the full disk, with %d bytes free, gave %v", disk.Room(t), err)
	}
	disk.Free(t)
	Must(t, write())
}
