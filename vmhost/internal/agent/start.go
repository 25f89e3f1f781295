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

const (
	workspace   = "/workspace"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

func (a *agent) start(request guest.Start) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.processes[request.Key] != nil {
		return nil
	}
	user, err := findAccount(request.User)
	if err != nil {
		return err
	}
	cwd := inWorkspace(request.Cwd)
	if info, err := os.Stat(cwd); err != nil || !info.IsDir() {
		return protocol.ErrCwdNotFound.Errorf("the guest has no folder %q", cwd)
	}
	env := environment(request, user)
	argv := commandLine(request, user)
	program, err := findProgram(argv[0], cwd, env["PATH"])
	if err != nil {
		return err
	}

	group := cgroupOf(request.Key)
	if err := os.MkdirAll(string(group), 0o755); err != nil {
		return protocol.ErrStartFailed.Errorf("cannot start %q: %v", argv[0], err)
	}
	groupDir, err := os.Open(string(group))
	if err != nil {
		return err
	}
	defer groupDir.Close()
	stdio, err := openStdio(request, user)
	if err != nil {
		return protocol.ErrStartFailed.Errorf("cannot start %q: %v", argv[0], err)
	}
	defer closeAll(stdio.child[:]...)

	pid, exited, err := a.children.spawn(program, argv, &syscall.ProcAttr{
		Dir:   cwd,
		Env:   flatten(env),
		Files: []uintptr{stdio.child[0].Fd(), stdio.child[1].Fd(), stdio.child[2].Fd()},
		Sys: &syscall.SysProcAttr{
			Credential:  &user.credential,
			Setsid:      true,
			Setctty:     request.PTY != nil,
			UseCgroupFD: true,
			CgroupFD:    int(groupDir.Fd()),
		},
	})
	if err != nil {
		closeAll(stdio.input, stdio.outputs[0], stdio.outputs[1])
		if errors.Is(err, syscall.EAGAIN) {
			return protocol.ErrLimitExceeded.Errorf("cannot start %q: the session has as many processes as limits.processes allows", argv[0])
		}
		return protocol.ErrStartFailed.Errorf("cannot start %q in %q as %s: %v", argv[0], cwd, user.name, err)
	}
	a.processes[request.Key] = runProcess(request, pid, exited, stdio)
	return nil
}

// inWorkspace resolves a relative path against the workspace.
func inWorkspace(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(workspace, path)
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

func environment(request guest.Start, user account) map[string]string {
	env := map[string]string{
		"PATH":    filepath.Join(user.home, ".local/bin") + ":" + defaultPath,
		"HOME":    user.home,
		"USER":    user.name,
		"LOGNAME": user.name,
		"SHELL":   user.shell,
		"LANG":    "C.UTF-8",
	}
	if request.PTY != nil {
		env["TERM"], env["COLORTERM"] = "xterm-256color", "truecolor"
	}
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
