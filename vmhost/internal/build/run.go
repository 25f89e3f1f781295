//go:build linux

package build

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/dockerfile"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/stepcache"
)

// runStep gives a state the files that a RUN leaves: from the cache, or by running it.
func (b *Build) runStep(ctx context.Context, st *state, run *dockerfile.Run, title string, built builtStages) error {
	if err := addMachineFolders(st.tree); err != nil {
		return err
	}
	if !st.tree.Has(run.Workdir) {
		if err := st.tree.MakeFolders(run.Workdir, image.Owner{}); err != nil {
			return err
		}
	}
	shown, err := b.mountedFiles(run.Mounts, built)
	if err != nil {
		return err
	}
	key, err := b.keyOf(ctx, st, run, shown)
	if err != nil {
		return err
	}
	secretFiles, secrets := b.secretsFor(run.Mounts)
	if !b.NoCache && b.applyCached(st, key) {
		b.step("%s (cached)", title)
		return nil
	}
	m, err := b.machineFor(ctx, st)
	if err != nil {
		return err
	}
	b.step("%s", title)
	if err := m.mount(ctx, run.Mounts, shown, secretFiles); err != nil {
		return err
	}
	request := protocol.ProcessRequest{Argv: run.Argv, Env: run.Env, User: run.User, Cwd: run.Workdir, Secrets: secrets}
	if err := m.run(ctx, request, b.report); err != nil {
		return err
	}
	return b.collect(ctx, st, key)
}

// keyOf identifies all that a command sees, but for the values of its secrets and the times of its files.
func (b *Build) keyOf(ctx context.Context, st *state, run *dockerfile.Run, shown []*image.Tree) (string, error) {
	copied, err := st.tree.Digest(ctx, st.settled)
	if err != nil {
		return "", err
	}
	mounted := make([]string, len(run.Mounts))
	for i, m := range run.Mounts {
		switch {
		case m.Kind == dockerfile.Secret && b.Secrets[m.ID] != "":
			mounted[i] = "given"
		case shown[i] != nil:
			if mounted[i], err = shown[i].Digest(ctx, nil); err != nil {
				return "", err
			}
		}
	}
	// As JSON, all bytes that are not UTF-8 would be alike.
	command := fmt.Sprintf("%q", []any{run.Argv, run.Env, run.User, run.Workdir})
	return stepcache.Key("run", b.runtime.Platform().Isolation(), st.id, copied, command, run.Mounts, mounted), nil
}

func (b *Build) applyCached(st *state, key string) bool {
	next := st.tree.Clone()
	id, found := b.cache.Read(key, next.Apply)
	if !found {
		return false
	}
	// The build that cached it may not have been told that a value is a secret.
	if holdsSecret, err := next.MarkSecrets(b.soughtSecrets()); holdsSecret || err != nil {
		return false
	}
	st.tree, st.id, st.settled = next, id, next.Clone()
	return true
}

// collect takes what a command has changed from the machine, and caches it unless it holds a secret.
func (b *Build) collect(ctx context.Context, st *state, key string) error {
	entry := b.cache.Begin()
	defer entry.Close()
	apply := func(layer io.Reader) error { return st.tree.Apply(io.TeeReader(layer, entry)) }
	if err := st.machine.Files.Export(ctx, guest.Export{Tmp: true}, apply); err != nil {
		return failed("collect the changed files", err)
	}
	holdsSecret, err := st.tree.MarkSecrets(b.soughtSecrets())
	if err != nil {
		return err
	}
	st.id, st.settled = entry.ID, st.tree.Clone()
	st.machine.files = st.settled
	if holdsSecret {
		b.cache.Remove(key)
		b.report(protocol.BuildEvent{Output: "this step has written a secret to a file, so it is not cached\n"})
		return nil
	}
	b.keep(entry, key)
	return nil
}

// mountedFiles returns for each mount a tree whose one entry it shows, or nil if it is a secret or a tmpfs.
func (b *Build) mountedFiles(mounts []dockerfile.Mount, built builtStages) ([]*image.Tree, error) {
	shown := make([]*image.Tree, len(mounts))
	for i, m := range mounts {
		tree := b.storage.Empty()
		var err error
		switch {
		case m.Kind == dockerfile.Secret, m.Kind == dockerfile.Tmpfs:
			continue
		case m.Kind == dockerfile.Script:
			err = tree.WriteFile(guest.SourceEntry, strings.NewReader(m.Text), m.Mode, time.Now())
		case m.Kind == dockerfile.Cache && m.From == nil:
			err = tree.MakeFolder(guest.SourceEntry, m.Mode, m.UID, m.GID)
		default:
			err = tree.Graft(guest.SourceEntry, b.filesOf(m.From, built), m.Source)
		}
		if err != nil {
			return nil, fmt.Errorf("mount %.200q: %w", m.Target, err)
		}
		shown[i] = tree
	}
	return shown, nil
}

// mount gives the machine what a command's mounts show. A cache keeps its files for as long as the machine lasts.
func (m *machine) mount(
	ctx context.Context, mounts []dockerfile.Mount, shown []*image.Tree, secretFiles []guest.StepMount,
) error {
	all := secretFiles
	for i, mount := range mounts {
		step := guest.StepMount{Target: mount.Target, ReadOnly: mount.ReadOnly, Bytes: mount.Bytes}
		switch mount.Kind {
		case dockerfile.Secret:
			continue
		case dockerfile.Cache:
			step.Source = stepcache.Key(mount.ID, mount.Mode, mount.UID, mount.GID)
		case dockerfile.Bind, dockerfile.Script:
			step.Source = fmt.Sprint("mount-", i)
		case dockerfile.Tmpfs:
		}
		all = append(all, step)
		if shown[i] == nil || m.caches[step.Source] {
			continue
		}
		files := func(to io.Writer) error { return shown[i].WriteChanges(ctx, nil, to) }
		if err := m.Files.Import(ctx, guest.Import{Source: step.Source}, files); err != nil {
			return err
		}
		m.caches[step.Source] = mount.Kind == dockerfile.Cache
	}
	return m.Files.MountForStep(ctx, all)
}
