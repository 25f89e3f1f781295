// Package offer holds the runtimes that a host offers, and picks the one that a session runs on.
package offer

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// EmulationWarning is said wherever emulation is chosen.
const EmulationWarning = "machines are emulated: that is slower, meant for development, " +
	"and not a supported security boundary"

// ConsentFix is how an operator lets a host emulate new sessions.
const ConsentFix = "set accelerator: emulated, which is slow and not a supported security boundary"

// Offer is one runtime of a host. It is safe for concurrent use.
type Offer struct {
	runtime.Runtime
	// WakeOnly is set on emulation that the operator has not agreed to. It runs only the sessions that it stored.
	WakeOnly bool
	// Trial, unless nil, is called before the first use, and returns why the runtime does not work, if it does not.
	// An error is no verdict, and the next use tries again.
	Trial func(context.Context) (failure string, err error)

	trying sync.Mutex
	tried  bool // guarded by trying
	failed atomic.Bool
}

func (o *Offer) works(ctx context.Context) (bool, error) {
	o.trying.Lock()
	defer o.trying.Unlock()
	if o.Trial != nil && !o.tried {
		failure, err := o.Trial(ctx)
		if err != nil {
			return false, err
		}
		o.tried = true
		o.failed.Store(failure != "")
	}
	return !o.failed.Load(), nil
}

// List is a host's runtimes, best first.
type List []*Offer

// Standing returns those that have not failed their trial. It never waits for one.
func (l List) Standing() List {
	return slices.DeleteFunc(slices.Clone(l), func(o *Offer) bool { return o.failed.Load() })
}

// first returns the best that suits and works, or nil.
func (l List) first(ctx context.Context, suits func(*Offer) bool) (*Offer, error) {
	for _, o := range l {
		if !suits(o) {
			continue
		}
		works, err := o.works(ctx)
		if err != nil {
			return nil, err
		}
		if works {
			return o, nil
		}
	}
	return nil, nil
}

// ForNew returns the best runtime for a session or a build that starts from a template.
func (l List) ForNew(ctx context.Context, need Need) (runtime.Runtime, error) {
	if err := need.Check(); err != nil {
		return nil, err
	}
	meets := func(o *Offer) bool { return need.metBy(o.Platform().Isolation()) }
	best, err := l.first(ctx, func(o *Offer) bool { return meets(o) && !o.WakeOnly })
	if err != nil {
		return nil, err
	}
	if best != nil {
		return best.Runtime, nil
	}
	if slices.ContainsFunc(l.Standing(), meets) {
		return nil, need.unavailable("a vmhost could emulate a microVM, if its operator were to " + ConsentFix)
	}
	return nil, need.unavailable("`berth doctor` on a vmhost says why")
}

// Loading returns the runtime that stored an origin. Its problem names what differs from the nearest on offer.
func (l List) Loading(ctx context.Context, origin stored.Origin) (runtime.Runtime, error) {
	same, err := l.first(ctx, func(o *Offer) bool { return o.Platform() == origin.Platform })
	if err != nil {
		return nil, err
	}
	if same != nil {
		return same.Runtime, nil
	}
	standing := l.Standing()
	if len(standing) == 0 {
		return nil, protocol.ErrSnapshotMismatch.Errorf("the snapshot is kept, but no runtime works on this host")
	}
	likeness := func(o *Offer) (n int) {
		if o.Platform().Driver == origin.Platform.Driver {
			n += 2
		}
		if o.Platform().Accelerator == origin.Platform.Accelerator {
			n++
		}
		return n
	}
	nearest := slices.MaxFunc(standing, func(a, b *Offer) int { return cmp.Compare(likeness(a), likeness(b)) })
	return nil, origin.LoadsOn(nearest.Platform())
}

// ForRescue returns the best runtime that can boot an origin's files: one of the same isolation, since only those
// share its root and its disk. What was stored emulated needs no consent to be emulated again.
func (l List) ForRescue(ctx context.Context, origin stored.Origin) (runtime.Runtime, error) {
	isolation := origin.Platform.Isolation()
	best, err := l.first(ctx, func(o *Offer) bool {
		return o.Platform().Isolation() == isolation && (!o.WakeOnly || emulated(origin.Platform))
	})
	if err != nil {
		return nil, err
	}
	if best == nil {
		return nil, protocol.ErrSnapshotMismatch.Errorf(
			"the files are kept, but were stored with isolation %s, which this host does not offer; "+
				"a rescue cannot change a session's isolation", isolation)
	}
	return best.Runtime, nil
}

// ForStored is ForRescue if boots is set, and otherwise Loading.
func (l List) ForStored(ctx context.Context, origin stored.Origin, boots bool) (runtime.Runtime, error) {
	if boots {
		return l.ForRescue(ctx, origin)
	}
	return l.Loading(ctx, origin)
}

// CheckCopy refuses a fork, or a session from a snapshot, that would be emulated on a platform without consent.
// A host that lacks emulation refuses too, or a fork that it left paused would wake on one that has not agreed.
func (l List) CheckCopy(platform runtime.Platform) error {
	agreed := func(o *Offer) bool { return emulated(o.Platform()) && !o.WakeOnly }
	if emulated(platform) && !slices.ContainsFunc(l, agreed) {
		return protocol.ErrIsolationUnavailable.Errorf(
			"its source was emulated, and so would the new session be: the vmhost's operator must first %s", ConsentFix)
	}
	return nil
}

func emulated(p runtime.Platform) bool { return p.Accelerator == runtime.Emulated }
