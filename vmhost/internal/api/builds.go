//go:build linux

package api

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime/debug"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/build"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

func createBuild(r *request, body protocol.NewBuild) error {
	tenant := r.principal.Tenant
	if err := body.Validate(); err != nil {
		return err
	}
	if err := r.Templates.CheckRoom(r.Context(), template.Owner(tenant), body.Template); err != nil {
		return err
	}
	if _, err := r.host.Policies.Of(tenant).Limits(body.Limits.AsLimits()); err != nil {
		return err
	}
	made, err := r.host.Builds.Create(r.Context(), tenant, body)
	return r.created("/v1/builds/"+made.ID, made, err)
}

func listBuilds(r *request) error {
	builds, err := r.host.Builds.List(r.Context(), r.principal.Tenant)
	return r.ok(protocol.BuildList{Builds: builds}, err)
}

func getBuild(r *request) error {
	offset, err := r.number("offset", 0)
	if err != nil {
		return err
	}
	limit, err := r.pageSize(protocol.MaxBuildLogEntries, protocol.MaxBuildLogEntries)
	if err != nil {
		return err
	}
	from := int(min(offset, math.MaxInt32))
	return r.ok(r.host.Builds.ReadLog(r.Context(), r.principal.Tenant, r.PathValue("name"), from, limit))
}

func deleteBuild(r *request) error {
	return r.done(r.host.Builds.Delete(r.Context(), r.principal.Tenant, r.PathValue("name")))
}

func uploadForBuild(r *request) error {
	return r.done(r.host.Builds.Upload(r.Context(), r.principal.Tenant, r.PathValue("name"), r.Body, r.ContentLength))
}

// startBuild answers once the build is this host's. Only what is wrong with the request's form is refused here.
func startBuild(r *request, body protocol.BuildRequest) error {
	if err := body.Validate(); err != nil {
		return err
	}
	if r.host.Draining() {
		return cluster.ErrMoved
	}
	tenant := r.principal.Tenant
	waiting, err := r.host.Builds.Get(r.Context(), tenant, r.PathValue("name"))
	if err != nil {
		return err
	}
	if len(body.Tags) == 0 {
		body.Tags = waiting.Tags
	}
	if body.Limits == (protocol.MachineSize{}) {
		body.Limits = waiting.Limits
	}
	b, err := r.beginBuild(r.Context(), template.Owner(tenant), waiting.Template)
	if err != nil {
		return err
	}
	b.BuildRequest, b.ID = body, waiting.ID
	as := protocol.NewBuild{Template: waiting.Template, Tags: body.Tags, Limits: body.Limits}
	started, err := r.host.Builds.Start(r.Context(), tenant, waiting.ID, as)
	if err != nil {
		b.Close()
		return err
	}
	detached := *r
	detached.Request = r.Clone(context.WithoutCancel(r.Context()))
	r.handling.Go(func() { detached.runInBackground(b) })
	return r.ok(started, nil)
}

func (r *request) runInBackground(b *build.Build) {
	ctx, stop := context.WithCancelCause(r.Context())
	defer stop(nil)
	defer context.AfterFunc(r.host.Serving, func() { stop(build.ErrHostStopping) })()
	ctx, cancel := context.WithTimeoutCause(ctx, build.Timeout, build.ErrTimeout)
	defer cancel()
	work := func(ctx context.Context, report func(protocol.BuildEvent)) (int, *protocol.Problem) {
		published, err := checkAndRun(ctx, b, report)
		if err != nil {
			return 0, r.explain(err)
		}
		r.logBuilt(published)
		return published.Version, nil
	}
	r.host.Builds.Run(ctx, r.principal.Tenant, b.ID, work)
}

// checkAndRun closes the build. A panic ends only that, as it would end only the request of any other build.
func checkAndRun(
	ctx context.Context, b *build.Build, report func(protocol.BuildEvent),
) (published protocol.Template, err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("panic in a build: %v\n%s", reason, debug.Stack())
		}
	}()
	defer b.Close()
	if err := b.Check(ctx); err != nil {
		return published, cmp.Or(context.Cause(ctx), err)
	}
	return b.Run(ctx, report)
}
