//go:build linux

package template

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// RescuedFile is an empty file in a base that [Library.Rescue] made.
const RescuedFile = "rescued"

// bootWithMounts makes a frozen instance that is like a clone of the base, for a runtime whose clones take no mounts.
// As in a clone, the start command has run before any volume is at its target.
func (b *Base) bootWithMounts(
	ctx context.Context, rt runtime.FixedMounts, spec runtime.Spec,
) (runtime.Instance, error) {
	info, err := image.Image{Dir: b.Root}.Info()
	if err != nil {
		return nil, err
	}
	_, err = os.Stat(filepath.Join(b.Dir, RescuedFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	rescued := err == nil
	if rescued {
		info.Start = protocol.StartCommand{}
	}
	copyMiB := int64(b.Shape.DiskMiB)
	for _, m := range spec.Mounts {
		volume, err := os.Stat(m.Path)
		if err != nil {
			return nil, err
		}
		copyMiB += volume.Size() >> 20
	}
	timeout := bootTimeout + info.Start.Timeout.Std() + time.Duration(copyMiB)*time.Second/slowestMiBPerSecond
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the machine was not ready after %s", timeout))
	defer cancel()

	instance, err := rt.BootWithMounts(ctx, spec, b.Dir, rescued)
	if err != nil {
		return nil, err
	}
	if err := startAndFreeze(ctx, instance, info.Start); err != nil {
		return nil, errors.Join(err, instance.Close())
	}
	return instance, nil
}

func startAndFreeze(ctx context.Context, instance runtime.Instance, command protocol.StartCommand) error {
	link, err := guest.Dial(ctx, instance, guest.Hello{Hostname: "berth"})
	// The base has booted, so the volumes are all that can have kept the agent from starting.
	if exit, ok := errors.AsType[*runtime.Exit](err); ok && exit.Reason == protocol.ReasonGuestExited {
		return protocol.ErrNotAFolder.Errorf("a volume cannot be mounted: %s", exit.Detail)
	}
	if err != nil {
		return err
	}
	defer link.Close()
	defer context.AfterFunc(ctx, link.Close)() // nothing else frees a write that the guest does not take
	if command.Command != "" {
		if err := start(ctx, link, command); err != nil {
			return err
		}
	}
	// The session's usage counts from this report.
	if _, err := link.Call(ctx, guest.Request{Settle: &struct{}{}}); err != nil {
		return err
	}
	link.Close()
	return instance.Freeze(ctx)
}
