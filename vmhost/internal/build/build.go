//go:build linux

// Package build makes templates of recipes. The host only puts files together,
// as an index in memory. Every program of a recipe runs in a session.
package build

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/host"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/oci"
	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

const (
	maxBuilds = 2 // at once on one host
	// Timeout bounds a build, with its upload.
	Timeout = 2 * time.Hour
)

// ErrTimeout is the cause with which a build's context ends after Timeout.
var ErrTimeout = protocol.ErrBuildFailed.Errorf("the build was stopped after %s", Timeout)

// Builder runs a host's builds.
type Builder struct {
	host    *host.Host
	library *template.Library
	slots   chan struct{}
}

// New returns a builder that runs steps in the host's sessions.
func New(host *host.Host, library *template.Library) *Builder {
	return &Builder{host: host, library: library, slots: make(chan struct{}, maxBuilds)}
}

// Build is one new version of a template. One goroutine gives it a recipe and
// any uploads, or calls Repeat; then calls Check and Run; and in any case Close.
type Build struct {
	protocol.BuildRequest

	*Builder
	principal cluster.Principal
	owner     template.Owner
	name      string
	scratch   string
	undo      []func()

	uploaded    *oci.Image        // or nil
	kernel      []byte            // or nil
	previous    *template.Version // that a rebuild follows, or nil
	keepsKernel bool              // of previous, which was uploaded with its recipe
	need        offer.Need
	runtime     runtime.Runtime
	limits      protocol.Limits
	report      func(protocol.BuildEvent)

	// What is being made. parent is the template that it started as, if any.
	parent *template.Version
	source string
	tree   *image.Tree
	boot   image.Boot
	info   image.Info
}

// Begin takes one of the host's slots. Its error leaves the request free to go to another host.
func (b *Builder) Begin(
	ctx context.Context, p cluster.Principal, owner template.Owner, name string, isolation protocol.Isolation,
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
	select {
	case b.slots <- struct{}{}:
	default:
		return nil, protocol.ErrNoCapacity.Errorf(
			"every vmhost already builds %d templates; wait for one to end", maxBuilds)
	}
	scratch, err := b.library.Scratch()
	if err != nil {
		<-b.slots
		return nil, err
	}
	return &Build{Builder: b, principal: p, owner: owner, name: name, scratch: scratch, need: need, runtime: rt}, nil
}

// Close leaves nothing of the build on the host, but for what the cache may drop.
func (b *Build) Close() {
	for _, step := range b.undo {
		step()
	}
	_ = os.RemoveAll(b.scratch) // or a later build removes it
	<-b.slots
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
	b.previous = &latest
	b.Recipe, b.keepsKernel = described.Recipe, described.OwnKernel
	return err
}

// Check refuses what can be refused before any work.
func (b *Build) Check(ctx context.Context) (err error) {
	if err := b.Validate(); err != nil {
		return err
	}
	if err := b.findSource(ctx); err != nil {
		return err
	}
	if err := b.suitKernel(ctx); err != nil {
		return err
	}
	size := protocol.Limits{VCPUs: b.Limits.VCPUs, MemoryMiB: b.Limits.MemoryMiB, DiskMiB: b.Limits.DiskMiB}
	b.limits, err = b.host.Policies.Of(b.principal.Tenant).On(b.runtime.Platform()).Limits(size)
	return err
}

// suitKernel turns to a microVM if the template will have a kernel of its own. Its refusal is final: the request
// has been read, so it cannot go to another host.
func (b *Build) suitKernel(ctx context.Context) (err error) {
	b.need.OwnKernel = b.bringsKernel()
	if !b.need.OwnKernel && b.parent != nil {
		if b.need.OwnKernel, err = b.library.VersionHasOwnKernel(ctx, *b.parent); err != nil {
			return err
		}
	}
	b.runtime, err = b.host.Runtimes.ForNew(b.host.Context, b.need)
	if errors.Is(err, protocol.ErrIsolationUnavailable) {
		return protocol.ErrBuildFailed.Errorf("%s", protocol.AsProblem(err).Detail)
	}
	return err
}

func (b *Build) findSource(ctx context.Context) error {
	switch named := b.From != "" || b.Image != ""; {
	case named == (b.uploaded != nil) && b.previous == nil:
		return protocol.ErrInvalidRequest.Errorf("give one source: from, image, or an uploaded image")
	case b.Image != "":
		return oci.CheckReference(b.Image)
	case b.From != "":
		name, number, _ := protocol.ParseTemplate(b.From) // Validate has checked it
		parent, err := b.library.Find(ctx, b.owner, name, number)
		b.parent = &parent
		if name == b.name {
			b.From = nameOf(parent) // or a rebuild would start from its own result
		}
		return err
	case b.uploaded == nil:
		b.parent = b.previous // the upload was not kept
	}
	return nil
}

func nameOf(v template.Version) string {
	if v.Number == 0 {
		return v.Name
	}
	return fmt.Sprintf("%s:%d", v.Name, v.Number)
}

// Run makes and publishes the version. It calls report from one goroutine at a time.
func (b *Build) Run(ctx context.Context, report func(protocol.BuildEvent)) (none protocol.Template, err error) {
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	b.report = report
	if b.runtime.Platform().Accelerator == runtime.Emulated {
		b.step("%s", offer.EmulationWarning)
	}
	b.tree, err = image.NewTree(b.scratch)
	if err != nil {
		return none, err
	}
	defer b.tree.Close()
	for _, stage := range []func(context.Context) error{b.fill, b.chooseKernel, b.provision} {
		if err := stage(ctx); err != nil {
			return none, err
		}
	}
	draft, err := b.draft(ctx, b.info)
	if err != nil {
		return none, err
	}
	defer draft.Release()
	contents, err := template.Contents(image.Image{Dir: draft.Root})
	if err != nil {
		return none, err
	}
	contents.Recipe = b.Recipe
	contents.Source = b.source
	contents.OwnKernel = b.bringsKernel()
	contents.Packages, err = b.tree.Packages()
	if err != nil {
		return none, err
	}
	b.step("storing the template")
	return b.library.Publish(ctx, b.owner, b.name, draft, contents)
}

// draft boots the files as they are now.
func (b *Build) draft(ctx context.Context, info image.Info) (*template.Draft, error) {
	if free := b.host.Admission.FreeMiB(); free < b.limits.MemoryMiB {
		const full = "the build needs %d MiB of memory and its host has %d free"
		return nil, protocol.ErrNoCapacity.Errorf(full, b.limits.MemoryMiB, free)
	}
	b.step("writing the root disk")
	save := func(to image.Image) error { return b.tree.Save(ctx, to, b.boot, info) }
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
