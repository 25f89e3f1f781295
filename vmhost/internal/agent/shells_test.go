//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// testShells runs commands in named shells, from a folder that holds another, b.
type testShells struct {
	shells
	t   *testing.T
	top string
}

func newTestShells(t *testing.T) *testShells {
	s := &testShells{t: t, top: t.TempDir()}
	succeed(t, os.Mkdir(s.top+"/b", 0o700))
	return s
}

// start runs a command. It counts as ended only at the call that returns what it printed and was told.
func (s *testShells) start(request guest.Start) (end func() string) {
	t := s.t
	command, err := s.begin("user", request)
	succeed(t, err)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	succeed(t, err)
	attributes := &syscall.ProcAttr{
		Dir: s.top, Env: []string{"PATH=" + os.Getenv("PATH")}, Files: []uintptr{output.Fd(), output.Fd(), output.Fd()},
	}
	keep, err := command.attach(attributes)
	succeed(t, err)
	argv := command.commandLine(request, "")
	pid, err := syscall.ForkExec(argv[0], argv, attributes)
	succeed(t, err)
	_, err = syscall.Wait4(pid, nil, 0, nil)
	succeed(t, errors.Join(err, output.Close()))
	return func() string {
		printed, err := os.ReadFile(output.Name())
		succeed(t, err)
		return strings.TrimSpace(strings.ReplaceAll(string(printed), s.top, ".") + keep(true))
	}
}

func (s *testShells) run(shell, command string) string {
	return s.start(guest.Start{Shell: shell, Command: command})()
}

func (s *testShells) want(shell, command, want string) {
	s.t.Helper()
	if got := s.run(shell, command); got != want {
		s.t.Errorf("%.80s: got %.300q, want %q", command, got, want)
	}
}

func (s *testShells) wantTold(shell, command, part string) {
	s.t.Helper()
	if got := s.run(shell, command); !strings.HasPrefix(got, "berth: ") || !strings.Contains(got, part) {
		s.t.Errorf("%.80s: got %.300q, want to be told %q", command, got, part)
	}
}

func TestNamedShellKeepsALargeVariableOrSaysSo(t *testing.T) {
	s := newTestShells(t)
	s.want("w", `cd b; printf -v big %1100000s`, "")
	s.want("w", `echo $PWD ${#big}`, "./b 1100000")
	s.wantTold("w", fmt.Sprintf(`cd ..; printf -v huge %%%ds`, maxShellState), "only the folder")
	s.want("w", `echo $PWD ${#big} ${#huge}`, ". 1100000 0")
	s.wantTold("new", fmt.Sprintf(`cd b; printf -v huge %%%ds`, 2*maxShellState), "only the folder")
	s.want("new", `echo $PWD ${#huge} ${PATH:+path}`, "./b 0 path")
}

func TestNamedShellSaysWhenItCannotKeepChanges(t *testing.T) {
	s := newTestShells(t)
	for _, command := range []string{"cd b; exec true", "trap : EXIT; cd b; exit", "cd b; exec 252>&-"} {
		s.wantTold("w", command, "keeps nothing")
		s.want("w", "echo $PWD", ".")
	}
}

func TestCommandThatEndsLateUndoesNothing(t *testing.T) {
	s := newTestShells(t)
	for _, shell := range []string{"used", "new"} {
		s.want("used", "true", "")
		server := s.start(guest.Start{Shell: shell, Command: `late=1; g() { echo g; }; alias y='echo "it'\''s y"'`})
		s.want(shell, `cd b; early=1; unset PATH; f() { echo f; }; export -f f; alias x='echo x'; umask 027`, "")
		server()
		s.want(shell, `echo $PWD $early $late ${PATH-none} $(f) $(g) $(umask); x; y; /bin/bash -c f`,
			"./b 1 1 none f g 0027\nx\nit's y\nf")
		s.want(shell, `unset -f f; unalias x`, "")
		s.want(shell, `type -t f x g y`, "function\nalias")
	}
}

func TestShellsMakeRoomAndTellTheNextCommand(t *testing.T) {
	s := newTestShells(t)
	s.want("oldest", "cd b", "")
	for i := range 1000 {
		command, err := s.begin("user", guest.Start{Shell: fmt.Sprint("filler", i)})
		succeed(t, err)
		s.set(command.shell, shellState{folderKey: strings.Repeat("#", maxShellStates/999)}, "")
	}
	s.want("newest", "cd b", "")
	s.wantTold("oldest", "echo ran", "make room")
	s.want("oldest", "echo $PWD", ".")
	s.want("newest", "echo $PWD", "./b")
	if s.bytes > maxShellStates {
		t.Errorf("the shells hold %d bytes", s.bytes)
	}
}
