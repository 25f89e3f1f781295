//go:build linux

package runtimetest

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// RunMicroVM is [Run] for a driver of microVMs, with the tests of their kernels, slots and device state.
func RunMicroVM(t *testing.T, driver microvm.Driver) {
	agent, err := template.Agent()
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	must(t, err)
	e := prepare(t, microvm.New(driver, agent))
	e.oneProcess = true
	e.dropCaches = "echo 3 > /proc/sys/vm/drop_caches"
	// The guest takes every slot for the largest that a volume can be.
	e.scribble = `for drive in c f g; do dd if=/dev/urandom of=/dev/vd$drive bs=4k seek=5000 count=1 oflag=direct; done
dd if=/dev/urandom of=/dev/vdc bs=4k count=1 oflag=direct`

	t.Run("KernelPanicIsReported", func(t *testing.T) {
		c := e.start(t, nil)
		c.provoke("echo c > /proc/sysrq-trigger")
		c.wantExit(protocol.ReasonKernelPanic)
	})
	t.Run("RebootIsReported", func(t *testing.T) {
		c := e.start(t, nil)
		c.provoke("echo b > /proc/sysrq-trigger")
		c.wantExit(protocol.ReasonRestarted)
	})
	t.Run("HungGuestIsReported", e.hungGuest)
	t.Run("UnloadableStateIsRefused", e.unloadableState)
	t.Run("VacantSlotsTakeNoWrites", e.vacantSlots)
	e.run(t)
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
	for _, name := range []string{microvm.MemoryPart, microvm.DiskPart} {
		must(t, os.Link(filepath.Join(e.base.Dir, name), filepath.Join(broken.Dir, name)))
	}
	must(t, os.WriteFile(filepath.Join(broken.Dir, microvm.StatePart), []byte("not a device state"), 0o600))
	if m, err := broken.Restore(t.Context(), t.TempDir(), nil); err == nil {
		_ = m.Close()
		t.Error("it was restored")
	}
}

func (e *exam) vacantSlots(t *testing.T) {
	c := e.start(t, nil)
	c.run("(" + e.scribble + ") 2> /dev/null; true")
	wantSize(t, filepath.Join(c.dir, microvm.VacantFile), 0)
}
