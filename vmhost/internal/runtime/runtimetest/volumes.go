//go:build linux

package runtimetest

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// volume is a file that outlasts a clone's machines, and where the guest mounts it.
type volume struct {
	guest.Mount
	file string
}

func newVolume(t *testing.T, target string, mib int) volume {
	file := filepath.Join(t.TempDir(), "volume")
	must(t, image.MakeDisk(t.Context(), file, mib))
	must(t, os.Chmod(file, 0o644))
	return volume{guest.Mount{Path: target}, file}
}

// volumeFiles links the writable volumes into the machine's folder, where runtimes want them.
func (c *clone) volumeFiles() (files []runtime.Mount) {
	for i, v := range c.volumes {
		file := runtime.Mount{Path: v.file, Target: v.Path, ReadOnly: v.ReadOnly}
		if !v.ReadOnly {
			file.Path = c.volumePath(i)
			must(c.t, os.Link(v.file, file.Path))
		}
		files = append(files, file)
	}
	return files
}

func (c *clone) volumePath(index int) string { return filepath.Join(c.dir, "disk"+strconv.Itoa(index)) }

// keepVolumes takes the writable volumes out of the machine's folder, since a save may have replaced them there.
func (c *clone) keepVolumes() {
	for i, v := range c.volumes {
		if !v.ReadOnly {
			must(c.t, os.Remove(v.file))
			must(c.t, os.Link(c.volumePath(i), v.file))
		}
	}
}

// end does what the delete of a session does.
func (c *clone) end() {
	c.t.Helper()
	ctx, cancel := c.bounded()
	defer cancel()
	_, err := c.link.Call(ctx, guest.Request{Flush: &struct{}{}})
	must(c.t, err)
	c.link.Close()
	must(c.t, c.machine.Freeze(ctx))
	must(c.t, c.machine.SaveMounts(ctx))
	c.stop()
}

func (c *clone) mounts() (mounts []guest.Mount) {
	for _, v := range c.volumes {
		mounts = append(mounts, v.Mount)
	}
	return mounts
}

func (e *exam) volumesOutlast(t *testing.T) {
	const mib = 16
	writer := e.start(t, nil, newVolume(t, "/one", mib), newVolume(t, "/mnt/two", mib))
	one, two := writer.volumes[0].file, writer.volumes[1].file
	writer.run("echo 1 > /one/mark; echo 2 > /mnt/two/mark")
	writer.pauseAndWake()
	got := writer.run("echo 3 >> /one/mark; stat -c %U /one; ls /one; grep -c ' /one ' /proc/mounts")
	if got != "user\nmark\n1" {
		t.Errorf("a new volume's owner, files and number of mounts are %q", got)
	}
	writer.end()

	before, err := os.ReadFile(one)
	must(t, err)
	readOnly := volume{guest.Mount{Path: "/one", ReadOnly: true}, one}
	reader := e.start(t, nil, volume{guest.Mount{Path: "/two"}, two}, readOnly)
	scribble := "mount -o remount,rw /one; echo 4 > /one/mark\n" + e.scribble
	if got := reader.run("(" + scribble + ") 2> /dev/null; cat /one/mark /two/mark"); got != "1\n3\n2" {
		t.Errorf("the next machine reads %q", got)
	}
	reader.pauseAndWake()
	if got := reader.run("cat /one/mark /two/mark"); got != "1\n3\n2" {
		t.Errorf("after a pause it reads %q", got)
	}
	reader.end()
	if after, err := os.ReadFile(one); err != nil || !bytes.Equal(before, after) {
		t.Errorf("the read-only volume has changed (%v)", err)
	}
	wantSize(t, two, mib<<20)
}

// savedFilesNeedNoVolume also has a file open that the volume no longer names.
func (e *exam) savedFilesNeedNoVolume(t *testing.T) {
	c := e.start(t, nil, newVolume(t, "/data", 32))
	before := c.run("head -c 1M /dev/urandom | tee /data/copy /data/gone > /workspace/original; md5sum < /data/copy")
	holder := c.run("exec 3>> /data/gone; echo more >&3; rm /data/gone; sleep 1000 > /dev/null 2>&1 & echo $!")
	c.run("sync")
	c.pauseAndWake()
	gone := "/proc/" + holder + "/fd/3"
	if got := c.run("head -c 1M " + gone + " | md5sum; tail -c 5 " + gone); got != before+"\nmore" {
		t.Errorf("the removed file has %q", got)
	}
	c.stop()
	files := &runtime.Saved{Base: e.base.Dir, Changes: c.stored}
	if got := c.runAfterBoot(e.base, files, "md5sum < /workspace/original; ls /data"); got != before {
		t.Errorf("a boot with no volume sees %q", got)
	}
}

func wantSize(t *testing.T, file string, want int64) {
	t.Helper()
	info, err := os.Stat(file)
	must(t, err)
	if info.Size() != want {
		t.Errorf("a write past the end has made %s %d bytes long", file, info.Size())
	}
}
