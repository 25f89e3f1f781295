//go:build linux

package template

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// hostGroup names hosts of one platform that share their bases.
type hostGroup string

const allHosts hostGroup = ""

const (
	// answerTimeout is how long a restored base has to answer. Under KVM that takes milliseconds.
	answerTimeout = 30 * time.Second
	// maxLoadTrials is how many outcomes are remembered. Past it, each base is tried again.
	maxLoadTrials = 4096
)

// loadsHere reports whether a clone of the base runs on this host, which it tries once. An error is no verdict.
func (l *Library) loadsHere(ctx context.Context, rt runtime.Runtime, v Version, origin stored.Origin) (bool, error) {
	digest := origin.Base.Digest
	if loads, known := l.loads.Load(digest); known {
		return loads.(bool), nil
	}
	return once(ctx, l.sets, "load "+digest, func() (bool, error) { return l.tryToLoad(l.sets.ctx, rt, v, origin) })
}

func (l *Library) tryToLoad(ctx context.Context, rt runtime.Runtime, v Version, origin stored.Origin) (bool, error) {
	base, err := l.open(ctx, rt, string(v.Owner), origin)
	if err != nil {
		return false, err
	}
	defer base.Release()
	dir, err := os.MkdirTemp(l.machines, "trial-")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)

	failure := base.runClone(ctx, dir)
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	if errors.Is(failure, syscall.ENOSPC) {
		return false, failure
	}
	if failure != nil {
		l.log.Warn("a base does not load on this host, which will use one of its own",
			"template", v.Name, "digest", origin.Base.Digest, "error", failure)
	}
	if l.trials.Add(1)%maxLoadTrials == 0 {
		l.loads.Clear()
	}
	l.loads.Store(origin.Base.Digest, failure == nil)
	return failure == nil, nil
}

// runClone restores a clone in dir and waits for its agent: a guest that has loaded may yet die or hang.
func (b *Base) runClone(ctx context.Context, dir string) error {
	m, err := b.Restore(ctx, dir, nil)
	if err != nil {
		return err
	}
	defer m.Close()
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if err := m.Thaw(ctx); err != nil {
		return err
	}
	link, err := guest.Dial(ctx, m, guest.Hello{Hostname: "berth"})
	if err != nil {
		return err
	}
	link.Close()
	return nil
}
