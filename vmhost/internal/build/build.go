//go:build linux

// Package build makes templates of recipes. The host only puts files together,
// as an index in memory. Every program of a recipe runs in a session.
package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/oci"
	"github.com/berth-sh/berth/vmhost/internal/session"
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
	host    *session.Host
	library *template.Library
	turns   chan struct{}
}

// New returns a builder that runs steps in the host's sessions.
func New(host *session.Host, library *template.Library) *Builder {
	return &Builder{host: host, library: library, turns: make(chan struct{}, maxBuilds)}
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
	limits      protocol.Limits
	report      func(protocol.BuildEvent)

	// What is being made. parent is the template that it started as, if any.
	parent *template.Version
	source string
	tree   *image.Tree
	boot   image.Boot
	info   image.Info
}

// Begin takes one of the host's turns. Its error leaves the request free to go to another host.
func (b *Builder) Begin(ctx context.Context, p cluster.Principal, owner template.Owner, name string) (*Build, error) {
	if err := cmp.Or(protocol.CheckName("template", name), b.library.CheckRoom(ctx, owner, name)); err != nil {
		return nil, err
	}
	select {
	case b.turns <- struct{}{}:
	default:
		return nil, protocol.ErrNoCapacity.Errorf("every vmhost already builds %d templates; wait for one to end", maxBuilds)
	}
	scratch, err := b.library.Scratch()
	if err != nil {
		<-b.turns
		return nil, err
	}
	return &Build{Builder: b, principal: p, owner: owner, name: name, scratch: scratch}, nil
}

// Close leaves nothing of the build on the host, but for what the cache may drop.
func (b *Build) Close() {
	for _, step := range b.undo {
		step()
	}
	_ = os.RemoveAll(b.scratch) // or a later build removes it
	<-b.turns
}

// Repeat takes the recipe of the template's latest version.
func (b *Build) Repeat(ctx context.Context) error {
	latest, err := b.library.Find(ctx, b.owner, b.name, 0)
	if err != nil {
		return err
	}
	if latest.Owner != b.owner {
		return protocol.ErrTemplateNotFound.Errorf("the tenant has no template %q of its own; to rebuild the shared one, set shared", b.name)
	}
	described, err := b.library.Describe(ctx, latest)
	b.Recipe, b.previous, b.keepsKernel = described.Recipe, &latest, described.OwnKernel
	return err
}

// Check refuses what can be refused before any work.
func (b *Build) Check(ctx context.Context) (err error) {
	if err := b.Validate(); err != nil {
		return err
	}
	size := b.Limits
	if b.limits, err = b.host.PolicyOf(b.principal.Tenant).Limits(protocol.Limits{VCPUs: size.VCPUs, MemoryMiB: size.MemoryMiB, DiskMiB: size.DiskMiB}); err != nil {
		return err
	}
	switch named := b.From != "" || b.Image != ""; {
	case named == (b.uploaded != nil) && b.previous == nil:
		return protocol.ErrInvalidRequest.Errorf("give one source: from, image, or an uploaded image")
	case b.Image != "":
		return oci.CheckReference(b.Image)
	case b.From != "":
		name, number, _ := protocol.ParseTemplate(b.From) // Validate has checked it
		parent, err := b.library.Find(ctx, b.owner, name, number)
		if b.parent = &parent; name == b.name {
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
func (b *Build) Run(ctx context.Context, report func(protocol.BuildEvent)) (protocol.Template, error) {
	b.report = report
	published, err := b.run(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return published, err
}

func (b *Build) run(ctx context.Context) (none protocol.Template, err error) {
	if b.tree, err = image.NewTree(b.scratch); err != nil {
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
	contents.Recipe, contents.Source, contents.OwnKernel = b.Recipe, b.source, b.bringsKernel()
	if contents.Packages, err = b.tree.Packages(); err != nil {
		return none, err
	}
	b.step("storing the template")
	return b.library.Publish(ctx, b.host.Runtime, b.owner, b.name, draft.Origin, contents)
}

// draft boots the files as they are now.
func (b *Build) draft(ctx context.Context, info image.Info) (template.Draft, error) {
	if free := b.host.FreeMiB(); free < b.limits.MemoryMiB {
		return template.Draft{}, protocol.ErrNoCapacity.Errorf("the build needs %d MiB of memory and its host has %d free", b.limits.MemoryMiB, free)
	}
	b.step("writing the root disk")
	return b.library.Draft(ctx, b.host.Runtime, b.name, session.Shape(b.limits), func(to image.Image) error {
		if err := b.tree.Save(ctx, to, b.boot, info); err != nil {
			return failed("", err)
		}
		if info.Start.Command == "" {
			b.step("booting")
		} else {
			b.step("booting, and running the start command")
		}
		return nil
	})
}

func (b *Build) step(format string, args ...any) {
	b.report(protocol.BuildEvent{Step: fmt.Sprintf(format, args...)})
}

// failed lays an error at the door of the recipe or its image, unless it is one of the host's own files or already a problem.
func failed(doing string, err error) error {
	_, ofHost := errors.AsType[*fs.PathError](err)
	if _, explained := errors.AsType[*protocol.Problem](err); err == nil || ofHost || explained {
		return err
	}
	return protocol.ErrBuildFailed.Errorf("%.1000s", strings.ToValidUTF8(strings.TrimPrefix(doing+": "+err.Error(), ": "), "?"))
}
