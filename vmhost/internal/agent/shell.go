//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// A named shell is not a process. Each command gets a new bash, which reads the
// shell's state, and writes its own as it ends. So whatever a command does to its
// shell (exit, exec, set -e, an open quote, a loop) the next one starts cleanly.

// The descriptors of the old state and the new, out of the way of scripts. Once read, the old is scratch space.
const oldStateFD, newStateFD = 252, 253

// everyVariable expands to the names of all variables without the fork that compgen would need.
var everyVariable = func() string {
	var words []string
	for _, first := range "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_" {
		words = append(words, `"${!`+string(first)+`@}"`)
	}
	return strings.Join(words, " ")
}()

// shellPrologue is one line, so that errors in the command have the line numbers that its author expects.
// Its dump is what [parseDumps] reads.
var shellPrologue = strings.Join(strings.Fields(fmt.Sprintf(`
	__berth_each() {
		for __berth_name in %[1]s; do
			case $__berth_name in
			BASH|BASHOPTS|BASHPID|BASH_[!E]*|BASH_EXECUTION_STRING|COMP_WORDBREAKS|DIRSTACK|EPOCH*|EUID|FUNCNAME) ;;
			GROUPS|HISTCMD|LINENO|PIPESTATUS|PPID|PWD|RANDOM|SECONDS|SHELLOPTS|SHLVL|SRANDOM|UID|_|__berth_*) ;;
			*) [[ $__berth_secrets == *" $__berth_name "* ]] || "$@" "$__berth_name" ;;
			esac;
		done;
	};
	__berth_variable() { builtin printf '\x00%[5]s%%s\n' "$1"; builtin declare -p "$1"; };
	__berth_dump() {
		builtin printf '\x00%[4]s\nbuiltin cd -- %%q || __berth_gone=%%q\n' "$PWD" "$PWD";
		__berth_each __berth_variable;
		builtin printf '\x00%[6]s\n'; builtin umask -p;
		for __berth_name in "${!BASH_ALIASES[@]}"; do
			builtin printf '\x00%[7]s%%s\nbuiltin alias -- %%q\n'
				"$__berth_name" "$__berth_name=${BASH_ALIASES[$__berth_name]}";
		done;
		builtin declare -F >|/dev/fd/%[2]d && builtin mapfile -t __berth_lines </dev/fd/%[2]d || builtin return;
		for __berth_line in "${__berth_lines[@]}"; do
			__berth_name=${__berth_line##* };
			[[ $__berth_name == __berth_* ]] && builtin continue;
			builtin printf '\x00%[8]s%%s\n' "$__berth_name"; builtin declare -f -- "$__berth_name";
			[[ $__berth_line == 'declare -f '* ]] || builtin printf 'builtin %%s\n' "$__berth_line";
		done;
		builtin printf '\x00%[9]s\n';
	} >&%[3]d;
	__berth_save() {
		set +euvx; unset -f builtin; builtin trap - ERR DEBUG RETURN;
		[[ $BASHPID != "$$" || $__berth_saved ]] || { __berth_saved=1; __berth_dump; };
	};
	shopt -s extglob; source /dev/fd/%[2]d 2>/dev/null;
	builtin shopt -s expand_aliases;
	builtin trap '{ __berth_save; } 2>/dev/null' EXIT;
	builtin echo >&%[3]d;`,
	everyVariable, oldStateFD, newStateFD, folderKey, variableKey, umaskKey, aliasKey, functionKey, endKey)), " ")

// commandLine returns what runs the request in the shell.
func (c *shellCommand) commandLine(request guest.Start, cwd string) []string {
	before, after := coverWithSecrets(request.SecretEnv)
	script := before + shellPrologue + after
	if c.from == nil {
		script += " __berth_dump;" // to tell what the command changes
	}
	if request.Cwd != "" {
		script += " builtin cd -- " + quote(cwd) + " || builtin exit;"
	} else {
		// Running somewhere else than the caller believes could destroy files.
		script += ` [[ ! $__berth_gone ]] || { builtin echo "berth: the shell's folder $__berth_gone is gone,` +
			` so the command was not run; the shell is now in $PWD" >&2; builtin exit 1; };`
	}
	if c.lost != "" {
		told := "berth: " + c.lost + ", so the command was not run; the shell starts afresh"
		script += " builtin echo " + quote(told) + " >&2; builtin exit 1;"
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
// No value appears on the command line.
func coverWithSecrets(names []string) (before, after string) {
	for _, name := range names {
		// Bash passes other names on untouched.
		if identifier.MatchString(name) {
			before += fmt.Sprintf(`__berth_secrets+=' %[1]s '; __berth_secret_%[1]s=$%[1]s; unset -v %[1]s; `, name)
			after += fmt.Sprintf(` builtin unset -v %[1]s; builtin export %[1]s="$__berth_secret_%[1]s";`, name)
		}
	}
	return before, after
}

var identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// attach gives the command the shell's state. Once it has ended, keep takes what it changed, unless a signal
// ended it, which its status shows. Otherwise keep returns a line that says what was not kept, if anything.
func (c *shellCommand) attach(to *syscall.ProcAttr) (keep func(exited bool) (notice string), err error) {
	before, beforeErr := memoryFile()
	after, afterErr := memoryFile()
	keep = func(exited bool) string {
		defer closeAll(before, after)
		if !exited {
			return ""
		}
		return c.keep(after)
	}
	_, err = before.WriteString(c.from.script())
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
