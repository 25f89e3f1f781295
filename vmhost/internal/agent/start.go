//go:build linux

package agent

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func (a *agent) start(request guest.Start) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.processes[request.Key] != nil {
		return nil
	}
	l, err := a.plan(request)
	if err != nil {
		return err
	}
	p, err := a.launch(request, l)
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return protocol.ErrLimitExceeded.Errorf("cannot start %q: the session has as many processes as limits.processes allows", l.argv[0])
	case err != nil:
		return protocol.ErrStartFailed.Errorf("cannot start %q in %q as %s: %v", l.argv[0], l.cwd, l.user.name, err)
	}
	a.processes[request.Key] = p
	return nil
}

// launch is a request with everything looked up.
type launch struct {
	user    account
	program string
	argv    []string
	cwd     string
	env     map[string]string
	shell   *namedShell // or nil
}

func (a *agent) plan(request guest.Start) (l launch, err error) {
	if l.user, err = findAllowedAccount(request.User, a.rules); err != nil {
		return l, err
	}
	l.cwd, l.env, l.argv = inWorkspace(request.Cwd), environment(request, l.user), commandLine(request, l.user)
	if info, err := os.Stat(l.cwd); err != nil || !info.IsDir() {
		return l, protocol.ErrCwdNotFound.Errorf("the guest has no folder %q", l.cwd)
	}
	if request.Watch != nil {
		return l, l.planWatch(*request.Watch, a.rules)
	}
	if request.Shell != "" {
		if l.shell, err = a.namedShell(shellName{l.user.name, request.Shell}); err != nil {
			return l, err
		}
		l.argv = shellCommandLine(request, l.cwd)
	}
	l.program, err = findProgram(l.argv[0], l.cwd, l.env["PATH"])
	return l, err
}

func (a *agent) launch(request guest.Start, l launch) (*process, error) {
	group := cgroupOf(request.Key)
	if err := os.MkdirAll(string(group), 0o755); err != nil {
		return nil, err
	}
	groupDir, err := os.Open(string(group))
	if err != nil {
		return nil, err
	}
	defer groupDir.Close()
	stdio, err := openStdio(request, l.user)
	if err != nil {
		return nil, err
	}
	defer closeAll(stdio.child[:]...)

	attributes := &syscall.ProcAttr{
		Dir:   l.cwd,
		Env:   flatten(l.env),
		Files: []uintptr{stdio.child[0].Fd(), stdio.child[1].Fd(), stdio.child[2].Fd()},
		Sys: &syscall.SysProcAttr{
			Credential:  &l.user.credential,
			Setsid:      true,
			Setctty:     request.PTY != nil,
			UseCgroupFD: true,
			CgroupFD:    int(groupDir.Fd()),
		},
	}
	keepState := func(bool) {}
	takeSecrets, err := a.secrets.lend(request.Key, request.Secrets, l.user)
	if err == nil && l.shell != nil {
		keepState, err = l.shell.lend(attributes)
	}
	afterExit := func(exited bool) {
		takeSecrets()
		keepState(exited)
	}
	var pid int
	var exited <-chan syscall.WaitStatus
	if err == nil {
		pid, exited, err = a.children.spawn(l.program, l.argv, attributes)
	}
	if err != nil {
		afterExit(false)
		closeAll(stdio.input, stdio.outputs[0], stdio.outputs[1])
		return nil, err
	}
	return runProcess(request, pid, exited, stdio, afterExit), nil
}

// commandLine never asks for a login shell, whose profile would replace PATH:
// a terminal, a shell string and an argv must all find the same programs.
func commandLine(request guest.Start, user account) []string {
	switch {
	case len(request.Argv) > 0:
		return request.Argv
	case request.Command != "":
		return []string{cmp.Or(ifExists("/bin/bash"), "/bin/sh"), "-c", request.Command}
	}
	return []string{user.shell}
}

func flatten(env map[string]string) (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

// findProgram searches the process's own PATH, which exec.LookPath cannot.
func findProgram(name, cwd, searchPath string) (string, error) {
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(cwd, path)
	}
	if strings.Contains(name, "/") {
		if ifExists(resolve(name)) == "" {
			return "", protocol.ErrProgramNotFound.Errorf("the guest has no program %q", name)
		}
		return resolve(name), nil
	}
	for _, folder := range filepath.SplitList(searchPath) {
		path := resolve(filepath.Join(folder, name))
		if info, err := os.Stat(path); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", protocol.ErrProgramNotFound.Errorf("the guest has no program %q on PATH (%s)", name, searchPath)
}
