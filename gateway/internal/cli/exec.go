package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// The exit codes that timeout(1) and shells use.
const (
	exitTimedOut    = 124
	exitCannotStart = 126
	exitNoProgram   = 127
	exitKilled      = 128 + 9
	exitBrokenPipe  = 128 + 13
)

func execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec ID [flags] -- PROGRAM [ARG...]",
		Short: "Run a command in a session",
		Long: `Run a command in a session, and pass on its output exactly, as it comes.

What follows -- is the program and its arguments; with -c or --shell it is one string
for the shell. Standard input is passed on if it is a pipe or a file, or with -i; with
-d, only with -i. Ctrl-C sends INT, and a second one kills. A lost connection mends itself.

The exit code is the command's, 128 plus the signal that ended it, 124 if it timed out,
126 if it could not start and 127 if there is no such program. With --json, the result
is printed in place of the output, with long output cut to its head and tail.`,
		Example: `  berth exec ID -- python3 -V
  berth exec ID -c -- 'make 2>&1 | tail'
  berth exec ID --shell work -- 'cd src && . venv/bin/activate'
  berth exec ID -- sort < names.txt
  berth logs ID -f $(berth exec ID -d -- npm start)`,
	}
	var request protocol.ProcessRequest
	var timeout durationFlag
	flags := cmd.Flags()
	script := flags.BoolP("command", "c", false, "run one string in a shell")
	flags.StringVar(&request.Shell, "shell", "", "keep the folder and variables in the shell of this `NAME`; implies -c")
	flags.StringVar(&request.Cwd, "cwd", "", "the `FOLDER` to run in")
	env := flags.StringArray("env", nil, "`KEY=VALUE` for this command; may be repeated")
	secrets := addSecretFlag(flags)
	flags.StringVar(&request.User, "user", "", "the user to run as")
	flags.Var(&timeout, "timeout", "kill it after this long; 0 is never")
	flags.IntVar(&request.CPUSeconds, "cpu-seconds", 0, "kill it once it has used this much CPU")
	flags.StringVar(&request.ID, "id", "", "a `NAME` for the process; if it exists, return that run and start nothing")
	flags.BoolVarP(&request.Stdin, "stdin", "i", false, "pass on standard input; --stdin=false never does")
	flags.BoolVarP(&request.Background, "background", "d", false, "print the process's id and leave it running")

	cmd.PreRunE = func(cmd *cobra.Command, args []string) (err error) {
		request.ID, request.Shell, request.User = TrimPasted(request.ID), TrimPasted(request.Shell), TrimPasted(request.User)
		request.Timeout = timeout.value
		if !flags.Changed("stdin") {
			// A script's idle pipe must not hold up a command that was told not to wait.
			request.Stdin = !request.Background && isRedirected(cmd.InOrStdin())
		}
		if request.Secrets, err = parseSecrets(*secrets); err != nil {
			return err
		}
		if request.Env, err = parsePairs("env", *env); err != nil {
			return err
		}
		if dash := cmd.ArgsLenAtDash(); len(args) < 2 || dash != 1 && dash != -1 {
			return usageErrorf("give the session's id, then -- and the command")
		}
		words := slices.Clone(args[1:]) // clientVerb trims args
		switch {
		case !utf8.ValidString(strings.Join(slices.Concat(words, *env, []string{request.Cwd}), " ")):
			return usageErrorf("the command, --env and --cwd must be UTF-8; send other bytes on standard input")
		case !*script && request.Shell == "":
			request.Argv = words
		case len(words) > 1:
			return usageErrorf("-c and --shell take the command as one quoted string, not %d words", len(words))
		default:
			request.Command = words[0]
		}
		return request.Validate()
	}
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, args []string) error {
		e := &execution{remote: r, session: args[0], request: request, repeatable: request.ID != "", stderr: cmd.ErrOrStderr()}
		e.request.ID = cmp.Or(request.ID, freshProcessID())
		run := e.foreground
		if request.Background {
			run = e.background
		}
		err := run(cmd)
		if code := startFailureCode(err); code != 0 {
			notef(e.stderr, "%v", err)
			return ExitStatus(code)
		}
		return err
	})
}

// execution is one run of berth exec.
type execution struct {
	*remote
	session    string
	request    protocol.ProcessRequest
	repeatable bool // the user chose the id, so an earlier run may have sent some of the input
	stderr     io.Writer
}

func (e *execution) background(cmd *cobra.Command) error {
	process, err := e.StartProcess(cmd.Context(), e.session, e.request)
	if err != nil {
		return err
	}
	if e.json {
		err = PrintJSON(cmd.OutOrStdout(), process)
	} else {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), Printable(process.ID))
	}
	if err != nil || !e.request.Stdin {
		return err
	}
	// Nothing can interrupt a read of standard input, so this ends with the program.
	fed := make(chan error, 1)
	go func() { fed <- feed(e.postedInput(cmd.Context()), cmd.InOrStdin()) }()
	select {
	case err := <-fed:
		return err
	case <-cmd.Context().Done():
		return cmd.Context().Err()
	}
}

// report says how the process ended, and returns that as the program's exit.
func (e *execution) report(cmd *cobra.Command, process protocol.Process) error {
	if e.json {
		ctx, cancel := lastWords(cmd.Context())
		defer cancel()
		result, err := e.Wait(ctx, e.session, process.ID, client.WaitOptions{})
		if err != nil {
			return err
		}
		if err := PrintJSON(cmd.OutOrStdout(), result); err != nil {
			return err
		}
	}
	code, words := ending(process)
	if words != "" && !e.json {
		notef(e.stderr, "command %s %s", process.ID, words)
	}
	if code != 0 {
		return ExitStatus(code)
	}
	return nil
}

// ending returns the exit code for an ended process, and words for all but a plain exit.
func ending(p protocol.Process) (code int, words string) {
	switch p.Status {
	case protocol.StatusExited:
		return shellExitCode(p), ""
	case protocol.StatusSignaled:
		return shellExitCode(p), "was ended by signal " + p.Signal
	case protocol.StatusTimedOut:
		return exitTimedOut, "timed out"
	case protocol.StatusOutOfMemory:
		return exitKilled, "ran out of memory"
	case protocol.StatusCPULimit:
		return exitKilled, "reached its CPU limit"
	case protocol.StatusKilled:
		return exitKilled, "was killed"
	case protocol.StatusLost:
		return ExitFailure, "was lost with its machine"
	}
	return ExitFailure, "ended: " + describeStatus(p)
}

// startFailureCode is zero unless err says that the guest could not start the command.
func startFailureCode(err error) int {
	switch {
	case errors.Is(err, protocol.ErrProgramNotFound):
		return exitNoProgram
	case errors.Is(err, protocol.ErrStartFailed), errors.Is(err, protocol.ErrCwdNotFound), errors.Is(err, protocol.ErrUserNotFound):
		return exitCannotStart
	}
	return 0
}

// isRedirected reports whether in is a pipe or a file, and so not a terminal or /dev/null.
func isRedirected(in io.Reader) bool {
	file, ok := in.(*os.File)
	if !ok {
		return true
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&fs.ModeCharDevice == 0
}
