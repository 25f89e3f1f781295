//go:build linux

// Package build makes templates of recipes and Dockerfiles. The host only puts files together,
// as an index in memory. Every program runs in a session.
package build

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/queue"
	"github.com/berth-sh/berth/vmhost/internal/dockerfile"
	"github.com/berth-sh/berth/vmhost/internal/host"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/oci"
	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stepcache"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

const (
	maxBuilds = 2 // at once on one host
	// How many more may wait for their turn, and for how long.
	maxWaitingBuilds = 14
	buildPatience    = time.Hour
	// Timeout bounds a build, with its upload and its wait.
	Timeout = 2 * time.Hour
)

// ErrTimeout is the cause with which a build's context ends after Timeout.
var ErrTimeout = protocol.ErrBuildFailed.Errorf("the build was stopped after %s", Timeout)

// ErrHostStopping ends the builds of a host that drains.
var ErrHostStopping = protocol.ErrShuttingDown.Errorf("the build's host is stopping; build again")

// Builder runs a host's builds.
type Builder struct {
	host    *host.Host
	library *template.Library
	turns   *queue.Queue
	begun   atomic.Int64 // builds that have yet to be closed
	booted  bootedSources
}

// New returns a builder that runs steps in the host's sessions.
func New(host *host.Host, library *template.Library) *Builder {
	limit := queue.Limit{What: "builds", Places: maxBuilds, Waiting: maxWaitingBuilds, Patience: buildPatience}
	return &Builder{host: host, library: library, turns: queue.New(limit)}
}

// Build is one new version of a template. One goroutine gives it a recipe and
// any uploads, or calls Repeat; then calls Check and Run; and in any case Close.
type Build struct {
	protocol.BuildRequest
	// ID is that of a background build.
	ID string

	*Builder
	principal cluster.Principal
	owner     template.Owner
	name      string
	scratch   string
	undo      []func()
	cache     *stepcache.Cache
	// storage is an empty tree. Every other of the build is made from it.
	storage *image.Tree

	uploaded *oci.Image                // or nil
	context  *image.Tree               // or nil
	counted  protocol.ContextSize      // of context
	kernel   []byte                    // or nil
	previous *template.Version         // that a rebuild follows, or nil
	was      protocol.TemplateContents // of previous
	need     offer.Need
	runtime  runtime.Runtime
	limits   protocol.Limits
	report   func(protocol.BuildEvent)

	// The template descends from base. With a Dockerfile, that is one of sources.
	base       *source
	dockerfile *dockerfile.File
	sources    map[string]*source

	// What is being made.
	boot        image.Boot
	info        image.Info
	machine     *machine // or nil
	usedContext bool
	usedSecrets map[string]bool
}

// Begin admits a build that can run at once or, with mayWait, after others.
// Its error leaves the request free to go to another host.
func (b *Builder) Begin(
	ctx context.Context, p cluster.Principal, owner template.Owner, name string, isolation protocol.Isolation,
	mayWait bool,
) (*Build, error) {
	if err := isolation.Validate(); err != nil {
		return nil, err
	}
	if err := protocol.CheckName("template", name); err != nil {
		return nil, err
	}
	if err := b.library.CheckRoom(ctx, owner, name); err != nil {
		return nil, err
	}
	need := offer.Need{Asked: isolation, Allowed: b.host.Policies.Of(p.Tenant).Isolations}
	rt, err := b.host.Runtimes.ForNew(b.host.Context, need)
	if err != nil {
		return nil, err
	}
	if begun := b.begun.Add(1); begun > maxBuilds+maxWaitingBuilds || begun > maxBuilds && !mayWait {
		b.begun.Add(-1)
		return nil, protocol.ErrNoCapacity.Errorf(
			"every vmhost already builds %d templates, and has %d more waiting", maxBuilds, maxWaitingBuilds)
	}
	scratch, err := b.library.Scratch()
	if err != nil {
		b.begun.Add(-1)
		return nil, err
	}
	build := &Build{
		Builder: b, principal: p, owner: owner, name: name, scratch: scratch, need: need, runtime: rt,
		cache: stepcache.Open(b.library.CacheFolder(), scratch, p.Tenant), usedSecrets: map[string]bool{},
	}
	build.storage, err = image.NewTree(scratch)
	if err != nil {
		build.Close()
		return nil, err
	}
	build.undo = append(build.undo, build.storage.Close)
	return build, nil
}

// Close leaves nothing of the build on the host, but for what the cache may drop.
func (b *Build) Close() {
	for _, step := range b.undo {
		step()
	}
	_ = os.RemoveAll(b.scratch) // or a later build removes it
	b.begun.Add(-1)
}

// Repeat takes the recipe of the template's latest version.
func (b *Build) Repeat(ctx context.Context) error {
	latest, err := b.library.Find(ctx, b.owner, b.name, 0)
	if err != nil {
		return err
	}
	if latest.Owner != b.owner {
		return protocol.ErrTemplateNotFound.Errorf(
			"the tenant has no template %q of its own; to rebuild the shared one, set shared", b.name)
	}
	described, err := b.library.Describe(ctx, latest)
	b.previous, b.was = &latest, described.TemplateContents
	b.Recipe, b.NoCache = described.Recipe, true
	return err
}

// startsFromItself is true of a rebuild that lacks an upload: an image, or a context. Its source is the latest
// version, which has had the recipe applied.
func (b *Build) startsFromItself() bool {
	return b.previous != nil && (b.was.UsedContext || b.From+b.Image+b.Dockerfile == "")
}

// Check refuses what can be refused before any work.
func (b *Build) Check(ctx context.Context) (err error) {
	if err := b.Validate(); err != nil {
		return err
	}
	checks := []func(context.Context) error{b.takeUploads, b.openContext, b.findSource, b.checkFiles, b.suitKernel}
	for _, check := range checks {
		if err := check(ctx); err != nil {
			return err
		}
	}
	if err := b.checkRebuildSecrets(); err != nil {
		return err
	}
	if err := b.checkRecipeHasNoSecret(); err != nil {
		return err
	}
	b.limits, err = b.host.Policies.Of(b.principal.Tenant).On(b.runtime.Platform()).Limits(b.Limits.AsLimits())
	return err
}

// suitKernel turns to a microVM if the template will need one. Its refusal is final: the request
// has been read, so it cannot go to another host.
func (b *Build) suitKernel(ctx context.Context) (err error) {
	b.need.MicroVM = b.bringsKernel() || b.Isolation == protocol.IsolationMicroVM
	if !b.need.MicroVM && b.base.version != nil {
		if b.need.MicroVM, err = b.library.VersionNeedsMicroVM(ctx, *b.base.version); err != nil {
			return err
		}
	}
	b.runtime, err = b.host.Runtimes.ForNew(b.host.Context, b.need)
	if errors.Is(err, protocol.ErrIsolationUnavailable) {
		return protocol.ErrBuildFailed.Errorf("%s", protocol.AsProblem(err).Detail)
	}
	return err
}

// Run waits for its turn, and makes and publishes the version.
// It calls report from one goroutine at a time.
func (b *Build) Run(ctx context.Context, report func(protocol.BuildEvent)) (none protocol.Template, err error) {
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	b.report = report
	if b.turns.Len() >= maxBuilds {
		b.step("waiting for another build to end")
	}
	leave, err := b.turns.Enter(ctx)
	if err != nil {
		return none, err
	}
	defer leave()
	if b.runtime.Platform().Accelerator == runtime.Emulated {
		b.step("%s", offer.EmulationWarning)
	}
	tree, err := b.makeFiles(ctx)
	if err != nil {
		return none, err
	}
	draft, err := b.draft(ctx, tree, b.info)
	if err != nil {
		return none, err
	}
	defer draft.Release()
	contents, err := template.Contents(image.Image{Dir: draft.Root})
	if err != nil {
		return none, err
	}
	contents.Recipe = b.Recipe
	contents.Source = b.base.describe()
	contents.UsedContext = b.usedContext || b.was.UsedContext
	contents.Secrets = slices.Sorted(maps.Keys(b.usedSecrets))
	contents.OwnKernel = b.bringsKernel()
	contents.Packages, err = tree.Packages()
	if err != nil {
		return none, err
	}
	b.step("storing the template")
	labels := template.Labels{Tags: b.Tags, Build: b.ID}
	if b.previous != nil {
		labels.Follows = b.previous.Number
	}
	return b.library.Publish(ctx, b.owner, b.name, draft, contents, labels)
}

// makeFiles returns those of the template, and sets its kernel and its defaults.
func (b *Build) makeFiles(ctx context.Context) (*image.Tree, error) {
	defer b.closeMachine(ctx)
	fill := b.fillFromSource
	if b.dockerfile != nil {
		fill = b.fillFromDockerfile
	}
	st, err := fill(ctx)
	if err != nil {
		return nil, err
	}
	if err := b.provision(ctx, st); err != nil {
		return nil, err
	}
	return st.tree, b.checkNoSecret(st.tree)
}

// draft boots some files.
func (b *Build) draft(ctx context.Context, tree *image.Tree, info image.Info) (*template.Draft, error) {
	if free := b.host.Admission.FreeMiB(); free < b.limits.MemoryMiB {
		const full = "the build needs %d MiB of memory and its host has %d free"
		return nil, protocol.ErrNoCapacity.Errorf(full, b.limits.MemoryMiB, free)
	}
	b.step("writing the root disk")
	save := func(to image.Image) error { return tree.Save(ctx, to, b.boot, info) }
	draft, err := b.library.Draft(ctx, b.runtime, save)
	if err != nil {
		return nil, failed("", err)
	}
	if info.Start.Command == "" {
		b.step("booting")
	} else {
		b.step("booting, and running the start command")
	}
	if err := draft.Boot(ctx, b.name, policy.Shape(b.limits)); err != nil {
		draft.Release()
		return nil, err
	}
	return draft, nil
}

func (b *Build) step(format string, args ...any) {
	b.report(protocol.BuildEvent{Step: fmt.Sprintf(format, args...)})
}

// failed blames the recipe or its image for an error, unless that is about the host's own files or is a problem.
func failed(doing string, err error) error {
	_, ofLink := errors.AsType[*os.LinkError](err)
	_, ofFile := errors.AsType[*fs.PathError](err)
	_, explained := errors.AsType[*protocol.Problem](err)
	if err == nil || ofLink || ofFile || explained {
		return err
	}
	detail := strings.TrimPrefix(doing+": "+err.Error(), ": ")
	return protocol.ErrBuildFailed.Errorf("%.1000s", strings.ToValidUTF8(detail, "?"))
}
