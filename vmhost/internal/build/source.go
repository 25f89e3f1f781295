//go:build linux

package build

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/oci"
	"github.com/berth-sh/berth/vmhost/internal/stepcache"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// source is what files start as: a template, an image in a registry, an uploaded one, or nothing.
type source struct {
	version   *template.Version
	reference string
	image     *oci.Image // once it is open

	// Once it is open. Sources of one identity have the same files.
	identity string
	info     image.Info
	files    image.Image // of a template

	tree *image.Tree // once it is loaded; it never changes
}

// describe returns the template and its version, or the image's digest.
func (s *source) describe() string {
	switch {
	case s.version != nil:
		return nameOf(*s.version)
	case s.image != nil:
		return s.image.Digest
	}
	return "scratch"
}

func nameOf(v template.Version) string {
	if v.Number == 0 {
		return v.Name
	}
	return fmt.Sprintf("%s:%d", v.Name, v.Number)
}

func (b *Build) findSource(ctx context.Context) error {
	switch named := b.From+b.Image+b.Dockerfile != ""; {
	case b.startsFromItself():
		b.base = &source{version: b.previous}
	case named == (b.uploaded != nil):
		return protocol.ErrInvalidRequest.Errorf("give one source: from, image, a Dockerfile, or an uploaded image")
	case b.Dockerfile != "":
		return b.parseDockerfile(ctx)
	case b.Target != "" || len(b.BuildArgs) > 0:
		return protocol.ErrInvalidRequest.Errorf("target and build_args are for a Dockerfile, and there is none")
	case b.Image != "":
		b.base = &source{reference: b.Image}
		return oci.CheckReference(b.Image)
	case b.From != "":
		name, number, _ := protocol.ParseTemplate(b.From) // Validate has checked it
		parent, err := b.library.Find(ctx, b.owner, name, number)
		b.base = &source{version: &parent}
		if name == b.name {
			b.From = nameOf(parent) // or a rebuild would start from its own result
		}
		return err
	default:
		b.base = &source{image: b.uploaded}
	}
	return nil
}

// fillFromSource gives the build the files, the defaults and the kernel of a recipe's source.
func (b *Build) fillFromSource(ctx context.Context) (*state, error) {
	if b.startsFromItself() {
		b.step("what was uploaded for this template was not kept, so its files are only upgraded; " +
			"to run its steps again, build it anew")
	}
	if err := b.open(ctx, b.base); err != nil {
		return nil, err
	}
	b.info = b.base.info
	if err := b.chooseKernel(ctx); err != nil {
		return nil, err
	}
	return b.start(ctx, b.base)
}

// open reads what a source says of itself.
func (b *Build) open(ctx context.Context, s *source) error {
	if s.version != nil {
		return b.openTemplate(ctx, s)
	}
	if s.reference != "" {
		b.step("pulling %s", s.reference)
		transport := b.host.Egress.Transport()
		b.undo = append(b.undo, transport.CloseIdleConnections)
		var err error
		if s.image, err = oci.Pull(ctx, transport, s.reference, b.Credentials); err != nil {
			return failed("pull "+s.reference, err)
		}
	}
	from := cmp.Or(s.image, &oci.Image{})
	s.identity = s.describe()
	s.info.Defaults = guest.Defaults{User: cmp.Or(from.User, "root"), Workdir: guest.Workspace, Env: from.Env}
	s.info.Defaults.ChooseWorkdir(from.Workdir)
	return checkDefaults(s.info.Defaults)
}

func (b *Build) openTemplate(ctx context.Context, s *source) error {
	b.step("reading template %s", s.describe())
	files, release, err := b.library.FilesFor(ctx, b.runtime, *s.version)
	if err != nil {
		return err
	}
	b.undo = append(b.undo, release)
	s.files = files
	s.info, err = files.Info()
	// The built-in template has no digest, and is known by its recipe and the versions of its packages.
	s.identity = stepcache.Key(cmp.Or(s.version.Digest(), image.Recipe()), s.info)
	s.info.Defaults = s.info.InForce()
	return err
}

// load reads the files of a source that is open.
func (b *Build) load(ctx context.Context, s *source) error {
	if s.tree != nil {
		return nil
	}
	s.tree = b.storage.Empty()
	if s.version != nil {
		return s.tree.Load(ctx, s.files)
	}
	for n := 0; s.image != nil && n < s.image.Layers(); n++ {
		if err := b.loadLayer(ctx, s, n); err != nil {
			return failed(fmt.Sprintf("layer %d", n+1), err)
		}
	}
	if !s.tree.Has("/tmp") {
		return nil
	}
	return failed("", s.tree.MakeFolder("/tmp", machineFolders["/tmp"], 0, 0))
}

// loadLayer caches the layers that come from a registry.
func (b *Build) loadLayer(ctx context.Context, s *source, n int) error {
	b.step("unpacking layer %d of %d", n+1, s.image.Layers())
	if s.reference == "" {
		return s.image.ReadLayer(ctx, n, s.tree.Apply)
	}
	key := stepcache.Key("layer", s.image.LayerDigest(n))
	next := s.tree.Clone()
	if _, found := b.cache.Read(key, next.Apply); found {
		s.tree = next
		return context.Cause(ctx)
	}
	entry := b.cache.Begin()
	defer entry.Close()
	err := s.image.ReadLayer(ctx, n, func(layer io.Reader) error { return s.tree.Apply(io.TeeReader(layer, entry)) })
	if err == nil {
		b.keep(entry, key)
	}
	return err
}

func (b *Build) keep(entry *stepcache.Entry, key string) {
	if err := entry.Keep(key); err != nil {
		b.host.Log.Warn("cannot cache a layer of a build", "template", b.name, "error", err)
	}
}

// machineFolders are those that a guest needs in order to boot, with their modes.
var machineFolders = map[string]uint16{
	"/dev": 0o755, "/etc": 0o755, "/proc": 0o555, "/run": 0o755, "/sys": 0o555, "/tmp": 0o1777,
}

func addMachineFolders(tree *image.Tree) error {
	for folder, mode := range machineFolders {
		if tree.Has(folder) {
			continue
		}
		if err := tree.MakeFolder(folder, mode, 0, 0); err != nil {
			return failed("", err)
		}
	}
	return nil
}

// state is files on their way from a source.
type state struct {
	source *source
	tree   *image.Tree
	// id identifies the files of settled, which tree was after its last command. That never changes.
	id      string
	settled *image.Tree
	// machine is the last that was opened for these files, or nil.
	machine *machine
}

func (b *Build) start(ctx context.Context, s *source) (*state, error) {
	if err := b.load(ctx, s); err != nil {
		return nil, err
	}
	return state{source: s, tree: s.tree, id: s.identity, settled: s.tree}.branch()
}

// branch returns a state that can change, and leave this one as it is.
func (st state) branch() (_ *state, err error) {
	st.tree, err = st.tree.Branch()
	return &st, failed("", err)
}
