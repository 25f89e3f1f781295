//go:build linux

package template

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// Version is one version of a template, as the bucket had it when it was found.
type Version struct {
	Owner Owner
	Name  string
	// Number is zero for the built-in template.
	Number int

	user    Owner // for whom it was found
	stored  *edition
	numbers []int // of all its versions
	tags    []protocol.Tag
}

func (c *catalogue) version(owner Owner, name string, e *edition) Version {
	v := Version{Owner: owner, Name: name, Number: e.Number, stored: e, tags: c.tagsOf(name)}
	for _, other := range c.versions(name) {
		v.numbers = append(v.numbers, other.Number)
	}
	return v
}

func (v Version) summary() protocol.Template {
	return protocol.Template{
		Name: v.Name, Version: v.Number, Versions: v.numbers, Shared: v.Owner == Shared, CreatedAt: v.stored.CreatedAt,
		Tags: v.tags, Build: v.stored.Build,
	}
}

// RootMatchesFiles reports whether the version's root in a format is sure to hold just what [Library.FilesFor] gives.
// Of the built-in template only an ext4 is: another host may have made the others, of other package versions.
func (v Version) RootMatchesFiles(format string) bool {
	return v.Name != Default || format == image.Ext4Format
}

// Digest is that of the version's files. The built-in template has none.
func (v Version) Digest() string { return v.stored.Image.Digest }

// owners returns whose templates an owner may use. The first to have a name wins.
func (o Owner) owners() []Owner { return slices.Compact([]Owner{o, Shared}) }

// Find returns a version, or the latest for zero, of the user's own template or else of the shared one.
func (l *Library) Find(ctx context.Context, user Owner, name string, number int) (Version, error) {
	if name == Default {
		if number != 0 {
			return Version{}, protocol.ErrTemplateNotFound.Errorf("the template %q has no versions", Default)
		}
		v := BuiltIn()
		v.user = user
		return v, nil
	}
	for _, owner := range user.owners() {
		c, _, err := l.read(ctx, owner)
		if err != nil {
			return Version{}, err
		}
		if e := c.edition(name, number); e != nil {
			v := c.version(owner, name, e)
			v.user = user
			return v, nil
		}
		if latest := c.edition(name, 0); latest != nil {
			const missing = "template %q has no version %d; its latest is %d"
			return Version{}, protocol.ErrTemplateNotFound.Errorf(missing, name, number, latest.Number)
		}
	}
	return Version{}, protocol.ErrTemplateNotFound.Errorf("there is no template %.80q", name)
}

// List returns the latest version of each template that the owner may use, by name. A
// shared one follows the owner's own of the same name, which hides it.
func (l *Library) List(ctx context.Context, owner Owner) ([]protocol.Template, error) {
	byName := map[string][]protocol.Template{Default: {{Name: Default, Shared: true}}}
	for _, owner := range owner.owners() {
		c, _, err := l.read(ctx, owner)
		if err != nil {
			return nil, err
		}
		for name := range c.Templates {
			if e := c.edition(name, 0); e != nil {
				byName[name] = append(byName[name], c.version(owner, name, e).summary())
			}
		}
	}
	var list []protocol.Template
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		list = append(list, byName[name]...)
	}
	return list, nil
}

// Describe returns a version with its contents.
func (l *Library) Describe(ctx context.Context, v Version) (protocol.Template, error) {
	described := v.summary()
	if v.Name == Default {
		return described, l.describeDefault(ctx, &described.TemplateContents)
	}
	vault, err := l.sets.vault(ctx, string(v.Owner), v.Owner.prefix())
	if err != nil {
		return described, err
	}
	about, err := vault.Load(ctx, v.stored.About)
	if err == nil {
		err = about.ReadMeta(&described.TemplateContents)
	}
	return described, err
}

// Contents returns what a root or an image says of itself: not how it was made, nor its packages.
func Contents(img image.Image) (protocol.TemplateContents, error) {
	info, err := img.Info()
	if err != nil {
		return protocol.TemplateContents{}, err
	}
	defaults := info.InForce()
	contents := protocol.TemplateContents{
		Kernel: info.Kernel, Env: defaults.Env, User: defaults.User, Workdir: defaults.Workdir, Start: info.Start,
		ChoseWorkspace: defaults.ChoseWorkspace,
	}
	err = eachFile(img.Dir, func(name string, size int64, _ *os.File) error {
		if !slices.Contains([]string{image.KernelFile, image.ModulesFile, image.LoadableFile, image.InfoFile}, name) {
			contents.Bytes += size
		}
		return nil
	})
	return contents, err
}

// Files returns a version's image, which stays on this host's disk until release is called.
func (l *Library) Files(ctx context.Context, v Version) (_ image.Image, release func(), err error) {
	if v.Name == Default {
		return l.defaultFiles(ctx)
	}
	dir, release, err := l.sets.fetch(ctx, string(v.Owner), v.stored.Image)
	return image.Image{Dir: dir}, release, err
}

// FilesFor is Files for a build on a runtime. The built-in template's are read from its ext4 root only once that
// is stored, so it is stored first where the build will run on it.
func (l *Library) FilesFor(
	ctx context.Context, maker runtime.RootMaker, v Version,
) (_ image.Image, release func(), err error) {
	if v.Name == Default && maker.RootFormat() == image.Ext4Format {
		if _, err := l.defaultRoot(ctx, maker); err != nil {
			return image.Image{}, nil, err
		}
	}
	return l.Files(ctx, v)
}

// Delete removes a version of the owner's own template, or all for zero. Sessions that were made of it go on working.
func (l *Library) Delete(ctx context.Context, owner Owner, name string, number int) error {
	if name == Default {
		return errBuiltIn
	}
	return l.update(ctx, owner, func(c *catalogue) error {
		if c.edition(name, number) == nil {
			return owner.lacks(name)
		}
		s := c.Templates[name]
		s.deleteVersions(number)
		s.ChangedAt = time.Now().UTC()
		c.forgetOldNames()
		return nil
	})
}

func (o Owner) lacks(name string) error {
	whose := "the tenant has no template of its own"
	if o == Shared {
		whose = "there is no shared template"
	}
	return protocol.ErrTemplateNotFound.Errorf("%s named %.80q, or not in that version", whose, name)
}

var errBuiltIn = protocol.ErrInvalidRequest.Errorf(
	"the template %q is built in, and cannot be replaced or deleted; derive one of another name from it", Default)
