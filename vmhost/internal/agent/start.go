//go:build linux

package agent

import (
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

func (a *Agent) start(request guest.Start) (pid int, _ error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if p := a.processes[request.Key]; p != nil {
		return p.pid, nil
	}
	start := a.startProgram
	if request.Cell != nil {
		start = a.startCell
	}
	p, err := start(request)
	if err != nil {
		return 0, err
	}
	a.processes[request.Key] = p
	return p.pid, nil
}

func (a *Agent) startProgram(request guest.Start) (*process, error) {
	l, err := a.plan(request)
	if err != nil {
		return nil, err
	}
	p, err := a.launch(request, l)
	if err != nil {
		return nil, l.explain(err)
	}
	return p, nil
}

// explain returns what a caller is told of a failure to start.
func (l *launch) explain(err error) error {
	if errors.Is(err, syscall.EAGAIN) {
		const why = "the session has as many processes as limits.processes allows"
		return protocol.ErrLimitExceeded.Errorf("cannot start %q: %s", l.Argv[0], why)
	}
	return protocol.ErrStartFailed.Errorf("cannot start %q in %q as %s: %v", l.Argv[0], l.cwd, l.User.Name, err)
}

// attach has the program start in a session of its own, on these streams.
func (l *launch) attach(stdio stdio, terminal bool) {
	l.Attributes = &syscall.ProcAttr{
		Dir:   l.cwd,
		Env:   flatten(l.env),
		Files: []uintptr{stdio.child[0].Fd(), stdio.child[1].Fd(), stdio.child[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: terminal},
	}
}

// launch is a request with everything looked up.
type launch struct {
	Program
	cwd   string
	env   map[string]string
	shell *shellCommand // or nil
}

func (a *Agent) plan(request guest.Start) (*launch, error) {
	user, err := a.allowedAccount(request.User, a.rules)
	if err != nil {
		return nil, err
	}
	user.Shell = usableShell(user.Shell)
	l := &launch{
		Program: Program{Key: request.Key, User: user, Argv: commandLine(request, user)},
		cwd:     a.absolute(request.Cwd, user),
		env:     a.environment(request, user),
	}
	if request.PreferHome && request.Cwd == "" && !a.defaults.HasOwnWorkdir() {
		if home := a.absolute("~", user); exists(home) {
			l.cwd = home
		}
	}
	if info, err := os.Stat(l.cwd); err != nil || !info.IsDir() {
		return nil, protocol.ErrCwdNotFound.Errorf("the guest has no folder %q", l.cwd)
	}
	if request.Watch != nil {
		return l, a.planWatch(l, *request.Watch)
	}
	if request.Shell != "" {
		if l.shell, err = a.shells.begin(user.Name, request); err != nil {
			return nil, err
		}
		l.Argv = l.shell.commandLine(request, l.cwd)
	}
	l.Path, err = findProgram(l.Argv[0], l.cwd, l.env["PATH"])
	return l, err
}

func (a *Agent) launch(request guest.Start, l *launch) (*process, error) {
	stdio, err := openStdio(request, l.User)
	if err != nil {
		return nil, err
	}
	defer closeAll(stdio.child[:]...)
	l.attach(stdio, request.PTY != nil)
	keepState := func(bool) string { return "" }
	removeSecrets, err := a.secrets.addForProcess(request.Key, request.Secrets, l.User)
	if err == nil && l.shell != nil {
		keepState, err = l.shell.attach(l.Attributes)
	}
	afterExit := func(exited bool) (notice string) {
		removeSecrets()
		return keepState(exited)
	}
	var child Child
	if err == nil {
		child, err = a.system.Start(l.Program)
	}
	if err != nil {
		afterExit(false)
		closeAll(stdio.input, stdio.outputs[0], stdio.outputs[1])
		return nil, err
	}
	return runProcess(request, child, stdio, afterExit), nil
}

// commandLine never asks for a login shell, whose profile would replace PATH:
// a terminal, a shell string and an argv must all find the same programs.
func commandLine(request guest.Start, user guest.Account) []string {
	switch {
	case len(request.Argv) > 0:
		return request.Argv
	case request.Command != "":
		return []string{usableShell(""), "-c", request.Command}
	}
	return []string{user.Shell}
}

// usableShell gives a terminal to the accounts of images, which often have no shell or one that refuses.
func usableShell(listed string) string {
	name := filepath.Base(listed)
	switch {
	case name != "nologin" && name != "false" && exists(listed):
		return listed
	case exists("/bin/bash"):
		return "/bin/bash"
	}
	return "/bin/sh"
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (a *Agent) environment(request guest.Start, user guest.Account) map[string]string {
	identity := map[string]string{"HOME": user.Home, "USER": user.Name, "LOGNAME": user.Name}
	env := map[string]string{
		"PATH":  filepath.Join(user.Home, ".local/bin") + ":" + guest.SystemPath,
		"SHELL": user.Shell,
		"LANG":  "C.UTF-8",
	}
	if request.PTY != nil {
		env["TERM"] = "xterm-256color"
		env["COLORTERM"] = "truecolor"
	}
	maps.Copy(env, identity)
	maps.Copy(env, a.defaults.Env)
	if request.User != "" && request.User != a.defaults.User {
		maps.Copy(env, identity) // what the image says of these is about its own user
	}
	maps.Copy(env, a.system.Environment())
	maps.Copy(env, request.Env)
	return env
}

func flatten(env map[string]string) (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

// findProgram searches the process's own PATH, which exec.LookPath cannot.
func findProgram(name, cwd, searchPath string) (string, error) {
	if strings.Contains(name, "/") {
		path := name
		if !filepath.IsAbs(name) {
			path = filepath.Join(cwd, name)
		}
		if !exists(path) {
			return "", protocol.ErrProgramNotFound.Errorf("the guest has no program %q", name)
		}
		return path, nil
	}
	for _, folder := range filepath.SplitList(searchPath) {
		path := resolveAgainst(cwd, filepath.Join(folder, name))
		if info, err := os.Stat(path); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", protocol.ErrProgramNotFound.Errorf("the guest has no program %q on PATH (%s)", name, searchPath)
}
