//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/qemu"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

const (
	guestMemoryMiB = 4096
	guestDiskMiB   = 32 << 10
	bootTimeout    = 5 * time.Minute
)

// guestSetup runs its arguments with KVM, the kit, and a temporary folder on
// another file system than the image's, as a jail must allow.
const guestSetup = `exec 2>&1
set -e
modprobe kvm_amd
mkdir /kit /scratch
mount -t ext4 -o noinit_itable /dev/vdc /kit
mount -t ext4 -o noinit_itable /dev/vdd /scratch
cd /scratch
export PATH="$PATH:/kit/bin" XDG_CACHE_HOME=/kit/cache TMPDIR=/scratch BERTH_TEST_SLOW=1
exec "$@"`

func (j *job) runNested(ctx context.Context) (int, error) {
	m, err := j.boot(ctx)
	if err != nil {
		return 0, err
	}
	defer m.Close()
	booting, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	link, err := guest.Dial(booting, m, guest.Hello{Hostname: "nested"})
	if err != nil {
		return 0, err
	}
	defer link.Close()
	defer context.AfterFunc(ctx, link.Close)()

	var interrupting sync.WaitGroup
	defer interrupting.Wait()
	defer link.Close()
	interrupting.Go(func() { interruptOften(ctx, link) })

	argv := append([]string{"sh", "-c", guestSetup, "setup"}, j.command("/kit/bin")...)
	exit, err := relay(ctx, link, guest.Start{Key: 1, Argv: argv, User: "root"})
	switch {
	case err != nil:
		// A dying VMM closes its sockets a moment before it is seen to end.
		select {
		case <-m.Done():
		case <-time.After(5 * time.Second):
		}
		return 0, errors.Join(err, m.Err())
	case exit.Signal != "":
		return 0, fmt.Errorf("the tests were ended by %s", exit.Signal)
	}
	return exit.Code, nil
}

// interruptOften interrupts the guest now and then. While it runs guests of its own, an
// emulated one has been seen to stop dead, as if it had missed its timer.
func interruptOften(ctx context.Context, link *guest.Link) {
	for {
		select {
		case <-link.Done():
			return
		case <-time.After(2 * time.Second):
			_, _ = link.Call(ctx, guest.Request{}) // the agent refuses it, and that is all
		}
	}
}

func (j *job) boot(ctx context.Context) (microvm.Machine, error) {
	driver, err := qemu.New(ctx, qemu.Program, runtime.Emulated)
	if err != nil {
		return nil, err
	}
	agent, err := template.Agent()
	if err != nil {
		return nil, err
	}
	kernel, err := microvm.PrepareKernel(j.root, j.dir, agent)
	if err != nil {
		return nil, err
	}
	disk, scratch := filepath.Join(j.dir, "disk"), filepath.Join(j.dir, "scratch")
	kit := filepath.Join(j.dir, "kit.ext4")
	for _, empty := range []string{disk, scratch} {
		if err := image.MakeDisk(ctx, empty, guestDiskMiB); err != nil {
			return nil, err
		}
	}
	if err := j.packKit(ctx, kit); err != nil {
		return nil, err
	}
	return driver.Boot(ctx, microvm.Spec{Dir: j.dir, VCPUs: 1, MemoryMiB: guestMemoryMiB, Drives: []microvm.Drive{
		{Path: image.Image{Dir: j.root}.Root(), ReadOnly: true}, {Path: disk}, {Path: kit}, {Path: scratch},
	}}, kernel)
}

// relay runs a process in the guest, and copies its standard output to ours as it comes.
func relay(ctx context.Context, link *guest.Link, start guest.Start) (exit guest.Exit, err error) {
	if _, err := link.Call(ctx, guest.Request{Start: &start}); err != nil {
		return exit, err
	}
	stream, err := link.Open(guest.Request{Follow: &guest.Follow{Key: start.Key}})
	if err != nil {
		return exit, err
	}
	defer stream.Close()
	for err == nil {
		var m guest.Message
		m, err = stream.Receive()
		switch m.Kind {
		case guest.KindExit:
			err = json.Unmarshal(m.Data, &exit)
			return exit, err
		case guest.KindOutput:
			_, err = os.Stdout.Write(m.Data)
			if err == nil {
				err = stream.Send(guest.Message{Kind: guest.KindOutputAck, Offset: m.Offset + int64(len(m.Data))})
			}
		}
	}
	return exit, err
}
