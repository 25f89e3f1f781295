package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
)

// Disk is an ext4 file system that a test has to itself.
type Disk struct {
	// Dir is an empty folder on it.
	Dir string

	filler string // beside Dir, where Berth neither counts nor removes it
}

// SmallDisk mounts a file system of about that size until the test ends. Call it before starting what uses it.
func SmallDisk(t testing.TB, mib int) *Disk {
	t.Helper()
	if os.Geteuid() != 0 {
		servers.Lacking(t, "root, to mount a small disk")
	}
	// The path is short, since sockets are made below it.
	top, err := os.MkdirTemp("", "disk")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.Remove(top)) })
	// A VMM may run as another user.
	Must(t, os.Chmod(top, 0o755))

	image := top + ".ext4"
	defer os.Remove(image) // the loop device keeps it while it is mounted
	// No blocks are reserved for root, so that the disk is full for every user at once.
	format := exec.Command(servers.Require(t, "mkfs.ext4"), "-q", "-m0", "-b4096", image, fmt.Sprint(mib, "M"))
	if output, err := format.CombinedOutput(); err != nil {
		t.Fatalf("format a small disk: %v: %s", err, output)
	}
	if output, err := exec.Command("mount", "-o", "loop,noinit_itable", image, top).CombinedOutput(); err != nil {
		servers.Lacking(t, "a loop device, to mount a small disk: %v: %s", err, output)
	}
	t.Cleanup(func() { Must(t, syscall.Unmount(top, syscall.MNT_DETACH)) })

	d := &Disk{Dir: filepath.Join(top, "d"), filler: filepath.Join(top, "filler")}
	Must(t, os.Mkdir(d.Dir, 0o755))
	return d
}

// Fill takes all the free room, as something outside Berth would. Another call takes what has come free since.
func (d *Disk) Fill(t testing.TB) {
	t.Helper()
	file, err := os.OpenFile(d.filler, os.O_WRONLY|os.O_CREATE, 0o600)
	Must(t, err)
	defer file.Close()
	for step := int64(1 << 30); step >= 4096; {
		info, err := file.Stat()
		Must(t, err)
		err = syscall.Fallocate(int(file.Fd()), 0, info.Size(), step)
		if errors.Is(err, syscall.ENOSPC) {
			step /= 2
		} else if !errors.Is(err, syscall.EINTR) {
			Must(t, err)
		}
	}
}

// Leave takes or gives back room, so that about this much is free, and at no moment less.
func (d *Disk) Leave(t testing.TB, mib int) {
	t.Helper()
	file, err := os.OpenFile(d.filler, os.O_WRONLY|os.O_CREATE, 0o600)
	Must(t, err)
	defer file.Close()
	info, err := file.Stat()
	Must(t, err)
	excess := d.Room(t) - int64(mib)<<20
	if excess <= 0 {
		Must(t, file.Truncate(info.Size()+excess))
		return
	}
	Must(t, syscall.Fallocate(int(file.Fd()), 0, info.Size(), excess))
}

// Free gives back all that [Disk.Fill] took.
func (d *Disk) Free(t testing.TB) {
	t.Helper()
	Must(t, os.Truncate(d.filler, 0))
}

// Room returns how many bytes are free.
func (d *Disk) Room(t testing.TB) int64 {
	t.Helper()
	var stat syscall.Statfs_t
	Must(t, syscall.Statfs(d.Dir, &stat))
	return int64(stat.Bavail) * stat.Bsize
}
