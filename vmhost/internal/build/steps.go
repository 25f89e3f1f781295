//go:build linux

package build

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/dockerfile"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
)

// task is one command of a build.
type task struct {
	title string
	protocol.ProcessRequest
}

// aptScript leaves neither lists nor downloads in the template, and keeps edited configuration files.
const aptScript = `set -e
apt-get -q update -o APT::Update::Error-Mode=any
apt-get -q -y --no-install-recommends -o Dpkg::Use-Pty=0 \
	-o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@"
apt-get clean
rm -rf /var/lib/apt/lists/*`

// tasks returns the recipe's commands. Packages are arguments, never part of a script.
func (b *Build) tasks(tree *image.Tree) (tasks []task) {
	apt := []string{"/bin/sh", "-c", aptScript, "apt"}
	aptEnv := map[string]string{"DEBIAN_FRONTEND": "noninteractive"}
	if b.Upgrade || b.previous != nil && tree.Has("/usr/bin/apt-get") {
		upgrade := slices.Concat(apt, []string{"upgrade", "--with-new-pkgs"})
		tasks = append(tasks, task{"installing updates with apt", protocol.ProcessRequest{Argv: upgrade, Env: aptEnv}})
	}
	if b.startsFromItself() {
		return tasks
	}
	install := func(manager string, names []string, env map[string]string, argv ...string) {
		if len(names) > 0 {
			title := "installing with " + manager + ": " + strings.Join(names, " ")
			tasks = append(tasks, task{title, protocol.ProcessRequest{Argv: append(argv, names...), Env: env}})
		}
	}
	pipEnv := map[string]string{"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore"}
	install("apt", b.Packages.Apt, aptEnv, slices.Concat(apt, []string{"install"})...)
	install("pip", b.Packages.Pip, pipEnv, "python3", "-m", "pip", "install", "--no-cache-dir")
	install("npm", b.Packages.Npm, nil,
		"npm", "install", "--global", "--cache", "/tmp/npm-cache", "--no-audit", "--no-fund")
	for i, step := range b.Steps {
		title := fmt.Sprintf("step %d of %d: %s", i+1, len(b.Steps), strings.TrimSpace(step))
		tasks = append(tasks, task{title, protocol.ProcessRequest{Command: step}})
	}
	return tasks
}

// provision applies the recipe to the source's files.
func (b *Build) provision(ctx context.Context, st *state) error {
	if err := b.takeDefaults(); err != nil {
		return err
	}
	if err := addMachineFolders(st.tree); err != nil {
		return err
	}
	missing := slices.DeleteFunc([]string{guest.Workspace, b.info.Defaults.Workdir}, st.tree.Has)
	for _, folder := range missing {
		if err := st.tree.MakeFolders(folder, image.Owner{}); err != nil {
			return failed("", err)
		}
	}
	before := st.tree.Clone()
	if err := b.copyFiles(ctx, st); err != nil {
		return err
	}
	if err := b.runTasks(ctx, st); err != nil {
		return err
	}
	if len(b.Files) > 0 { // what a recipe puts in /tmp is only for its steps
		if err := st.tree.Graft("tmp", before, "/tmp"); err != nil {
			return failed("", err)
		}
	}
	return b.giveToUser(st.tree, missing)
}

// checkFiles refuses a recipe that would fail to copy its files.
func (b *Build) checkFiles(ctx context.Context) error {
	if b.startsFromItself() {
		return nil
	}
	for _, file := range b.Files {
		_, err := dockerfile.ParseMode(file.Mode)
		if err == nil {
			err = b.checkInContext(ctx, file.From)
		}
		if err != nil {
			return protocol.ErrInvalidRequest.Errorf("files: %s", err)
		}
	}
	return nil
}

func (b *Build) copyFiles(ctx context.Context, st *state) error {
	if b.startsFromItself() {
		return nil
	}
	for _, file := range b.Files {
		b.step("copying %.300s", file.From)
		c := &dockerfile.Copy{Paths: []string{file.From}, To: file.To, Owner: file.Owner}
		if !path.IsAbs(c.To) {
			c.To = b.info.Defaults.Workdir + "/" + c.To
		}
		c.Mode, _ = dockerfile.ParseMode(file.Mode) // checkFiles has
		if err := b.copy(ctx, st, c, b.context); err != nil {
			return taskFailed("copying "+file.From, failed("", err))
		}
	}
	return nil
}

// runTasks runs all in one go, so that one may use a process that another has left. None is cached.
func (b *Build) runTasks(ctx context.Context, st *state) error {
	tasks := b.tasks(st.tree)
	if len(tasks) == 0 {
		return nil
	}
	m, err := b.machineFor(ctx, st)
	if err != nil {
		return err
	}
	mounts, secrets := b.secretsFor(b.recipeSecrets())
	if err := m.Files.MountForStep(ctx, mounts); err != nil {
		return err
	}
	env := maps.Clone(b.info.Defaults.Env)
	for _, ofDefaultUser := range []string{"HOME", "USER", "LOGNAME"} {
		delete(env, ofDefaultUser)
	}
	for _, t := range tasks {
		b.step("%.300s", t.title)
		own := t.Env
		t.Env = maps.Clone(env)
		maps.Copy(t.Env, own)
		t.User, t.Cwd, t.Secrets = root, b.info.Defaults.Workdir, secrets
		if err := m.run(ctx, t.ProcessRequest, b.report); err != nil {
			return taskFailed(t.title, err)
		}
	}
	b.step("collecting the changed files")
	if err := m.Files.Export(ctx, guest.Export{}, st.tree.Apply); err != nil {
		return failed("collect the changed files", err)
	}
	_, err = st.tree.MarkSecrets(b.soughtSecrets())
	return err
}

const root = "0"

// taskFailed names the task that a guest has refused or failed.
func taskFailed(title string, err error) error {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok && problem.Fault == protocol.FaultCaller {
		return protocol.ErrBuildFailed.Errorf("%.200s: %s", title, problem.Detail)
	}
	return err
}
