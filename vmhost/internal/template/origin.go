//go:build linux

package template

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// maxShapes bounds the bases that one tenant adds to one version on one platform: each costs a boot, and stays.
const maxShapes = 64

var errTooManyShapes = protocol.ErrLimitExceeded.Errorf(
	"the tenant has already given the template %d combinations of vcpus, memory_mib and disk_mib; "+
		"ask for one that is in use", maxShapes)

// familyOf names the bases of a root that a group of hosts shares, and that differ only in shape.
func familyOf(rt runtime.Runtime, root stored.Set, hosts hostGroup) string {
	identity := sha256.Sum256(fmt.Appendf(nil, "%s %s%s", root.Digest, rt.Fingerprint(), hosts))
	return fmt.Sprintf("%x", identity[:16])
}

// Origin returns the base for new sessions of a template, "name" or "name:3", and a shape. It is in the bucket.
func (l *Library) Origin(
	ctx context.Context, rt runtime.Runtime, tenant, name string, shape runtime.Shape,
) (stored.Origin, error) {
	if origin, ok := l.aliases.Load(alias{tenant, name}); ok {
		return origin.(stored.Origin), nil
	}
	v, err := l.findNamed(ctx, tenant, name)
	if err != nil {
		return stored.Origin{}, err
	}
	return l.OriginOf(ctx, rt, v, shape)
}

func (l *Library) findNamed(ctx context.Context, tenant, name string) (Version, error) {
	name, number, err := protocol.ParseTemplate(name)
	if err != nil {
		return Version{}, err
	}
	return l.Find(ctx, Owner(tenant), name, number)
}

// OriginOf is Origin for a version that has been found.
//
// On some platforms a base from another host may not load here. It stays as it
// is for those who can use it, and this host turns to the base of a smaller group.
func (l *Library) OriginOf(
	ctx context.Context, rt runtime.Runtime, v Version, shape runtime.Shape,
) (stored.Origin, error) {
	if err := l.checkKernel(ctx, v, rt.Platform().Isolation()); err != nil {
		return stored.Origin{}, err
	}
	root, err := l.rootOf(ctx, rt, v)
	if err != nil {
		return stored.Origin{}, err
	}
	origin := stored.Origin{Version: v.Number, Image: root, Shape: shape, Platform: rt.Platform()}
	for _, hosts := range []hostGroup{allHosts, l.sameKind} {
		origin.Base, err = l.baseFor(ctx, rt, v, origin, hosts)
		if err != nil || !origin.Platform.DependsOnHost() {
			return origin, err
		}
		loads, err := l.loadsHere(ctx, rt, v, origin)
		if err != nil || loads {
			return origin, err
		}
	}
	origin.Base, err = l.baseFor(ctx, rt, v, origin, l.thisHost)
	return origin, err
}

// rootOf returns a version's root in a runtime's format, and makes it if no host has. It is stored like a base,
// and never made a second time: a saved guest needs the very bytes that it has seen.
func (l *Library) rootOf(ctx context.Context, maker runtime.RootMaker, v Version) (stored.Set, error) {
	if v.Name == Default {
		return l.defaultRoot(ctx, maker)
	}
	format := maker.RootFormat()
	fill := func(ctx context.Context, dir string) error {
		files, release, err := l.Files(ctx, v)
		if err != nil {
			return err
		}
		defer release()
		l.log.Info("making the template's root", "template", v.Name, "format", format)
		return files.MakeRoot(ctx, maker, dir)
	}
	if root, found := v.stored.root(format); found {
		return root, nil
	}
	return once(ctx, l.sets, fmt.Sprint(v.stored.About, " root ", format), func() (stored.Set, error) {
		return l.addSet(l.sets.ctx, v, fill, func(e *edition, ours stored.Set) (stored.Set, error) {
			return e.addRoot(format, ours), nil
		})
	})
}

// baseFor returns the base of an origin's root and shape that a group of hosts shares, and boots it if none has.
func (l *Library) baseFor(
	ctx context.Context, rt runtime.Runtime, v Version, of stored.Origin, hosts hostGroup,
) (stored.Set, error) {
	wanted := storedBase{Family: familyOf(rt, of.Image, hosts), Shape: of.Shape}
	boot := func(ctx context.Context, dir string) error {
		root, release, err := l.sets.fetch(ctx, string(v.Owner), of.Image)
		if err != nil {
			return err
		}
		defer release()
		return l.boot(ctx, v.Name, &Base{Runtime: rt, Root: root, Shape: of.Shape, Dir: dir})
	}
	if base, found := v.stored.base(wanted.Family, wanted.Shape); found {
		return base, nil
	}
	if v.Owner == Shared {
		return l.sharedBase(ctx, v.user, wanted, boot)
	}
	return once(ctx, l.sets, fmt.Sprint(v.stored.About, wanted), func() (stored.Set, error) {
		return l.addBase(l.sets.ctx, v, wanted, boot)
	})
}

func (l *Library) boot(ctx context.Context, name string, base *Base) error {
	info, err := image.Image{Dir: base.Root}.Info()
	if err != nil {
		return err
	}
	l.log.Info("booting the template once, to snapshot it", "template", name,
		"vcpus", base.Shape.VCPUs, "memory_mib", base.Shape.MemoryMiB, "disk_mib", base.Shape.DiskMiB)
	ctx, cancel := context.WithTimeoutCause(ctx, bootTimeout+info.Start.Timeout.Std(), errSlowBoot)
	defer cancel()
	err = base.Make(ctx, l.machines)
	if err == nil {
		return nil
	}
	_, ended := errors.AsType[*runtime.Exit](err)
	if !info.BuiltIn() && (ended || errors.Is(context.Cause(ctx), errSlowBoot)) {
		return protocol.ErrBuildFailed.Errorf("template %s does not boot: %.2000s", name, err)
	}
	return fmt.Errorf("boot template %s: %w", name, err)
}

var errSlowBoot = fmt.Errorf("the machine was not ready after %s", bootTimeout)

// addBase boots and stores a base that a version lacks.
func (l *Library) addBase(ctx context.Context, v Version, base storedBase, boot filler) (stored.Set, error) {
	return l.addSet(ctx, v, boot, func(e *edition, ours stored.Set) (stored.Set, error) {
		if theirs, exists := e.base(base.Family, base.Shape); exists {
			return theirs, nil
		}
		base.Set = ours
		return ours, e.addBase(base, slices.Contains(l.DefaultShapes, base.Shape))
	})
}

// addSet makes and stores a root or a base that a version lacks. The first host to store one wins.
// add returns the one that the version has, after adding ours if it has none.
func (l *Library) addSet(
	ctx context.Context, v Version, fill filler, add func(e *edition, ours stored.Set) (stored.Set, error),
) (stored.Set, error) {
	settle := func(c *catalogue, ours stored.Set) (stored.Set, error) {
		e := c.edition(v.Name, v.Number)
		if e == nil || e.About != v.stored.About {
			const deleted = "version %d of template %q has just been deleted"
			return stored.Set{}, protocol.ErrTemplateNotFound.Errorf(deleted, v.Number, v.Name)
		}
		return add(e, ours)
	}
	// A trial on a copy that is never written spares the work if it would be refused, or has been done.
	c, _, err := l.read(ctx, v.Owner)
	if err != nil {
		return stored.Set{}, err
	}
	if theirs, err := settle(c, stored.Set{}); err != nil || theirs != (stored.Set{}) {
		return theirs, err
	}
	digest, err := l.sets.add(func(dir string) error { return fill(ctx, dir) })
	if err != nil {
		return stored.Set{}, err
	}
	ours, undo, err := l.sets.store(ctx, string(v.Owner), v.Owner.newFolder(), digest)
	if err != nil {
		return stored.Set{}, err
	}
	var winner stored.Set
	var refusal error
	err = l.update(ctx, v.Owner, func(c *catalogue) error {
		winner, refusal = settle(c, ours)
		return refusal
	})
	// After any other failure, the write may have gone through.
	if refusal != nil || err == nil && winner != ours {
		undo()
	}
	return winner, err
}

// Open returns the base that origin names, unless the runtime cannot load it.
func (l *Library) Open(ctx context.Context, rt runtime.Runtime, tenant string, origin stored.Origin) (*Base, error) {
	if err := origin.LoadsOn(rt.Platform()); err != nil {
		return nil, err
	}
	base, err := l.open(ctx, rt, tenant, origin)
	if err != nil {
		return nil, err
	}
	info, err := image.Image{Dir: base.Root}.Info()
	if err != nil {
		base.Release()
		return nil, err
	}
	base.StartCommand = info.Start.Command
	return base, nil
}

func (l *Library) open(ctx context.Context, rt runtime.Runtime, tenant string, origin stored.Origin) (*Base, error) {
	if err := l.keepPrograms(ctx, rt); err != nil {
		return nil, err
	}
	root, releaseRoot, err := l.sets.fetch(ctx, tenant, origin.Image)
	if err != nil {
		return nil, err
	}
	if origin.Base == (stored.Set{}) { // as that of files which stand alone
		return &Base{Runtime: rt, Root: root, Shape: origin.Shape, Release: releaseRoot}, nil
	}
	dir, releaseBase, err := l.sets.fetch(ctx, tenant, origin.Base)
	if err != nil {
		releaseRoot()
		return nil, err
	}
	return &Base{Runtime: rt, Root: root, Shape: origin.Shape, Dir: dir, Release: func() {
		releaseRoot()
		releaseBase()
	}}, nil
}
