package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func execCommand() *cobra.Command {
	cmd := NewCommand("exec ID [flags] -- PROGRAM [ARG...]", nil, "Run a command in a session")
	cmd.Long = `Run a command in a session, and pass on its output exactly, as it comes.

What follows -- is the program and its arguments; with -c or --shell it is one string
for the shell. Standard input is passed on if it is a pipe or a file, or with -i; with
-d, only with -i. Ctrl-C sends INT, and a second one kills. A lost connection mends itself.

The exit code is the command's, 128 plus the signal that ended it, 124 if it timed out,
126 if it could not start and 127 if there is no such program. With --json, the result
is printed in place of the output, with long output cut to its head and tail.`
	cmd.Example = `  berth exec ID -- python3 -V
  berth exec ID -c -- 'make 2>&1 | tail'
  berth exec ID --shell work -- 'cd src && . venv/bin/activate'
  berth exec ID -- sort < names.txt
  berth logs ID -f $(berth exec ID -d -- npm start)
  berth exec ID --id web --restart always -- npm start`
	var request protocol.ProcessRequest
	flags := cmd.Flags()
	script := flags.BoolP("command", "c", false, "run one string in a shell")
	flags.Var(trimmedFlag(&request.Shell), "shell",
		"keep the folder and variables in the shell of this `NAME`; implies -c")
	flags.StringVar(&request.Cwd, "cwd", "", "the `FOLDER` to run in")
	flags.Var(pairsFlag(&request.Env), "env", "`KEY=VALUE` for this command; may be repeated")
	secrets := addSecretFlag(flags)
	flags.Var(trimmedFlag(&request.User), "user", "the user to run as")
	flags.Var(optionalDurationFlag(&request.Timeout), "timeout", "kill it after this long; 0 is never")
	flags.IntVar(&request.CPUSeconds, "cpu-seconds", 0, "kill it once it has used this much CPU")
	flags.Var(trimmedFlag(&request.ID), "id",
		"a `NAME` for the process; if it exists, return that run and start nothing")
	flags.BoolVarP(&request.Stdin, "stdin", "i", false, "pass on standard input; --stdin=false never does")
	flags.BoolVarP(&request.Background, "background", "d", false, "print the process's id and leave it running")
	flags.Var(trimmedFlag(&request.Restart), "restart",
		"`always` or on_failure: start it again when it ends, and after a restart or a crash; implies -d")

	cmd.PreRunE = func(cmd *cobra.Command, args []string) (err error) {
		request.Background = request.Background || request.Restart != ""
		if !flags.Changed("stdin") {
			// A script's idle pipe must not hold up a command that was told not to wait.
			request.Stdin = !request.Background && isRedirected(cmd.InOrStdin())
		}
		request.Secrets, err = parseSecrets(*secrets)
		if err != nil {
			return err
		}
		if dash := cmd.ArgsLenAtDash(); len(args) < 2 || dash != 1 && dash != -1 {
			return usageErrorf("give the session's id, then -- and the command")
		}
		words := args[1:]
		sentAsText := slices.Concat(words, sortedPairs(request.Env), []string{request.Cwd})
		switch {
		case !utf8.ValidString(strings.Join(sentAsText, " ")):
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
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		e := &execution{call: c, session: c.args[0], request: request, repeatable: request.ID != ""}
		e.request.ID = cmp.Or(request.ID, client.NewProcessID())
		run := e.foreground
		if request.Background {
			run = e.background
		}
		err := run(ctx)
		if code := startFailureCode(err); code != 0 {
			output.Notef(c.stderr, "%v", err)
			return ExitStatus(code)
		}
		return err
	})
}

// execution is one run of berth exec.
type execution struct {
	*call
	session    string
	request    protocol.ProcessRequest
	repeatable bool // the user chose the id, so an earlier run may have sent some of the input
}

// stdinWriter is the same for every run, so that a repeated one skips the input that the first delivered.
const stdinWriter = "exec"

func (e *execution) background(ctx context.Context) error {
	process, err := e.StartProcess(ctx, e.session, e.request)
	if err != nil {
		return err
	}
	if err := e.print(process, process.ID); err != nil || !e.request.Stdin {
		return err
	}
	// Nothing can interrupt a read of standard input, so this ends with the program.
	fed := make(chan error, 1)
	go func() { fed <- feed(e.Stdin(ctx, e.session, e.request.ID, stdinWriter), e.stdin) }()
	select {
	case err := <-fed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// commandInput is a command's stdin.
type commandInput interface {
	io.Writer
	CloseInput() error
}

// feed copies in and then closes the input. A command that takes no more is no
// error. If in fails, the input stays open: a part must not pass for the whole.
func feed(input commandInput, in io.Reader) error {
	// Hiding WriteTo keeps the pieces as large as the buffer.
	_, err := io.CopyBuffer(input, struct{ io.Reader }{in}, make([]byte, protocol.MaxBodyBytes))
	if err == nil {
		err = input.CloseInput()
	}
	if err == nil || errors.Is(err, protocol.ErrInputClosed) || errors.Is(err, protocol.ErrProcessEnded) {
		return nil
	}
	return fmt.Errorf("pass on standard input: %w", err)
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
