//go:build linux

package build

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/dockerfile"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/mask"
)

// minSoughtBytes is the shortest secret that files are searched for. A shorter one turns up in them by chance.
const minSoughtBytes = 8

// checkRecipeHasNoSecret refuses a value that would be stored with the template.
func (b *Build) checkRecipeHasNoSecret() error {
	recipe, err := json.Marshal(b.Recipe)
	if err != nil {
		return err
	}
	for id, value := range b.soughtSecrets() {
		quoted, err := json.Marshal(string(value))
		if err != nil {
			return err
		}
		if bytes.Contains(recipe, quoted[1:len(quoted)-1]) {
			return protocol.ErrInvalidRequest.Errorf("the value of the secret %s is also in the Dockerfile, "+
				"a build argument or the recipe, which are stored with the template; remove it there", id)
		}
	}
	return nil
}

// masks hides every secret of the build, since a step can come upon one that it has not been given.
func (b *Build) masks() mask.Set { return mask.NewSet(slices.Collect(maps.Values(b.Secrets)), nil) }

func (b *Build) checkRebuildSecrets() error {
	if b.startsFromItself() {
		return nil
	}
	missing := slices.DeleteFunc(slices.Clone(b.was.Secrets), func(id string) bool { return b.Secrets[id] != "" })
	if len(missing) > 0 {
		return protocol.ErrInvalidRequest.Errorf(
			"the template was built with secrets, which are not kept; give them again: %s", strings.Join(missing, ", "))
	}
	return nil
}

// recipeSecrets gives a recipe's commands every secret as a file, and as a variable if it can be one.
func (b *Build) recipeSecrets() (mounts []dockerfile.Mount) {
	if len(b.Steps)+len(b.Packages.Apt)+len(b.Packages.Pip)+len(b.Packages.Npm) == 0 {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(b.Secrets)) {
		mount := dockerfile.Mount{
			Kind: dockerfile.Secret, ID: id, Target: path.Join(guest.SecretsFolder, id), ReadOnly: true, Mode: 0o400,
		}
		if protocol.CheckSecrets(map[string]protocol.Secret{id: {Value: b.Secrets[id]}}) == nil {
			mount.Env = id
		}
		mounts = append(mounts, mount)
	}
	return mounts
}

// secretsFor returns the files and the secrets of a command, for those of its mounts whose secret has been given.
func (b *Build) secretsFor(mounts []dockerfile.Mount) (files []guest.StepMount, own map[string]protocol.Secret) {
	own = map[string]protocol.Secret{}
	for i, m := range mounts {
		value := b.Secrets[m.ID]
		if m.Kind != dockerfile.Secret || value == "" {
			continue
		}
		b.usedSecrets[m.ID] = true
		if m.Env != "" {
			own[m.Env] = protocol.Secret{Value: value}
		} else {
			// Only what a process has as a secret is masked in its output and in the audit trail.
			own[fmt.Sprintf("BERTH_SECRET_%d", i)] = protocol.Secret{Value: value, File: true}
		}
		if m.Target != "" {
			files = append(files, guest.StepMount{
				Target: m.Target, ReadOnly: true, Secret: []byte(value), Mode: uint32(m.Mode), UID: m.UID, GID: m.GID,
			})
		}
	}
	return files, own
}

// soughtSecrets returns the values that neither the cache nor the template may hold, by id.
func (b *Build) soughtSecrets() map[string][]byte {
	sought := map[string][]byte{}
	for id, value := range b.Secrets {
		if trimmed := bytes.TrimSpace([]byte(value)); len(trimmed) >= minSoughtBytes {
			sought[id] = trimmed
		}
	}
	return sought
}

func (b *Build) checkNoSecret(tree *image.Tree) error {
	file, id := tree.Marked()
	if file == "" {
		return nil
	}
	return protocol.ErrBuildFailed.Errorf("the template would hold the secret %s, in %.200q; "+
		"remove that file in a step, or list it in %s", id, b.masks().Text(file), protocol.IgnoreFileName)
}
