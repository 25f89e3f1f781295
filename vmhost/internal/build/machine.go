//go:build linux

package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/stepcache"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// machine is a session that runs a build's commands. Its policy, limits and audit trail are those of any session.
// It boots a source's files, and is sent what the build has changed in them.
type machine struct {
	*session.Session
	files   *image.Tree     // that it has
	caches  map[string]bool // the sources of cache mounts that it has been given
	started int             // counts commands
}

// machineFor returns a machine that has a state's files. A build has one at a time.
func (b *Build) machineFor(ctx context.Context, st *state) (*machine, error) {
	if st.machine == nil || st.machine != b.machine {
		b.closeMachine(ctx)
		s, err := b.openSession(ctx, st.source)
		if err != nil {
			return nil, err
		}
		b.machine = &machine{Session: s, files: st.source.tree, caches: map[string]bool{}}
		st.machine = b.machine
	}
	m := b.machine
	changes := func(to io.Writer) error { return st.tree.WriteChanges(ctx, m.files, to) }
	return m, m.Files.Import(ctx, guest.Import{}, changes)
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
		return nil, protocol.ErrShuttingDown.Errorf("the build's host is stopping; build again")
	}
	if err != nil {
		return nil, err
	}
	return b.host.Open(steady, b.principal, created.ID, protocol.AccessOwn)
}

// originOf returns a base that has just a source's files, and runs nothing.
func (b *Build) originOf(ctx context.Context, from *source) (_ stored.Origin, release func(), err error) {
	shape := policy.Shape(b.limits)
	sameKernel := !b.bringsKernel() && (from == b.base || !from.info.OwnKernel)
	if v := from.version; v != nil && v.RootMatchesFiles(b.runtime.RootFormat()) &&
		from.info.Start.Command == "" && sameKernel {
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

// explain returns nil for a command that has succeeded. It names what the session's policy last refused it, which
// programs report only as a host that they cannot reach.
func (m *machine) explain(p protocol.Process) error {
	var ending string
	switch code := *cmp.Or(p.ExitCode, new(-1)); {
	case p.Status != protocol.StatusExited:
		ending = "it ended as " + strings.TrimSpace(string(p.Status)+" "+p.Signal)
	case code != 0:
		ending = fmt.Sprintf("it ended with code %d", code)
	default:
		return nil
	}
	if refusals := m.View().Refusals; len(refusals) > 0 {
		if last := refusals[len(refusals)-1]; !last.At.Before(p.StartedAt) {
			ending += fmt.Sprintf(", after %.300s was refused; a build reaches only the package cache, "+
				"and the hosts of its network.allow or --allow", last.Target)
		}
	}
	return protocol.ErrBuildFailed.Errorf("%s", ending)
}

// run reports a command's output as it comes, and fails unless the command succeeds.
func (m *machine) run(
	ctx context.Context, request protocol.ProcessRequest, report func(protocol.BuildEvent),
) error {
	m.started++
	request.ID = fmt.Sprintf("step-%d", m.started)
	request.Timeout = new(protocol.Duration(0))
	p, err := m.Processes.Start(ctx, request)
	if err != nil {
		return err
	}
	wake := make(chan struct{}, 1)
	var outputs [2]output
	for i, log := range p.Logs() {
		outputs[i].reader, err = log.Follow(0, wake)
		if err != nil {
			return err
		}
		defer outputs[i].reader.Close()
	}
	for {
		moment, ended := m.Now(), p.Ended()
		caughtUp := true
		for i := range outputs {
			if err := outputs[i].pass(ctx, report); err != nil {
				return err
			}
			caughtUp = caughtUp && outputs[i].reader.CaughtUp()
		}
		switch {
		case !caughtUp && ctx.Err() == nil:
			continue
		case ended:
			return m.explain(p.Record())
		case moment.Gone != nil:
			return moment.Gone
		}
		select {
		case <-wake:
		case <-moment.Changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

type output struct {
	reader  *stream.Reader
	pending []byte // the start of a character
}

func (o *output) pass(ctx context.Context, report func(protocol.BuildEvent)) error {
	chunk, err := o.reader.Read(ctx, protocol.MaxDataBytes)
	o.pending = append(o.pending, chunk.Data...)
	if whole := stream.WholeRunes(o.pending); whole > 0 {
		report(protocol.BuildEvent{Output: string(o.pending[:whole])})
		o.pending = o.pending[whole:]
	}
	return err
}
