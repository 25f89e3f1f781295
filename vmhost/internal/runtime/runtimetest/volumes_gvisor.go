//go:build linux

package runtimetest

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// fillFolder makes a file of each kind in the current folder. The ACL lets the default user read the secret.
const fillFolder = `set -e
cp /bin/echo program; chmod 4755 program; mkdir -m 2750 sub; ln program sub/linked; chown 70000:80000 sub
truncate -s 1T sparse; echo middle | dd of=sparse bs=4096 seek=1000000 conv=notrunc status=none
ln -s program short; ln -s $(printf %0200d 0) long; mkfifo fifo; mknod null c 1 3; chown -h 5:6 short
mkdir many; (cd many; seq -f %060g 300 | xargs touch)
head -c 300000 /dev/urandom > random; touch -d '2040-01-02 03:04:05.123456789' random
echo secret > secret; chmod 600 secret; python3 -c '
import os, pwd, struct
entries = (1, 6, -1), (2, 4, pwd.getpwnam("user").pw_uid), (4, 0, -1), (16, 4, -1), (32, 0, -1)
os.setxattr("secret", "system.posix_acl_access", b"\2\0\0\0" + b"".join(struct.pack("<HHi", *e) for e in entries))
os.setxattr("secret", "user.note", bytes(range(256)))'
`

// describeFolder prints most of what fillFolder made. It looks each of the many up by name.
const describeFolder = `set -e
stat -c '%n %F %a %u:%g %y' . *; stat -c '%N %s %h' program sub/linked sparse short long
(cd many; seq -f %060g 300 | xargs ls | wc -l); md5sum < random; ./sub/linked it runs
dd if=sparse bs=4096 skip=999999 count=3 status=none | md5sum
`

// describeAttributes prints what a read-only volume does not show on gVisor.
const describeAttributes = `stat -c %t,%T null; runuser -u user cat secret
python3 -c 'import os; print([(name, os.getxattr("secret", name)) for name in sorted(os.listxattr("secret"))])'
`

// check needs a volume whose journal is empty.
func (v volume) check(t *testing.T) {
	t.Helper()
	program, _ := exec.LookPath("e2fsck")
	if report, err := exec.Command(cmp.Or(program, "/sbin/e2fsck"), "-fn", v.file).CombinedOutput(); err != nil {
		t.Errorf("e2fsck: %v\n%s", err, report)
	}
}

// RunBetween tests what passes between the build of gVisor in a folder and a driver of microVMs.
func RunBetween(t *testing.T, programs string, driver microvm.Driver) {
	sandboxes := prepare(t, openGVisor(t, programs))
	agent, err := template.Agent()
	must(t, err)
	machines := prepare(t, microvm.New(driver, agent))
	t.Run("VolumesGoThereAndBack", func(t *testing.T) { volumesTravel(t, sandboxes, machines) })
	t.Run("RootIsMadeFromAnExt4", func(t *testing.T) { sandboxes.rootFromExt4(t, machines.base.Root) })
}

func (e *exam) rootFromExt4(t *testing.T, ext4Root string) {
	converted := *e.base
	converted.Root = t.TempDir()
	must(t, e.base.Runtime.MakeRoot(t.Context(), runtime.Files{Dir: ext4Root}, converted.Root))
	if entries, _ := os.ReadDir(converted.Root); len(entries) != 1 {
		t.Errorf("the root has more than its disk: %v", entries)
	}
	must(t, os.Symlink(filepath.Join(ext4Root, image.InfoFile), filepath.Join(converted.Root, image.InfoFile)))
	const script = "find /usr/bin /etc/ssl -printf '%p %y %m %U %n %l\\n' | sort | md5sum; python3 -c 'import ssl'"
	c := &clone{t: t, exam: e}
	if got, want := c.runAfterBoot(&converted, nil, script), c.runAfterBoot(e.base, nil, script); got != want {
		t.Errorf("its files have the sum %s, and those of a root from the tar %s", got, want)
	}
}

func volumesTravel(t *testing.T, here, there *exam) {
	data, full := newVolume(t, "/workspace/data", 32), newVolume(t, "/full", 16)
	in := func(folder, script string) string {
		return "mkdir -p data/" + folder + "; cd data/" + folder + "\n" + script
	}
	wantSame := func(c *clone, folder, script, want string) {
		t.Helper()
		if got := c.run(in(folder, script)); got != want {
			t.Errorf("%s was\n%s\nand is\n%s", folder, want, got)
		}
	}
	const describeAll = describeFolder + describeAttributes

	first := here.start(t, nil, data, full)
	fromHome := first.run(in("home", fillFolder+describeAll))
	if got := first.run("cat /dev/urandom 2>&1 > /full/file; true"); !strings.Contains(got, "No space left") {
		t.Errorf("filling a volume ends with %q", got)
	}
	fullSum := first.run("md5sum /full/file")
	first.pauseAndWake()
	wantSame(first, "home", describeAll, fromHome)
	first.end()
	data.check(t)
	full.check(t)

	second := there.start(t, nil, data, full)
	wantSame(second, "home", describeAll, fromHome)
	fromAway := second.run(in("away", fillFolder+describeAll))
	visible := second.run(in("away", describeFolder))
	// Unlike a flush, this leaves the changes in the journal.
	second.run("echo late > data/late; sync -f data")
	second.stop()

	third := here.start(t, nil, data, full)
	wantSame(third, "home", describeAll, fromHome)
	wantSame(third, "away", describeAll, fromAway)
	wantSame(third, ".", "cat late; md5sum /full/file", "late\n"+fullSum)
	third.end()
	data.check(t)

	data.ReadOnly = true
	wantSame(here.start(t, nil, data), "away", describeFolder, visible)
}

// runConversions tests what follows from a gVisor sandbox having copies of its volumes.
func (e *exam) runConversions(t *testing.T) {
	t.Run("DamagedVolumeIsRefused", e.damagedVolume)
	t.Run("VolumeIsStoredOnce", e.volumeIsStoredOnce)
	t.Run("StartCommandRunsBeforeVolumesAppear", e.startCommandWithVolume)
}

func (e *exam) damagedVolume(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		dir := t.TempDir()
		mount := runtime.Mount{Path: filepath.Join(dir, "disk"), Target: "/data", ReadOnly: readOnly}
		must(t, os.WriteFile(mount.Path, make([]byte, 16<<20), 0o644))
		m, err := e.base.Restore(t.Context(), dir, nil, mount)
		if err == nil {
			must(t, m.Close())
		}
		if !errors.Is(err, protocol.ErrNotAFolder) || !strings.Contains(err.Error(), "no superblock") {
			t.Errorf("read-only %t: %v", readOnly, err)
		}
	}
}

func (e *exam) volumeIsStoredOnce(t *testing.T) {
	c := e.start(t, nil, newVolume(t, "/data", 32))
	c.run("cd /data; head -c 16M /dev/urandom | split -b 100000")
	c.save()
	if size := c.stored.Bytes(); size > 4<<20 {
		t.Errorf("the instance takes %d bytes beside its volume", size)
	}
	first := c.storeVolume(nil)
	c.stop()
	c.wake()
	c.run("cd /data; rm xab; echo more >> xaa; mv xac renamed; echo new > added")
	c.save()
	if added := c.storeVolume(first.manifest).added; added > 512<<10 {
		t.Errorf("a small change to the volume stores %d bytes", added)
	}
}

type storedVolume struct {
	manifest *snapshot.Manifest
	added    int64
}

// storeVolume stores the first volume's file, but for the blocks that parent has.
func (c *clone) storeVolume(parent *snapshot.Manifest) storedVolume {
	file, err := os.Open(c.volumePath(0))
	must(c.t, err)
	defer file.Close()
	info, err := file.Stat()
	must(c.t, err)
	writer := c.exam.vault.NewWriter(c.t.Context(), "volumes/", parent)
	must(c.t, sparse.Walk(file, writer.File("volume", info.Size(), nil).Write))
	manifest, err := writer.Commit(nil)
	must(c.t, err)
	c.t.Logf("stored %d KiB of the volume", writer.Added()>>10)
	return storedVolume{manifest, writer.Added()}
}

func (e *exam) startCommandWithVolume(t *testing.T) {
	info, err := image.Image{Dir: e.base.Root}.Info()
	must(t, err)
	info.Start = protocol.StartCommand{
		Command: "grep -c ' /data ' /proc/mounts >> /workspace/started; sleep 1000",
		Ready:   "test -s /workspace/started",
	}
	description, err := json.Marshal(info)
	must(t, err)
	base := *e.base
	base.Root = t.TempDir()
	base.Dir = t.TempDir()
	must(t, os.WriteFile(filepath.Join(base.Root, image.InfoFile), description, 0o644))
	must(t, os.Symlink(filepath.Join(e.base.Root, "root.erofs"), filepath.Join(base.Root, "root.erofs")))
	must(t, base.Make(t.Context(), e.machines))
	started := *e
	started.base = &base
	const script = "cat started; cat /proc/[0-9]*/comm | grep -x sleep; true"
	if got := started.start(t, nil, newVolume(t, "/data", 16)).run(script); got != "0\nsleep" {
		t.Errorf("a clone has %q", got)
	}

	// A rescued base has its files, and runs none of them.
	must(t, os.WriteFile(filepath.Join(base.Dir, template.RescuedFile), nil, 0o644))
	if got := started.start(t, nil, newVolume(t, "/data", 16)).run(script); got != "0" {
		t.Errorf("a clone of a rescued base has %q", got)
	}
}
