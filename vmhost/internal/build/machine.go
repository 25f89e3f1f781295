//go:build linux

package build

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/mask"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/stepcache"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// machine is a session that runs a build's commands. Its policy, limits and audit trail are those of any session.
// It boots a source's files, and is sent what the build has changed in them.
type machine struct {
	*session.Session
	masks   mask.Set
	files   *image.Tree     // that it has
	caches  map[string]bool // the sources of cache mounts that it has been given
	started int             // counts commands
}

// machineFor returns a machine that has a state's files.
func (b *Build) machineFor(ctx context.Context, st *state) (*machine, error) {
	if st.machine == nil || st.machine != b.machine {
		if err := b.openMachine(ctx, st); err != nil {
			return nil, err
		}
	}
	m := b.machine
	changes := func(to io.Writer) error { return st.tree.WriteChanges(ctx, m.files, to) }
	return m, m.Files.Import(ctx, guest.Import{}, changes)
}

// openMachine boots a state's source. A build has one machine at a time.
func (b *Build) openMachine(ctx context.Context, st *state) error {
	b.closeMachine(ctx)
	s, err := b.openSession(ctx, st.source)
	if err != nil {
		return err
	}
	b.machine = &machine{Session: s, masks: b.masks(), files: st.source.tree, caches: map[string]bool{}}
	st.machine = b.machine
	return nil
}

func (b *Build) closeMachine(ctx context.Context) {
	if b.machine == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_ = b.machine.Delete(ctx) // or its ttl does
	b.machine.Close()
	b.machine = nil
}

func (b *Build) openSession(ctx context.Context, from *source) (*session.Session, error) {
	origin, release, err := b.originOf(ctx, from)
	if err != nil {
		return nil, err
	}
	defer release() // the session holds it by then
	name, end := b.library.Alias(b.principal.Tenant, origin)
	defer end()

	never := new(protocol.Duration(0))
	ttl := protocol.Duration(Timeout)
	request := protocol.CreateRequest{
		Template: name, Limits: b.limits, Metadata: map[string]string{"builds": b.name},
		Isolation: origin.Platform.Isolation(), Network: b.askedNetwork(),
		// If this host dies, the ttl deletes what is left.
		Ephemeral: true, IdleTimeout: never, CheckpointInterval: never,
		TTL: min(ttl, cmp.Or(b.host.Policies.Of(b.principal.Tenant).MaxTTL, ttl)),
	}
	b.step("starting a session for the steps")
	// Only a create that is waited for gives the id to delete.
	steady := context.WithoutCancel(ctx)
	created, err := b.host.Create(steady, b.principal, request, "")
	if errors.Is(err, cluster.ErrMoved) {
		return nil, ErrHostStopping
	}
	if err != nil {
		return nil, err
	}
	return b.host.Open(steady, b.principal, created.ID, protocol.AccessOwn)
}

// originOf returns a base that has just a source's files, and runs nothing.
func (b *Build) originOf(ctx context.Context, from *source) (_ stored.Origin, release func(), err error) {
	shape := policy.Shape(b.limits)
	sameKernel := !b.bringsKernel() && (from == b.base || !from.info.NeedsMicroVM())
	runsNothing := from.info.Start.Command == "" && from.info.Defaults.Env[guest.WarmUpVariable] == ""
	if v := from.version; v != nil && v.RootMatchesFiles(b.runtime.RootFormat()) && runsNothing && sameKernel {
		origin, err := b.library.OriginOf(ctx, b.runtime, *v, shape)
		return origin, func() {}, err
	}
	key := stepcache.Key(b.principal.Tenant, from.identity, b.runtime.Fingerprint(), shape, b.boot.Release)
	if origin, known := b.booted.find(key); known && !b.boot.Own {
		if release, found := b.library.HoldDraft(origin); found {
			return origin, release, nil
		}
	}
	tree := from.tree.Clone()
	if err := addMachineFolders(tree); err != nil {
		return stored.Origin{}, nil, err
	}
	// The source's user and workdir may be for the steps to make.
	draft, err := b.draft(ctx, tree, image.Info{Defaults: guest.Defaults{User: root, Workdir: "/"}})
	if err != nil {
		return stored.Origin{}, nil, err
	}
	if !b.boot.Own {
		b.booted.remember(key, draft.Origin)
	}
	return draft.Origin, draft.Release, nil
}

// maxBootedSources is how many a host remembers. Past it, each is booted again.
const maxBootedSources = 256

// bootedSources spares a build the boot of a source that an earlier one has booted.
type bootedSources struct {
	mu      sync.Mutex
	origins map[string]stored.Origin
}

func (b *bootedSources) find(key string) (stored.Origin, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	origin, known := b.origins[key]
	return origin, known
}

func (b *bootedSources) remember(key string, origin stored.Origin) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.origins == nil || len(b.origins) >= maxBootedSources {
		b.origins = map[string]stored.Origin{}
	}
	b.origins[key] = origin
}
