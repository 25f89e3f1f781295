//go:build linux

package build

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// buildSession runs a build's commands. Its policy, limits and audit trail are those of any session.
type buildSession struct{ *session.Session }

func (b *Build) openSession(ctx context.Context, fromParent bool) (_ buildSession, err error) {
	var origin stored.Origin
	if fromParent {
		origin, err = b.library.OriginOf(ctx, b.host.Runtime, *b.parent, policy.Shape(b.limits))
		if err != nil {
			return buildSession{}, err
		}
	} else {
		// The recipe's user and workdir may be for its steps to make.
		draft, err := b.draft(ctx, image.Info{Defaults: guest.Defaults{User: root, Workdir: "/"}})
		if err != nil {
			return buildSession{}, err
		}
		defer draft.Release() // the session holds it by then
		origin = draft.Origin
	}
	name, end := b.library.Alias(b.principal.Tenant, origin)
	defer end()

	env := maps.Clone(b.info.Defaults.Env)
	for _, ofDefaultUser := range []string{"HOME", "USER", "LOGNAME"} {
		delete(env, ofDefaultUser)
	}
	never := new(protocol.Duration(0))
	ttl := protocol.Duration(Timeout)
	request := protocol.CreateRequest{
		Template: name, Limits: b.limits, Env: env, Metadata: map[string]string{"builds": b.name},
		// If this host dies, the ttl deletes what is left.
		Ephemeral: true, IdleTimeout: never, CheckpointInterval: never,
		TTL: min(ttl, cmp.Or(b.host.Policies.Of(b.principal.Tenant).MaxTTL, ttl)),
	}
	if len(b.Network.Allow) > 0 {
		request.Network = &b.Network
	}
	b.step("starting a session for the steps")
	// Only a create that is waited for gives the id to delete.
	steady := context.WithoutCancel(ctx)
	created, err := b.host.Create(steady, b.principal, request, "")
	if errors.Is(err, cluster.ErrMoved) {
		return buildSession{}, protocol.ErrShuttingDown.Errorf("the build's host is stopping; build again")
	}
	if err != nil {
		return buildSession{}, err
	}
	s, err := b.host.Open(steady, b.principal, created.ID, protocol.AccessOwn)
	return buildSession{s}, err
}

func (s buildSession) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_ = s.Delete(ctx) // or its ttl does
	s.Close()
}

// run reports a command's output as it comes, and fails unless the command succeeds.
func (s buildSession) run(
	ctx context.Context, request protocol.ProcessRequest, report func(protocol.BuildEvent),
) error {
	p, err := s.Processes.Start(ctx, request)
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
		moment, ended := s.Now(), p.Ended()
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
			return describeEnding(p.Record())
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
