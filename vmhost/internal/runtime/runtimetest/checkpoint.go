//go:build linux

package runtimetest

import (
	"crypto/sha256"
	"fmt"
	"io"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// checkpoint copies the clone, which runs on with the same link.
func (c *clone) checkpoint() runtime.Checkpoint {
	c.t.Helper()
	ctx, cancel := c.bounded()
	defer cancel()
	must(c.t, c.machine.PrepareCheckpoint(ctx))
	must(c.t, c.link.Hold(ctx))
	must(c.t, c.machine.Freeze(ctx))
	copied, err := c.machine.Checkpoint(ctx)
	must(c.t, err)
	must(c.t, c.machine.Thaw(ctx))
	must(c.t, c.link.Resume(ctx, c.machine))
	return copied
}

func (e *exam) store(t *testing.T, save func(runtime.PartWriter) error) *snapshot.Manifest {
	t.Helper()
	writer := e.vault.NewWriter(t.Context(), "test/")
	must(t, save(template.Parts(writer)))
	manifest, err := writer.Commit(nil)
	must(t, err)
	return manifest
}

func (e *exam) checkpointsHoldStill(t *testing.T) {
	const read = "cat mark /dev/shm/mark"
	c := e.start(t, nil)
	for _, mark := range []string{"first", "second"} {
		c.run("echo " + mark + " | tee mark /dev/shm/mark; sync")
		copied := c.checkpoint()
		c.run("echo later | tee mark /dev/shm/mark; sync")
		stored := e.store(t, func(to runtime.PartWriter) error { return copied.Save(t.Context(), to) })
		copied.Discard()
		restored := e.start(t, stored)
		if got := restored.run(e.dropCaches + "\n" + read); got != mark+"\n"+mark {
			t.Errorf("the %s checkpoint has %q", mark, got)
		}
		restored.stop()
	}
	before := c.machine.Room().Files
	c.run("head -c 8M /dev/urandom > large; sync")
	if grown := c.machine.Room().Files - before; grown < 8<<20 {
		t.Errorf("a file of 8 MiB made the instance hold %d bytes more", grown)
	}
}

func (e *exam) transferOutlastsCheckpoints(t *testing.T) {
	const checkpoints, between = 4, 1 << 20
	c := e.start(t, nil)
	want := c.run(fmt.Sprintf("head -c %d /dev/urandom > /tmp/data; sha256sum < /tmp/data", (checkpoints+1)*between))
	stream, err := c.link.Open(guest.Request{File: &guest.File{Op: guest.OpRead, Path: "/tmp/data"}})
	must(t, err)
	transfer := guest.NewTransfer(stream, patience)
	defer transfer.Close()
	sum := sha256.New()
	for range checkpoints {
		_, err := io.CopyN(sum, transfer, between)
		must(t, err)
		c.checkpoint().Discard()
	}
	_, err = io.Copy(sum, transfer)
	must(t, err)
	if got := fmt.Sprintf("%x  -", sum.Sum(nil)); got != want {
		t.Errorf("the file arrived with the sum %s, not %s", got, want)
	}
}

func (e *exam) keptFilesBoot(t *testing.T) {
	c := e.start(t, nil)
	c.run("echo kept > mark; sync")
	ctx, cancel := c.bounded()
	defer cancel()
	c.link.Close()
	must(t, c.machine.Freeze(ctx))
	must(t, c.machine.KeepFiles(ctx))
	must(t, c.machine.Close())
	c.machine = nil
	if got := c.runAfterBoot(e.base, e.filesLeftIn(t, c.dir), "cat mark"); got != "kept" {
		t.Errorf("the file holds %q", got)
	}
}

// filesLeftIn stores what an instance that has ended left in its folder.
func (e *exam) filesLeftIn(t *testing.T, dir string, mounts ...runtime.Mount) *runtime.Saved {
	t.Helper()
	spec := runtime.Spec{Dir: dir, Shape: e.base.Shape, Mounts: mounts}
	save := func(to runtime.PartWriter) error { return e.base.Runtime.SaveFiles(t.Context(), spec, to) }
	return &runtime.Saved{Changes: e.store(t, save)}
}
