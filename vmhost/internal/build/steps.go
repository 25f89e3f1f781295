//go:build linux

package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/stream"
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
	parentServes := b.parent != nil && b.parent.RootMatchesFiles(b.runtime.RootFormat()) &&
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
	switch code := *cmp.Or(p.ExitCode, new(-1)); {
	case p.Status != protocol.StatusExited:
		return protocol.ErrBuildFailed.Errorf("it ended as %s", strings.TrimSpace(string(p.Status)+" "+p.Signal))
	case code != 0:
		return protocol.ErrBuildFailed.Errorf("it ended with code %d", code)
	}
	return nil
}

// buildSession runs a build's commands. Its policy, limits and audit trail are those of any session.
type buildSession struct{ *session.Session }

func (b *Build) openSession(ctx context.Context, fromParent bool) (_ buildSession, err error) {
	var origin stored.Origin
	if fromParent {
		origin, err = b.library.OriginOf(ctx, b.runtime, *b.parent, policy.Shape(b.limits))
		if err != nil {
			return buildSession{}, err
		}
	} else {
		// The recipe's user and workdir may be for its steps to make.
		draft, err := b.draft(ctx, image.Info{Defaults: guest.Defaults{User: root, Workdir: "/"}})
		if err != nil {
			return buildSession{}, err
		}
		defer draft.Release() // the session holds it by then
		origin = draft.Origin
	}
	name, end := b.library.Alias(b.principal.Tenant, origin)
	defer end()

	env := maps.Clone(b.info.Defaults.Env)
	for _, ofDefaultUser := range []string{"HOME", "USER", "LOGNAME"} {
		delete(env, ofDefaultUser)
	}
	never := new(protocol.Duration(0))
	ttl := protocol.Duration(Timeout)
	request := protocol.CreateRequest{
		Template: name, Limits: b.limits, Env: env, Metadata: map[string]string{"builds": b.name},
		Isolation: origin.Platform.Isolation(),
		// If this host dies, the ttl deletes what is left.
		Ephemeral: true, IdleTimeout: never, CheckpointInterval: never,
		TTL: min(ttl, cmp.Or(b.host.Policies.Of(b.principal.Tenant).MaxTTL, ttl)),
	}
	if len(b.Network.Allow) > 0 {
		request.Network = &b.Network
	}
	b.step("starting a session for the steps")
	// Only a create that is waited for gives the id to delete.
	steady := context.WithoutCancel(ctx)
	created, err := b.host.Create(steady, b.principal, request, "")
	if errors.Is(err, cluster.ErrMoved) {
		return buildSession{}, protocol.ErrShuttingDown.Errorf("the build's host is stopping; build again")
	}
	if err != nil {
		return buildSession{}, err
	}
	s, err := b.host.Open(steady, b.principal, created.ID, protocol.AccessOwn)
	return buildSession{s}, err
}

func (s buildSession) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_ = s.Delete(ctx) // or its ttl does
	s.Close()
}

// run reports a command's output as it comes, and fails unless the command succeeds.
func (s buildSession) run(
	ctx context.Context, request protocol.ProcessRequest, report func(protocol.BuildEvent),
) error {
	p, err := s.Processes.Start(ctx, request)
	if err != nil {
		return err
	}
	wake := make(chan struct{}, 1)
	var outputs [2]output
	for i, log := range p.Logs() {
		outputs[i].reader, err = log.Follow(0, wake)
		if err != nil {
			return err
		}
		defer outputs[i].reader.Close()
	}
	for {
		moment, ended := s.Now(), p.Ended()
		caughtUp := true
		for i := range outputs {
			if err := outputs[i].pass(ctx, report); err != nil {
				return err
			}
			caughtUp = caughtUp && outputs[i].reader.CaughtUp()
		}
		switch {
		case !caughtUp && ctx.Err() == nil:
			continue
		case ended:
			return describeEnding(p.Record())
		case moment.Gone != nil:
			return moment.Gone
		}
		select {
		case <-wake:
		case <-moment.Changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

type output struct {
	reader  *stream.Reader
	pending []byte // the start of a character
}

func (o *output) pass(ctx context.Context, report func(protocol.BuildEvent)) error {
	chunk, err := o.reader.Read(ctx, protocol.MaxDataBytes)
	o.pending = append(o.pending, chunk.Data...)
	if whole := stream.WholeRunes(o.pending); whole > 0 {
		report(protocol.BuildEvent{Output: string(o.pending[:whole])})
		o.pending = o.pending[whole:]
	}
	return err
}
