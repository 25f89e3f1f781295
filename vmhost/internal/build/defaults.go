//go:build linux

package build

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// checkDefaults holds what a source and a recipe give together to the limits of a recipe.
func checkDefaults(d guest.Defaults) error {
	recipe := protocol.Recipe{User: d.User, Workdir: d.Workdir, Env: d.Env}
	if problem, ok := errors.AsType[*protocol.Problem](recipe.Validate()); ok {
		return protocol.ErrBuildFailed.Errorf("the image's configuration cannot be used: %s", problem.Detail)
	}
	return nil
}

func (b *Build) bringsKernel() bool { return b.kernel != nil || b.was.OwnKernel }

// chooseKernel prefers the recipe's own, then the parent's own, then the default template's as it is now.
func (b *Build) chooseKernel(ctx context.Context) (err error) {
	candidates := []*template.Version{b.base.version, new(template.BuiltIn())}
	if b.was.OwnKernel {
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

// takeDefaults lays the recipe's env, user, workdir, isolation and start command over the source's.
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
	d.ChooseWorkdir(b.Workdir)
	b.info.Isolation = cmp.Or(b.Isolation, b.info.Isolation)
	b.info.Start = cmp.Or(b.Start, b.info.Start)
	return checkDefaults(*d)
}

// findAccount looks a user up in some files.
func findAccount(tree *image.Tree, user string) (guest.Account, error) {
	passwd, err := tree.Text("/etc/passwd")
	if err != nil {
		return guest.Account{}, err
	}
	group, err := tree.Text("/etc/group")
	if err != nil {
		return guest.Account{}, err
	}
	return guest.FindAccount(user, passwd, group)
}

// giveToUser makes folders the default user's.
func (b *Build) giveToUser(tree *image.Tree, folders []string) error {
	user, err := findAccount(tree, b.info.Defaults.User)
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return protocol.ErrBuildFailed.Errorf("the template cannot run as %q: %s", b.info.Defaults.User, problem.Detail)
	}
	if err != nil {
		return err
	}
	for _, folder := range folders {
		if err := tree.MakeFolder(folder, 0o755, user.UID, user.GID); err != nil {
			return failed("", err)
		}
	}
	return nil
}
