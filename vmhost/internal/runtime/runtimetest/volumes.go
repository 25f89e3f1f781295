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

// volumeFiles links the writable volumes into the machine's folder, where runtimes want them.
func (c *clone) volumeFiles() (files []runtime.Mount) {
	for i, v := range c.volumes {
		file := runtime.Mount{Path: v.file, Target: v.Path, ReadOnly: v.ReadOnly}
		if !v.ReadOnly {
			file.Path = filepath.Join(c.dir, "volume"+strconv.Itoa(i))
			must(c.t, os.Link(v.file, file.Path))
		}
		files = append(files, file)
	}
	return files
}

func (c *clone) mounts() (mounts []guest.Mount) {
	for _, v := range c.volumes {
		mounts = append(mounts, v.Mount)
	}
	return mounts
}

func (e *exam) volumesOutlast(t *testing.T) {
	const mib = 16
	one, two := filepath.Join(t.TempDir(), "one"), filepath.Join(t.TempDir(), "two")
	for _, file := range []string{one, two} {
		must(t, image.MakeDisk(t.Context(), file, mib))
		must(t, os.Chmod(file, 0o644))
	}

	writer := e.start(t, nil, volume{guest.Mount{Path: "/one"}, one}, volume{guest.Mount{Path: "/mnt/two"}, two})
	writer.run("echo 1 > /one/mark; echo 2 > /mnt/two/mark")
	writer.pauseAndWake()
	got := writer.run("echo 3 >> /one/mark; stat -c %U /one; ls /one; grep -c ' /one ' /proc/mounts")
	if got != "user\nmark\n1" {
		t.Errorf("a new volume's owner, files and number of mounts are %q", got)
	}
	_, err := writer.link.Call(t.Context(), guest.Request{Flush: &struct{}{}})
	must(t, err)
	writer.stop()

	before, err := os.ReadFile(one)
	must(t, err)
	readOnly := volume{guest.Mount{Path: "/one", ReadOnly: true}, one}
	reader := e.start(t, nil, volume{guest.Mount{Path: "/two"}, two}, readOnly)
	scribble := "mount -o remount,rw /one; echo 4 > /one/mark\n" + e.scribble
	if got := reader.run("(" + scribble + ") 2> /dev/null; cat /one/mark /two/mark"); got != "1\n3\n2" {
		t.Errorf("the next machine reads %q", got)
	}
	if after, err := os.ReadFile(one); err != nil || !bytes.Equal(before, after) {
		t.Errorf("the read-only volume has changed (%v)", err)
	}
	wantSize(t, two, mib<<20)
}

func wantSize(t *testing.T, file string, want int64) {
	t.Helper()
	info, err := os.Stat(file)
	must(t, err)
	if info.Size() != want {
		t.Errorf("a write past the end has made %s %d bytes long", file, info.Size())
	}
}
