//go:build linux

package template

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// publishTimeout is well within the time for which collection spares what nothing names yet.
const publishTimeout = 30 * time.Minute

// Draft is an image and a base of it that only this host's cache has, until Release.
type Draft struct {
	*Base
	// Origin names no manifests.
	Origin Origin
}

// Scratch makes a folder with as much room as the cache has, which the caller removes.
func (l *Library) Scratch() (string, error) { return l.shelf.scratch() }

// Draft boots the image that fill writes.
func (l *Library) Draft(ctx context.Context, rt runtime.Runtime, name string, shape Shape, fill func(image.Image) error) (_ Draft, err error) {
	origin := Origin{Shape: shape, Platform: rt.Platform()}
	if origin.Image.Digest, err = l.shelf.add(func(dir string) error { return fill(image.Image{Dir: dir}) }); err != nil {
		return Draft{}, err
	}
	imageDir, release, err := l.shelf.fetch(ctx, "", origin.Image)
	if err != nil {
		return Draft{}, err
	}
	defer release()
	if origin.Base.Digest, err = l.shelf.add(func(dir string) error {
		return l.boot(ctx, name, &Base{Runtime: rt, Root: imageDir, Shape: shape, Dir: dir})
	}); err != nil {
		return Draft{}, err
	}
	base, err := l.open(ctx, rt, "", origin)
	return Draft{base, origin}, err
}

type loan struct{ tenant, name string }

// Lend gives an origin a name of its own, by which the tenant can create sessions on this host until end is called.
func (l *Library) Lend(tenant string, origin Origin) (name string, end func()) {
	key := loan{tenant, "build-" + strings.ToLower(rand.Text())}
	l.loans.Store(key, origin)
	return key.name, func() { l.loans.Delete(key) }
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
func (l *Library) Publish(ctx context.Context, rt runtime.Runtime, owner Owner, name string, draft Origin, contents protocol.TemplateContents) (published protocol.Template, err error) {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	folder := owner.newFolder()
	var undo []func()
	defer func() {
		for _, step := range undo {
			step()
		}
	}()
	for _, set := range []*Set{&draft.Image, &draft.Base} {
		stored, remove, err := l.shelf.store(ctx, string(owner), folder, set.Digest)
		if err != nil {
			return published, err
		}
		*set, undo = stored, append(undo, remove)
	}
	family := familyOf(rt, draft.Image, allHosts)
	vault, err := l.shelf.vault(ctx, string(owner), folder)
	if err != nil {
		return published, err
	}
	writer := vault.NewWriter(ctx, folder, nil)
	undo = append(undo, writer.Abort)
	about, err := writer.Commit(contents)
	if err != nil {
		return published, err
	}
	e := &edition{CreatedAt: time.Now().UTC(), Image: draft.Image, About: about.Ref(), Bases: []storedBase{{family, draft.Shape, draft.Base}}}
	var refusal error
	err = l.update(ctx, owner, func(c *catalogue) error {
		if refusal = c.add(name, e); refusal == nil {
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
func (c *catalogue) add(name string, e *edition) error {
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
	e.Number, s.ChangedAt, s.Versions = s.Last, e.CreatedAt, append(s.Versions, e)
	return nil
}
