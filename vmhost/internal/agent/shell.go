//go:build linux

package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// A named shell is not a process. Each command gets a new bash, which reads the
// state that the last one wrote as it ended. So whatever a command does to its
// shell (exit, exec, set -e, an open quote, a loop) the next one starts cleanly.
const (
	maxShells     = 32
	maxShellState = 1 << 20
	// The descriptors of the old state and the new, out of the way of scripts.
	oldStateFD, newStateFD = 252, 253
	stateEnd               = "# end of state\n"
)

type shellName struct{ user, name string }

type namedShell struct {
	mu    sync.Mutex
	state []byte // a script
}

// namedShell finds or makes a shell. The agent's lock is held.
func (a *Agent) namedShell(name shellName) (*namedShell, error) {
	if a.shells[name] == nil {
		if len(a.shells) >= maxShells {
			return nil, protocol.ErrLimitExceeded.Errorf("the session already has %d named shells", maxShells)
		}
		a.shells[name] = &namedShell{}
	}
	return a.shells[name], nil
}

// everyVariable expands to the names of all variables without the fork that compgen would need.
var everyVariable = func() string {
	var words []string
	for _, first := range "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_" {
		words = append(words, `"${!`+string(first)+`@}"`)
	}
	return strings.Join(words, " ")
}()

// shellPrologue is one line, so that errors in the command have the line numbers that its author expects.
var shellPrologue = strings.Join(strings.Fields(fmt.Sprintf(`
	__berth_each() {
		for __berth_name in %[1]s; do
			case $__berth_name in
			BASH|BASHOPTS|BASHPID|BASH_[!E]*|BASH_EXECUTION_STRING|COMP_WORDBREAKS|DIRSTACK|EPOCH*|EUID|FUNCNAME) ;;
			GROUPS|HISTCMD|LINENO|PIPESTATUS|PPID|PWD|RANDOM|SECONDS|SHELLOPTS|SHLVL|SRANDOM|UID|_|__berth_*) ;;
			*) [[ $__berth_secrets == *" $__berth_name "* ]] || builtin "$@" "$__berth_name" ;;
			esac;
		done;
	};
	__berth_save() {
		set +euvx; unset -f builtin; builtin trap - ERR DEBUG RETURN;
		[[ $BASHPID != "$$" || $__berth_saved ]] || {
			__berth_saved=1;
			builtin printf '__berth_each unset -v\nbuiltin cd -- %%q || __berth_gone=%%q\n' "$PWD" "$PWD";
			__berth_each declare -p; builtin printf '%%s\n' "$__berth_covered"; builtin umask -p; builtin alias -p;
			builtin unset -f __berth_each __berth_save;
			builtin declare -f; builtin printf %%s '%[4]s'$'\n';
		} >&%[3]d;
	};
	shopt -s extglob; source /dev/fd/%[2]d 2>/dev/null;
	builtin shopt -s expand_aliases;
	builtin trap '{ __berth_save; } 2>/dev/null' EXIT;
	builtin echo >&%[3]d;`,
	everyVariable, oldStateFD, newStateFD, strings.TrimSpace(stateEnd))), " ")

func shellCommandLine(request guest.Start, cwd string) []string {
	before, after := coverWithSecrets(request.SecretEnv)
	script := before + shellPrologue + after
	if request.Cwd != "" {
		script += " builtin cd -- " + quote(cwd) + " || builtin exit;"
	} else {
		// Running somewhere else than the caller believes could destroy files.
		script += ` [[ ! $__berth_gone ]] || { builtin echo "berth: the shell's folder $__berth_gone is gone,` +
			` so the command was not run; the shell is now in $PWD" >&2; builtin exit 1; };`
	}
	for _, name := range request.OwnEnv {
		if !slices.Contains(request.SecretEnv, name) {
			script += " builtin export " + quote(name+"="+request.Env[name]) + ";"
		}
	}
	// Saving here as well covers a command that sets an exit trap of its own.
	script += ` __berth_command=$1; builtin shift; builtin eval -- "$__berth_command";` +
		` { __berth_status=$?; __berth_save; builtin exit $__berth_status; } 2>/dev/null`
	return []string{"/bin/bash", "-c", script, "bash", request.Command}
}

// coverWithSecrets returns what to run before and after the state is read, so that secrets last for one command.
// What the shell had under their names is saved again in their place. No value appears on the command line.
func coverWithSecrets(names []string) (before, after string) {
	for _, name := range names {
		// Bash passes other names on untouched.
		if identifier.MatchString(name) {
			before += fmt.Sprintf(`__berth_secrets+=' %[1]s '; __berth_secret_%[1]s=$%[1]s; unset -v %[1]s; `, name)
			after += fmt.Sprintf(` __berth_covered+=${%[1]s[*]@A}$'\n'; builtin unset -v %[1]s;`, name)
			after += fmt.Sprintf(` builtin export %[1]s="$__berth_secret_%[1]s";`, name)
		}
	}
	return before, after
}

var identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// attach gives a command the shell's state. Once it has ended, keep takes the
// state that it wrote, if that is whole and no signal ended it. A bash that
// exited before it had even read the state would do so every time, so the state is dropped.
func (s *namedShell) attach(to *syscall.ProcAttr) (keep func(exited bool), err error) {
	before, beforeErr := memoryFile()
	after, afterErr := memoryFile()
	keep = func(exited bool) {
		defer closeAll(before, after)
		state, _ := io.ReadAll(io.NewSectionReader(after, 0, maxShellState))
		if exited && (len(state) == 0 || bytes.HasSuffix(state, []byte(stateEnd))) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.state = state
		}
	}
	s.mu.Lock()
	_, err = before.Write(s.state)
	s.mu.Unlock()
	const closed = ^uintptr(0)
	to.Files = append(to.Files, slices.Repeat([]uintptr{closed}, oldStateFD-len(to.Files))...)
	to.Files = append(to.Files, before.Fd(), after.Fd())
	return keep, errors.Join(beforeErr, afterErr, err)
}

func memoryFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("shell", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "shell state"), nil
}
