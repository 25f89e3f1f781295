//go:build linux

package template

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/hostcache"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// publishTimeout is for each of the uploads, and for the rest. Collection spares their folder while it grows.
const publishTimeout = 30 * time.Minute

// Draft is a template that only this host's cache has, until Release. None of its sets names a manifest.
type Draft struct {
	// Origin has the root, which is in the folder Root, and after Boot the base.
	Root   string
	Origin stored.Origin

	library  *Library
	runtime  runtime.Runtime
	files    stored.Set
	releases []func()
}

// Scratch makes a folder with as much room as the cache has, which the caller removes.
func (l *Library) Scratch() (string, error) { return l.sets.scratch() }

// CacheFolder returns the folder of the host's cache.
func (l *Library) CacheFolder() string { return l.sets.cache }

// HoldDraft keeps an earlier draft's root and base until release is called, if the cache still has both.
func (l *Library) HoldDraft(origin stored.Origin) (release func(), found bool) {
	d := &Draft{}
	for _, set := range []stored.Set{origin.Image, origin.Base} {
		release, err := hostcache.Hold(l.sets.folder(set.Digest))
		if err == nil {
			d.releases = append(d.releases, release)
		}
		if err != nil || !l.sets.intact(set.Digest) {
			d.Release()
			return nil, false
		}
	}
	return d.Release, true
}

// Draft keeps the image that fill writes, and makes a runtime's root of it.
func (l *Library) Draft(ctx context.Context, rt runtime.Runtime, fill func(image.Image) error) (_ *Draft, err error) {
	d := &Draft{library: l, runtime: rt, Origin: stored.Origin{Platform: rt.Platform()}}
	d.files, err = d.add(func(dir string) error { return fill(image.Image{Dir: dir}) })
	if err != nil {
		return nil, err
	}
	files := image.Image{Dir: l.sets.folder(d.files.Digest)}
	d.Origin.Image, err = d.add(func(dir string) error { return files.MakeRoot(ctx, rt, dir) })
	if err != nil {
		d.Release()
		return nil, err
	}
	d.Root = l.sets.folder(d.Origin.Image.Digest)
	return d, nil
}

// Boot gives the draft a base. The name is for messages.
func (d *Draft) Boot(ctx context.Context, name string, shape runtime.Shape) (err error) {
	d.Origin.Shape = shape
	d.Origin.Base, err = d.add(func(dir string) error {
		return d.library.boot(ctx, name, &Base{Runtime: d.runtime, Root: d.Root, Shape: shape, Dir: dir})
	})
	return err
}

// add caches a set, and holds it.
func (d *Draft) add(fill func(dir string) error) (stored.Set, error) {
	digest, err := d.library.sets.add(fill)
	if err != nil {
		return stored.Set{}, err
	}
	release, err := hostcache.Hold(d.library.sets.folder(digest))
	if err != nil {
		return stored.Set{}, err
	}
	d.releases = append(d.releases, release)
	return stored.Set{Digest: digest}, nil
}

// Release lets the cache remove the draft.
func (d *Draft) Release() {
	for _, release := range d.releases {
		release()
	}
}

type alias struct{ tenant, name string }

// Alias gives an origin a name of its own, by which the tenant can create sessions on this host until end is called.
func (l *Library) Alias(tenant string, origin stored.Origin) (name string, end func()) {
	key := alias{tenant, "build-" + strings.ToLower(rand.Text())}
	l.aliases.Store(key, origin)
	return key.name, func() { l.aliases.Delete(key) }
}

// CheckRoom refuses a template that Publish would refuse now.
func (l *Library) CheckRoom(ctx context.Context, owner Owner, name string) error {
	if name == Default {
		return errBuiltIn
	}
	c, _, err := l.read(ctx, owner)
	if err != nil {
		return err
	}
	return c.checkRoom()
}

// Publish stores a draft as the next version of a name. Nobody sees any of it until all is in the bucket.
func (l *Library) Publish(
	ctx context.Context, owner Owner, name string, draft *Draft, contents protocol.TemplateContents, labels Labels,
) (published protocol.Template, err error) {
	folder := owner.newFolder()
	var undo []func()
	defer func() {
		for _, step := range undo {
			step()
		}
	}()
	files, root, base := draft.files, draft.Origin.Image, draft.Origin.Base
	for _, set := range []*stored.Set{&files, &root, &base} {
		ctx, cancel := context.WithTimeout(ctx, publishTimeout)
		uploaded, remove, err := l.sets.store(ctx, string(owner), folder, set.Digest)
		cancel()
		if err != nil {
			return published, err
		}
		*set = uploaded
		undo = append(undo, remove)
	}
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	vault, err := l.sets.vault(ctx, string(owner), folder)
	if err != nil {
		return published, err
	}
	writer := vault.NewWriter(ctx, folder, nil)
	undo = append(undo, writer.Abort)
	about, err := writer.Commit(contents)
	if err != nil {
		return published, err
	}
	e := &edition{
		CreatedAt: time.Now().UTC(), Image: files, About: about.Ref(), Build: labels.Build,
		Roots: map[string]stored.Set{draft.runtime.RootFormat(): root},
		Bases: []storedBase{{familyOf(draft.runtime, root, allHosts), draft.Origin.Shape, base}},
	}
	var refusal error
	err = l.update(ctx, owner, func(c *catalogue) error {
		refusal = c.add(name, e, labels)
		if refusal == nil {
			published = c.version(owner, name, e).summary()
		}
		return refusal
	})
	if refusal == nil {
		undo = nil // even a write that failed may have gone through
	}
	published.TemplateContents = contents
	return published, err
}

// add gives a version the next number, unless an earlier try has added it after all.
func (c *catalogue) add(name string, e *edition, labels Labels) error {
	if slices.ContainsFunc(c.versions(name), func(other *edition) bool { return other.About == e.About }) {
		return nil
	}
	if err := c.checkRoom(); err != nil {
		return err
	}
	if c.Templates[name] == nil {
		c.Templates[name] = &series{}
	}
	s := c.Templates[name]
	s.Last++
	e.Number = s.Last
	s.ChangedAt = e.CreatedAt
	s.Tags = s.tags() // as they are without this version
	s.Versions = append(s.Versions, e)
	return c.setTags(name, e.Number, s.tagsFor(labels))
}
