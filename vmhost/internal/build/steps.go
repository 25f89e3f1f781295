//go:build linux

package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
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
func (b *Build) tasks() (tasks []task) {
	apt := []string{"/bin/sh", "-c", aptScript, "apt"}
	aptEnv := map[string]string{"DEBIAN_FRONTEND": "noninteractive"}
	if b.Upgrade || b.previous != nil && b.tree.Has("/usr/bin/apt-get") {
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
func (b *Build) provision(ctx context.Context) error {
	// The parent's own base will do for the steps, unless it runs a start command or another kernel.
	parentServes := b.parent != nil && b.parent.RootMatchesFiles(b.host.Runtime.RootFormat()) &&
		b.info.Start.Command == "" && !b.bringsKernel()
	if err := b.takeDefaults(); err != nil {
		return err
	}
	missing := slices.DeleteFunc([]string{guest.Workspace, b.info.Defaults.Workdir}, b.tree.Has)
	tasks := b.tasks()
	if len(tasks) == 0 {
		return b.giveToUser(missing)
	}
	s, err := b.openSession(ctx, parentServes)
	if err != nil {
		return err
	}
	defer s.close(ctx)
	for _, folder := range missing {
		if _, err := s.Files.Do(ctx, guest.File{Op: guest.OpMkdir, Path: folder, User: root}); err != nil {
			return taskFailed("making "+folder, err)
		}
	}
	for i, t := range tasks {
		b.step("%.300s", t.title)
		t.ID = fmt.Sprintf("step-%d", i+1)
		t.User, t.Cwd = root, b.info.Defaults.Workdir
		t.Timeout = new(protocol.Duration(0))
		if err := s.run(ctx, t.ProcessRequest, b.report); err != nil {
			return taskFailed(t.title, err)
		}
	}
	b.step("collecting the changed files")
	if err := s.Files.Export(ctx, b.tree.Apply); err != nil {
		return failed("collect the changed files", err)
	}
	return b.giveToUser(missing)
}

const root = "0"

// taskFailed names the task that a guest has refused or failed.
func taskFailed(title string, err error) error {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok && problem.Fault == protocol.FaultCaller {
		return protocol.ErrBuildFailed.Errorf("%.200s: %s", title, problem.Detail)
	}
	return err
}

func describeEnding(p protocol.Process) error {
	switch {
	case p.Status != protocol.StatusExited:
		return protocol.ErrBuildFailed.Errorf("it ended as %s", strings.TrimSpace(string(p.Status)+" "+p.Signal))
	case *cmp.Or(p.ExitCode, new(-1)) != 0:
		return protocol.ErrBuildFailed.Errorf("it ended with code %d", *cmp.Or(p.ExitCode, new(-1)))
	}
	return nil
}
