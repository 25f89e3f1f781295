//go:build linux

package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/oci"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// TakeImage reads an uploaded OCI layout or `docker save` file.
func (b *Build) TakeImage(ctx context.Context, from io.Reader) error {
	spool, err := os.CreateTemp(b.scratch, "upload-")
	if err != nil {
		return err
	}
	b.undo = append(b.undo, func() { _ = spool.Close() })
	b.uploaded, err = oci.ReadArchive(ctx, from, spool)
	if problem, ok := errors.AsType[*protocol.Problem](failed("the uploaded image cannot be used", err)); ok {
		return protocol.ErrInvalidArchive.Errorf("%s", problem.Detail)
	}
	return err
}

// TakeKernel reads an uploaded kernel.
func (b *Build) TakeKernel(from io.Reader) (err error) {
	b.kernel, err = io.ReadAll(io.LimitReader(from, image.MaxKernelBytes+1))
	switch {
	case err != nil:
		return protocol.ErrInvalidRequest.Errorf("the kernel did not arrive whole")
	case len(b.kernel) > image.MaxKernelBytes:
		return protocol.ErrTooLarge.Errorf("a kernel may have at most %d MiB", image.MaxKernelBytes>>20)
	}
	return nil
}

// fill gives the build the files and defaults of its source.
func (b *Build) fill(ctx context.Context) error {
	switch {
	case b.parent != nil:
		return b.fillFromParent(ctx)
	case b.uploaded != nil:
		return b.fillFromImage(ctx, b.uploaded)
	}
	b.step("pulling %s", b.Image)
	transport := b.host.Egress.Transport()
	defer transport.CloseIdleConnections()
	pulled, err := oci.Pull(ctx, transport, b.Image, b.Credentials)
	if err != nil {
		return failed("pull "+b.Image, err)
	}
	return b.fillFromImage(ctx, pulled)
}

func (b *Build) fillFromParent(ctx context.Context) error {
	b.source = nameOf(*b.parent)
	b.step("reading template %s", b.source)
	img, release, err := b.library.FilesFor(ctx, b.runtime, *b.parent)
	if err != nil {
		return err
	}
	b.undo = append(b.undo, release)
	b.info, err = img.Info()
	if err != nil {
		return err
	}
	b.info.Defaults = b.info.InForce()
	return b.tree.Load(ctx, img)
}

func (b *Build) fillFromImage(ctx context.Context, from *oci.Image) error {
	b.source = from.Digest
	workdir := path.Clean("/" + cmp.Or(from.Workdir, guest.Workspace))
	b.info.Defaults = guest.Defaults{User: cmp.Or(from.User, "root"), Workdir: workdir, Env: from.Env}
	if err := b.checkDefaults(); err != nil {
		return err
	}
	for n := range from.Layers() {
		b.step("unpacking layer %d of %d", n+1, from.Layers())
		if err := from.ReadLayer(ctx, n, b.tree.Apply); err != nil {
			return failed(fmt.Sprintf("layer %d", n+1), err)
		}
	}
	for folder, mode := range map[string]uint16{
		"/dev": 0o755, "/etc": 0o755, "/proc": 0o555, "/run": 0o755, "/sys": 0o555, "/tmp": 0o1777,
	} {
		if !b.tree.Has(folder) || folder == "/tmp" {
			if err := b.tree.MakeFolder(folder, mode, 0, 0); err != nil {
				return failed("", err)
			}
		}
	}
	return nil
}

// checkDefaults holds what a source and a recipe give together to the limits of a recipe.
func (b *Build) checkDefaults() error {
	d := b.info.Defaults
	recipe := protocol.Recipe{User: d.User, Workdir: d.Workdir, Env: d.Env}
	if problem, ok := errors.AsType[*protocol.Problem](recipe.Validate()); ok {
		return protocol.ErrBuildFailed.Errorf("the image's configuration cannot be used: %s", problem.Detail)
	}
	return nil
}

func (b *Build) bringsKernel() bool { return b.kernel != nil || b.keepsKernel }

// chooseKernel prefers the recipe's own, then the parent's own, then the default template's as it is now.
func (b *Build) chooseKernel(ctx context.Context) (err error) {
	candidates := []*template.Version{b.parent, new(template.BuiltIn())}
	if b.keepsKernel {
		candidates[0] = b.previous
	}
	for _, v := range candidates {
		if v == nil {
			continue
		}
		img, release, err := b.library.Files(ctx, *v)
		if err != nil {
			return err
		}
		b.boot, err = img.Boot()
		release()
		if err != nil {
			return err
		}
		if b.boot.Own {
			break
		}
	}
	if b.kernel != nil {
		b.boot, err = b.boot.WithKernel(b.kernel)
	}
	return failed("", err)
}

// takeDefaults lays the recipe's env, user, workdir and start command over the source's.
func (b *Build) takeDefaults() error {
	d := &b.info.Defaults
	env := map[string]string{}
	maps.Copy(env, d.Env)
	maps.Copy(env, b.Env)
	if own, given := b.Env["PATH"]; given && !b.startsFromItself() {
		before := cmp.Or(d.Env["PATH"], guest.SystemPath)
		env["PATH"] = strings.NewReplacer("${PATH}", before, "$PATH", before).Replace(own)
	} else if given {
		env["PATH"] = d.Env["PATH"]
	}
	d.Env = env
	d.User = cmp.Or(b.User, d.User)
	d.Workdir = path.Clean(cmp.Or(b.Workdir, d.Workdir))
	b.info.Start = cmp.Or(b.Start, b.info.Start)
	return b.checkDefaults()
}

// startsFromItself is true of a rebuild of an uploaded image, whose source has had the recipe applied.
func (b *Build) startsFromItself() bool { return b.previous != nil && b.parent == b.previous }

// giveToUser makes folders the default user's.
func (b *Build) giveToUser(folders []string) error {
	passwd, err := b.tree.Text("/etc/passwd")
	if err != nil {
		return err
	}
	group, err := b.tree.Text("/etc/group")
	if err != nil {
		return err
	}
	user, err := guest.FindAccount(b.info.Defaults.User, passwd, group)
	if err != nil {
		why := protocol.AsProblem(err).Detail
		return protocol.ErrBuildFailed.Errorf("the template cannot run as %q: %s", b.info.Defaults.User, why)
	}
	for _, folder := range folders {
		if err := b.tree.MakeFolder(folder, 0o755, user.UID, user.GID); err != nil {
			return failed("", err)
		}
	}
	return nil
}
