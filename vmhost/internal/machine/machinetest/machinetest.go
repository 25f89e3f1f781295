//go:build linux

// Package machinetest is the exam that every driver sits, on real guests.
package machinetest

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
	"github.com/berth-sh/berth/vmhost/internal/machine"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// patience bounds each step, and allows for a guest inside an emulated guest.
const patience = 5 * time.Minute

type exam struct {
	base     *template.Base
	vault    *snapshot.Vault
	machines string
}

// Run boots the default template once with the driver, and tests clones of it.
func Run(t *testing.T, driver machine.Driver) {
	e := prepare(t, driver)
	t.Run("ClonesAreIndependent", e.clonesAreIndependent)
	t.Run("ChecksumsHoldOverPausesUnderLoad", e.checksumsHold)
	t.Run("LinkComesBackAfterPausesUnderTraffic", e.linkComesBack)
	t.Run("SnapshotOfAMachineThatKeepsRunning", e.keepsRunning)
	t.Run("VolumesFillTheirSlots", e.volumesFillSlots)
	t.Run("KernelPanicIsReported", func(t *testing.T) {
		c := e.start(t, nil)
		c.provoke("echo c > /proc/sysrq-trigger")
		c.wantExit(protocol.ReasonKernelPanic)
	})
	t.Run("RebootIsReported", func(t *testing.T) {
		c := e.start(t, nil)
		c.provoke("echo b > /proc/sysrq-trigger")
		c.wantExit(protocol.ReasonGuestExited)
	})
	t.Run("KilledVMMIsReported", func(t *testing.T) {
		c := e.start(t, nil)
		pids := children(t)
		if len(pids) != 1 {
			t.Fatalf("one machine has the processes %v", pids)
		}
		must(t, syscall.Kill(pids[0], syscall.SIGKILL))
		c.wantExit(protocol.ReasonVMMKilled)
	})
	t.Run("HungGuestIsReported", e.hungGuest)
	t.Run("UnloadableStateIsRefused", e.unloadableState)
	t.Run("NothingIsLeftBehind", e.nothingIsLeft)
}

func prepare(t *testing.T, driver machine.Driver) *exam {
	if _, err := template.Agent(); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	img, err := template.BuildDefault(t.Context(), template.DefaultCache(), slog.New(slog.NewTextHandler(t.Output(), nil)))
	must(t, err)
	folder, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	store, err := snapshot.Open(t.Context(), folder, []byte("a master key for the driver exam"))
	must(t, err)
	e := &exam{
		base:  &template.Base{Driver: driver, Image: img, Shape: template.Shape{VCPUs: 1, MemoryMiB: 256, DiskMiB: 1024}, Dir: t.TempDir()},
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
	c.run("touch stop; until [ -e stopped ]; do sleep 0.1; done; sync; echo 3 > /proc/sys/vm/drop_caches")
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

func (c *clone) wantExit(reason protocol.Reason) {
	c.t.Helper()
	select {
	case <-c.machine.Done():
	case <-time.After(patience):
		c.t.Fatal("the machine did not end")
	}
	if exit, ok := errors.AsType[*machine.Exit](c.machine.Err()); !ok || exit.Reason != reason {
		c.t.Errorf("got %v, want %s", c.machine.Err(), reason)
	}
}

func (e *exam) hungGuest(t *testing.T) {
	c := e.start(t, nil)
	// A kernel that panics and is told not to reboot spins for ever.
	c.provoke("echo 0 > /proc/sys/kernel/panic; echo c > /proc/sysrq-trigger")
	ctx, cancel := c.bounded()
	defer cancel()
	var err error
	for err == nil {
		_, err = c.link.Status(ctx, 5*time.Second)
	}
	if !errors.Is(err, guest.ErrHung) || c.machine.Err() != nil {
		t.Errorf("got %v from a machine whose end is %v, want ErrHung from a live one", err, c.machine.Err())
	}
}

func (e *exam) unloadableState(t *testing.T) {
	broken := *e.base
	broken.Dir = t.TempDir()
	for _, name := range []string{"memory", "disk"} {
		must(t, os.Link(filepath.Join(e.base.Dir, name), filepath.Join(broken.Dir, name)))
	}
	must(t, os.WriteFile(filepath.Join(broken.Dir, "state"), []byte("not a device state"), 0o600))
	if m, err := broken.Restore(t.Context(), t.TempDir(), nil); err == nil {
		_ = m.Close()
		t.Error("it was restored")
	}
}

func (e *exam) nothingIsLeft(t *testing.T) {
	if pids := children(t); len(pids) > 0 {
		t.Errorf("processes are left: %v", pids)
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
