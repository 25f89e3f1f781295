//go:build linux

package runtimetest

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// clone is one session's worth of machines: the current one, and what was last stored.
type clone struct {
	t       *testing.T
	exam    *exam
	dir     string
	machine runtime.Instance
	link    *guest.Link
	stored  *snapshot.Manifest
	added   int64 // by the last save
	lastKey guest.Key
	volumes []volume
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start restores the base, or stored if that is not nil.
func (e *exam) start(t *testing.T, stored *snapshot.Manifest, volumes ...volume) *clone {
	t.Helper()
	c := &clone{t: t, exam: e, stored: stored, volumes: volumes}
	t.Cleanup(c.stop)
	c.wake()
	return c
}

func (c *clone) bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.t.Context(), patience)
}

func (c *clone) wake() {
	c.t.Helper()
	ctx, cancel := c.bounded()
	defer cancel()
	var err error
	c.dir, err = os.MkdirTemp(c.exam.machines, "clone-")
	must(c.t, err)
	c.machine, err = c.exam.base.Restore(ctx, c.dir, c.stored, c.volumeFiles()...)
	must(c.t, err)
	c.thaw()
}

func (c *clone) thaw() {
	c.t.Helper()
	ctx, cancel := c.bounded()
	defer cancel()
	must(c.t, c.machine.Thaw(ctx))
	var err error
	c.link, err = guest.Dial(ctx, c.machine, guest.Hello{Hostname: "clone", Mounts: c.mounts()})
	must(c.t, err)
}

// save leaves the machine frozen.
func (c *clone) save() {
	c.t.Helper()
	ctx, cancel := c.bounded()
	defer cancel()
	c.link.Close()
	must(c.t, c.machine.Freeze(ctx))
	writer := c.exam.vault.NewWriter(ctx, "test/", c.stored)
	must(c.t, c.machine.Save(ctx, template.Parts(writer)))
	var err error
	c.stored, err = writer.Commit(nil)
	must(c.t, err)
	c.added = writer.Added()
	c.t.Logf("stored %d KiB", c.added>>10)
}

func (c *clone) stop() {
	if c.link != nil {
		c.link.Close()
	}
	if c.machine != nil {
		if err := c.machine.Close(); err != nil {
			c.t.Errorf("close: %v", err)
		}
		c.keepVolumes()
	}
	c.link, c.machine = nil, nil
	must(c.t, os.RemoveAll(c.dir))
}

func (c *clone) pauseAndWake() {
	c.t.Helper()
	c.save()
	c.stop()
	c.wake()
}

func (c *clone) command(script string) guest.Start {
	c.lastKey++
	return guest.Start{Key: c.lastKey, Command: script, User: "root"}
}

// run returns the trimmed output of a script that must succeed.
func (c *clone) run(script string) string {
	c.t.Helper()
	ctx, cancel := c.bounded()
	defer cancel()
	output, exit, err := c.link.Run(ctx, c.command(script))
	if err != nil || exit.Code != 0 {
		c.t.Fatalf("%s: exit %+v, error %v, output %q", script, exit, err, output)
	}
	return strings.TrimSpace(string(output))
}

// provoke runs a script after which the guest is not expected to answer.
func (c *clone) provoke(script string) {
	ctx, cancel := c.bounded()
	defer cancel()
	defer context.AfterFunc(ctx, c.link.Close)()
	// The script waits for the end of its input, so that the start is answered first.
	start := c.command("cat; " + script)
	start.Stdin = true
	_, err := c.link.Call(ctx, guest.Request{Start: &start})
	must(c.t, err)
	stream, err := c.link.Open(guest.Request{Follow: &guest.Follow{Key: start.Key}})
	must(c.t, err)
	must(c.t, stream.Send(guest.Message{Kind: guest.KindCloseInput})) // the stream ends with the link
}
