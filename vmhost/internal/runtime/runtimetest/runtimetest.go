//go:build linux

// Package runtimetest is the exam that every runtime sits, on real guests.
package runtimetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// patience bounds each step, and allows for a guest inside an emulated guest.
const patience = 5 * time.Minute

type exam struct {
	base     *template.Base
	vault    *snapshot.Vault
	machines string

	// These are what only some kinds of runtime allow.
	dropCaches string // a command after which files are read afresh
	scribble   string // a command that writes to volumes other than through their mounts
	oneProcess bool   // an instance is one child of this process
}

// Run boots the default template once with the runtime, and tests clones of it.
func Run(t *testing.T, rt runtime.Runtime) { prepare(t, rt).run(t) }

func (e *exam) run(t *testing.T) {
	t.Run("ClonesAreIndependent", e.clonesAreIndependent)
	t.Run("ChecksumsHoldOverPausesUnderLoad", e.checksumsHold)
	t.Run("LinkComesBackAfterPausesUnderTraffic", e.linkComesBack)
	t.Run("SnapshotOfAMachineThatKeepsRunning", e.keepsRunning)
	t.Run("CheckpointsHoldStillWhileTheGuestRunsOn", e.checkpointsHoldStill)
	t.Run("TransferOutlastsCheckpoints", e.transferOutlastsCheckpoints)
	t.Run("KeptFilesBootAfresh", e.keptFilesBoot)
	t.Run("SavesStoreWhatChanged", e.savesStoreChanges)
	t.Run("GuestHasItsSize", e.hasItsSize)
	t.Run("SavedFilesBootAfresh", e.savedFilesBoot)
	t.Run("VolumesOutlastTheirInstances", e.volumesOutlast)
	t.Run("SavedFilesNeedNoVolume", e.savedFilesNeedNoVolume)
	t.Run("KilledInstanceIsReported", e.killedInstance)
	t.Run("NothingIsLeftBehind", e.nothingIsLeft)
}

func prepare(t *testing.T, rt runtime.Runtime) *exam {
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	root, err := template.LocalRoot(t.Context(), rt, template.DefaultCache(), log)
	must(t, err)
	folder, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	store, err := snapshot.Open(t.Context(), folder, []byte("a master key for the driver exam"))
	must(t, err)
	shape := runtime.Shape{VCPUs: 1, MemoryMiB: 256, DiskMiB: 1024}
	e := &exam{
		base:  &template.Base{Runtime: rt, Root: root, Shape: shape, Dir: t.TempDir()},
		vault: store.Shared(),
		// Longer than the path of a Unix socket may be.
		machines: filepath.Join(t.TempDir(), strings.Repeat("long, ", 20)),
	}
	must(t, os.Mkdir(e.machines, 0o700))
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	must(t, e.base.Make(ctx, e.machines))
	return e
}

func (e *exam) clonesAreIndependent(t *testing.T) {
	a, b := e.start(t, nil), e.start(t, nil)
	const random, marks = "od -An -N16 -tx1 /dev/urandom", "cat /workspace/mark /dev/shm/mark 2>/dev/null; true"
	if value := a.run(random); value == b.run(random) {
		t.Errorf("both clones read %s from /dev/urandom", value)
	}
	a.run("echo disk > /workspace/mark; echo memory > /dev/shm/mark; sync")
	for _, other := range []*clone{b, e.start(t, nil)} {
		if seen := other.run(marks); seen != "" {
			t.Errorf("another clone sees %q", seen)
		}
	}
	if seen := a.run(marks); seen != "disk\nmemory" {
		t.Errorf("the writer sees %q", seen)
	}
}

// load rewrites a file in memory and one on disk for ever, and checks each
// against its last checksum first. The disk's is read past the page cache.
const load = `cd /workspace; head -c 2M /dev/urandom > /dev/shm/data; cp /dev/shm/data data; sum=$(md5sum < data)
while [ ! -e stop ]; do
	[ "$(md5sum < /dev/shm/data)" = "$sum" ] || echo memory >> wrong
	[ "$(dd if=data iflag=direct bs=256k status=none | md5sum)" = "$sum" ] || echo disk >> wrong
	head -c 2M /dev/urandom > /dev/shm/data; sum=$(md5sum < /dev/shm/data)
	dd if=/dev/shm/data of=data oflag=direct bs=256k status=none
	echo >> rounds
done; touch stopped`

func (e *exam) checksumsHold(t *testing.T) {
	c := e.start(t, nil)
	const still = "md5sum /dev/shm/still /workspace/still"
	before := c.run("head -c 8M /dev/urandom | tee /dev/shm/still > /workspace/still; " + still)
	c.run("(" + load + ") > /dev/null 2>> /workspace/wrong & until [ -e /workspace/rounds ]; do sleep 0.1; done")
	for range 20 {
		c.pauseAndWake()
		c.run("sleep 0.1")
	}
	c.run("touch stop; until [ -e stopped ]; do sleep 0.1; done; sync; " + e.dropCaches)
	if after := c.run(still); after != before {
		t.Errorf("untouched files went from\n%s\nto\n%s", before, after)
	}
	if wrong := c.run("cat wrong"); wrong != "" {
		t.Errorf("checksums failed: %s", wrong)
	}
	if rounds, _ := strconv.Atoi(c.run("wc -l < rounds")); rounds < 2 {
		t.Errorf("the load made only %d rounds", rounds)
	}
}

func (e *exam) keepsRunning(t *testing.T) {
	c := e.start(t, nil)
	c.run("echo before | tee /dev/shm/mark > mark")
	c.save()
	first := c.stored
	c.thaw()
	c.run("echo after | tee -a /dev/shm/mark >> mark")

	// A freeze with no capture, as when a pause is called off.
	c.link.Close()
	must(t, c.machine.Freeze(t.Context()))
	c.thaw()

	last, err := c.link.Status(t.Context(), patience)
	must(t, err)
	c.pauseAndWake()
	if earlier := c.link.Earlier; earlier == nil || earlier.CPU != last.CPU || last.CPU == 0 {
		t.Errorf("the status before the pause was %+v, and the hello after it has %+v", last, earlier)
	}
	if got := c.run("cat /dev/shm/mark mark"); got != "before\nafter\nbefore\nafter" {
		t.Errorf("the second snapshot has %q", got)
	}
	if got := e.start(t, first).run("cat /dev/shm/mark mark"); got != "before\nbefore" {
		t.Errorf("the first snapshot has %q", got)
	}
}

func (e *exam) savesStoreChanges(t *testing.T) {
	c := e.start(t, nil)
	c.run("head -c 1M /dev/urandom > early; head -c 24M /dev/urandom > data; sync; " + e.dropCaches)
	c.pauseAndWake()
	first := c.added
	// Whatever lay after the early file in a checkpoint now moves.
	c.run("truncate -s 4k early; sync")
	c.save()
	if first < 24<<20 || c.added > first/8 {
		t.Errorf("a save stored %d KiB, and one after a small change %d KiB", first>>10, c.added>>10)
	}
}

func (e *exam) hasItsSize(t *testing.T) {
	c := e.start(t, nil)
	var cpus, memoryMiB, tmpMiB int
	sizes := c.run("nproc; free -m | awk '/^Mem/ { print $2 }'; df -m --output=size /tmp | tail -1")
	_, err := fmt.Sscan(sizes, &cpus, &memoryMiB, &tmpMiB)
	must(t, err)
	// A kernel and a file system keep some for themselves.
	near := func(got, want int) bool { return got <= want && got > want*3/4 }
	if want := e.base.Shape; cpus != want.VCPUs || !near(memoryMiB, want.MemoryMiB) || !near(tmpMiB, want.DiskMiB) {
		t.Errorf("a guest of %+v sees %q", want, sizes)
	}
}

func (e *exam) savedFilesBoot(t *testing.T) {
	c := e.start(t, nil)
	c.run("echo disk > /workspace/mark; echo memory > /dev/shm/mark; sync")
	c.save()
	c.stop()
	files := &runtime.Saved{Base: e.base.Dir, Changes: c.stored}
	if seen := c.runAfterBoot(e.base, files, "cat /workspace/mark /dev/shm/mark 2>/dev/null; true"); seen != "disk" {
		t.Errorf("the fresh boot sees %q", seen)
	}
}

// runAfterBoot is run in a guest that the base's runtime boots on the files.
func (c *clone) runAfterBoot(base *template.Base, files *runtime.Saved, script string) (output string) {
	c.t.Helper()
	ctx, cancel := c.bounded()
	defer cancel()
	must(c.t, base.Booted(ctx, c.exam.machines, files, func(_ runtime.Instance, link *guest.Link) error {
		c.link = link
		output = c.run(script)
		return nil
	}))
	return output
}

func (e *exam) killedInstance(t *testing.T) {
	c := e.start(t, nil)
	pids := children(t)
	if len(pids) == 0 || e.oneProcess && len(pids) > 1 {
		t.Fatalf("one instance has the processes %v", pids)
	}
	for _, pid := range pids {
		must(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	c.wantExit(protocol.ReasonVMMKilled)
}

func (c *clone) wantExit(reason protocol.Reason) {
	c.t.Helper()
	select {
	case <-c.machine.Done():
	case <-time.After(patience):
		c.t.Fatal("the machine did not end")
	}
	if exit, ok := errors.AsType[*runtime.Exit](c.machine.Err()); !ok || exit.Reason != reason {
		c.t.Errorf("got %v, want %s", c.machine.Err(), reason)
	}
}

func (e *exam) nothingIsLeft(t *testing.T) {
	if pids := children(t); len(pids) > 0 {
		t.Errorf("processes are left: %v", pids)
	}
	if count := processesUnder(t, e.machines); count > 0 {
		t.Errorf("%d processes have outlived their parents", count)
	}
	if entries, _ := os.ReadDir(e.machines); len(entries) > 0 {
		t.Errorf("files are left: %v", entries)
	}
	descriptors := func() int {
		e.start(t, nil).stop()
		open, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(open)
	}
	if before, after := descriptors(), descriptors(); after > before {
		t.Errorf("a machine leaves %d descriptors open", after-before)
	}
}

func children(t *testing.T) (pids []int) {
	statuses, err := filepath.Glob("/proc/[0-9]*/status")
	must(t, err)
	for _, path := range statuses {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}
