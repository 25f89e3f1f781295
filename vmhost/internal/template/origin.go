//go:build linux

package template

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// maxShapes bounds the bases of one version on one platform: each costs a boot, and is stored for as long as the version.
const maxShapes = 64

var errTooManyShapes = protocol.ErrLimitExceeded.Errorf("the template already has %d combinations of vcpus, memory_mib and disk_mib; ask for one that is in use", maxShapes)

// Origin, Set and Shape are what a base is known by.
type (
	Origin = stored.Origin
	Set    = stored.Set
	Shape  = runtime.Shape
)

// familyOf names the bases of a root that a group of hosts shares, and that differ only in shape.
func familyOf(rt runtime.Runtime, root Set, hosts hostGroup) string {
	identity := sha256.Sum256(fmt.Appendf(nil, "%s %s%s", root.Digest, rt.Fingerprint(), hosts))
	return fmt.Sprintf("%x", identity[:16])
}

// Origin returns the base for new sessions of a template, "name" or "name:3", and a shape. It is in the bucket.
func (l *Library) Origin(ctx context.Context, rt runtime.Runtime, tenant, name string, shape Shape) (Origin, error) {
	if lent, ok := l.loans.Load(loan{tenant, name}); ok {
		return lent.(Origin), nil
	}
	name, number, err := protocol.ParseTemplate(name)
	if err != nil {
		return Origin{}, err
	}
	v, err := l.Find(ctx, Owner(tenant), name, number)
	if err != nil {
		return Origin{}, err
	}
	return l.OriginOf(ctx, rt, v, shape)
}

// OriginOf is Origin for a version that has been found.
//
// Under KVM, a base from another host may not load here though the platform is the same. It stays
// as it is for those who can use it, and this host turns to the base of a smaller group.
func (l *Library) OriginOf(ctx context.Context, rt runtime.Runtime, v Version, shape Shape) (Origin, error) {
	if !rt.Platform().DependsOnHost() {
		return l.originFor(ctx, rt, v, shape, allHosts)
	}
	for _, hosts := range []hostGroup{allHosts, l.sameKind} {
		origin, err := l.originFor(ctx, rt, v, shape, hosts)
		if err != nil {
			return Origin{}, err
		}
		loads, err := l.loadsHere(ctx, rt, v, origin)
		if err != nil {
			return Origin{}, err
		}
		if loads {
			return origin, nil
		}
	}
	return l.originFor(ctx, rt, v, shape, l.thisHost)
}

// originFor returns the base that a group of hosts shares, and boots it if none of them has.
func (l *Library) originFor(ctx context.Context, rt runtime.Runtime, v Version, shape Shape, hosts hostGroup) (Origin, error) {
	origin := Origin{Version: v.Number, Image: v.stored.Image, Shape: shape, Platform: rt.Platform()}
	family := familyOf(rt, origin.Image, hosts)
	var err error
	boot := func(ctx context.Context, dir string) error {
		img, release, err := l.Files(ctx, v)
		if err != nil {
			return err
		}
		defer release()
		return l.boot(ctx, v.Name, &Base{Runtime: rt, Root: img.Dir, Shape: shape, Dir: dir})
	}
	if v.Name == Default {
		origin.Base, err = l.defaultBase(ctx, family, shape, boot)
		return origin, err
	}
	var found bool
	if origin.Base, found = v.stored.base(family, shape); found {
		return origin, nil
	}
	set, err := l.shelf.once(ctx, fmt.Sprint(v.stored.About, family, shape), func() (any, error) {
		return l.addBase(l.shelf.ctx, v, storedBase{Family: family, Shape: shape}, boot)
	})
	if err == nil {
		origin.Base = set.(Set)
	}
	return origin, err
}

func (l *Library) boot(ctx context.Context, name string, base *Base) error {
	info, err := image.Image{Dir: base.Root}.Info()
	if err != nil {
		return err
	}
	l.log.Info("booting the template once, to snapshot it", "template", name, "vcpus", base.Shape.VCPUs, "memory_mib", base.Shape.MemoryMiB, "disk_mib", base.Shape.DiskMiB)
	ctx, cancel := context.WithTimeoutCause(ctx, bootTimeout+info.Start.Timeout.Std(), errSlowBoot)
	defer cancel()
	if err = base.Make(ctx, l.machines); err == nil {
		return nil
	}
	if _, ended := errors.AsType[*runtime.Exit](err); !info.BuiltIn() && (ended || errors.Is(context.Cause(ctx), errSlowBoot)) {
		return protocol.ErrBuildFailed.Errorf("template %s does not boot: %.2000s", name, err)
	}
	return fmt.Errorf("boot template %s: %w", name, err)
}

var errSlowBoot = fmt.Errorf("the machine was not ready after %s", bootTimeout)

func (l *Library) defaultBase(ctx context.Context, family string, shape Shape, boot func(ctx context.Context, dir string) error) (Set, error) {
	folder := "bases/" + family + "/"
	return l.shelf.find(ctx, fmt.Sprintf("%s%d-%d-%d", folder, shape.VCPUs, shape.MemoryMiB, shape.DiskMiB), func(ctx context.Context, dir string) error {
		shapes, err := l.shelf.bucket.List(ctx, shelfPrefix+folder, "", maxShapes)
		if err != nil {
			return err
		} else if len(shapes) == maxShapes {
			return errTooManyShapes
		}
		return boot(ctx, dir)
	})
}

// addBase boots and stores a base that a version lacks. The first host to store one wins.
func (l *Library) addBase(ctx context.Context, v Version, base storedBase, boot func(ctx context.Context, dir string) error) (Set, error) {
	// settle returns the base that c has, after adding ours if it has none.
	settle := func(c *catalogue) (Set, error) {
		e := c.edition(v.Name, v.Number)
		if e == nil || e.About != v.stored.About {
			return Set{}, protocol.ErrTemplateNotFound.Errorf("version %d of template %q has just been deleted", v.Number, v.Name)
		}
		if theirs, exists := e.base(base.Family, base.Shape); exists {
			return theirs, nil
		}
		return base.Set, e.addBase(base)
	}
	c, _, err := l.read(ctx, v.Owner)
	if err != nil {
		return Set{}, err
	}
	if theirs, err := settle(c); err != nil || theirs != base.Set {
		return theirs, err
	}
	digest, err := l.shelf.add(func(dir string) error { return boot(ctx, dir) })
	if err != nil {
		return Set{}, err
	}
	var undo func()
	if base.Set, undo, err = l.shelf.store(ctx, string(v.Owner), v.Owner.newFolder(), digest); err != nil {
		return Set{}, err
	}
	var winner Set
	var refusal error
	err = l.update(ctx, v.Owner, func(c *catalogue) error {
		winner, refusal = settle(c)
		return refusal
	})
	// After any other failure, the write may have gone through.
	if refusal != nil || err == nil && winner != base.Set {
		undo()
	}
	return winner, err
}

// Open returns the base that origin names, unless the runtime cannot load it.
func (l *Library) Open(ctx context.Context, rt runtime.Runtime, tenant string, origin Origin) (*Base, error) {
	if err := origin.LoadsOn(rt.Platform()); err != nil {
		return nil, err
	}
	return l.open(ctx, rt, tenant, origin)
}

func (l *Library) open(ctx context.Context, rt runtime.Runtime, tenant string, origin Origin) (*Base, error) {
	imageDir, releaseImage, err := l.shelf.fetch(ctx, tenant, origin.Image)
	if err != nil {
		return nil, err
	}
	dir, releaseBase, err := l.shelf.fetch(ctx, tenant, origin.Base)
	if err != nil {
		releaseImage()
		return nil, err
	}
	return &Base{Runtime: rt, Root: imageDir, Shape: origin.Shape, Dir: dir, Release: func() {
		releaseImage()
		releaseBase()
	}}, nil
}
