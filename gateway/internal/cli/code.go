package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
	"github.com/berth-sh/berth/protocol/text"
)

const exitInterrupted = 128 + 2

func codeCommand() *cobra.Command {
	cmd := NewCommand("code ID [CODE]", cobra.RangeArgs(1, 2), "Run a cell of code that keeps its variables")
	cmd.Long = `Run a cell of code in a session, in a context that keeps its variables for the next.

The code is the argument, or the text of --file, or else standard input. Output is passed on
as it comes. A result is printed as text, but a picture is saved to a new file, whose name is
printed. Ctrl-C interrupts the cell and keeps the variables. A lost connection mends itself.

The exit code is 1 if the cell failed, 124 if it timed out, 130 if it was interrupted and 137
if its kernel died or it reached its CPU limit. With --json, all that the cell reported is
printed at its end, and no file is saved.`
	cmd.Example = `  berth code ID 'x = 6 * 7'
  berth code ID 'x + 1'
  berth code ID --language javascript '[1, 2].map(n => 2 * n)'
  berth code ID --context report --images out -f plot.py`
	var request protocol.CodeRequest
	flags := cmd.Flags()
	file := flags.StringP("file", "f", "", "read the code from this local `FILE`; - is standard input")
	images := flags.String("images", ".", "the local `FOLDER` in which pictures are saved")
	flags.VarP(trimmedFlag(&request.Language), "language", "l",
		"`python`, javascript, typescript or bash (default the context's, else python)")
	flags.Var(trimmedFlag(&request.Context), "context",
		"the `NAME` of the context, which is made on first use (default the language's)")
	flags.Var(optionalDurationFlag(&request.Timeout), "timeout", "interrupt it after this long; 0 is never")
	flags.Var(pairsFlag(&request.Env), "env", "`KEY=VALUE` for this cell; may be repeated")
	flags.StringVar(&request.Cwd, "cwd", "", "the `FOLDER` in which a new context starts")
	flags.Var(trimmedFlag(&request.User), "user", "the user of a new context")

	cmd.PreRunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := request.Validate(); err != nil { // before standard input is waited for
			return err
		}
		switch {
		case len(args) == 2 && flags.Changed("file"):
			return usageErrorf("give the code or --file, not both")
		case len(args) == 2 && args[1] != "-":
			request.Code = args[1]
		case len(args) == 1 && !flags.Changed("file") && !isRedirected(cmd.InOrStdin()):
			return usageErrorf("give the code as an argument, with --file or on standard input")
		case flags.Changed("file") && *file != "-":
			request.Code, err = readCodeFile(*file)
		default:
			request.Code, err = readCode(cmd.Context(), cmd.InOrStdin())
		}
		if err != nil {
			return err
		}
		if !utf8.ValidString(request.Code + request.Cwd + strings.Join(sortedPairs(request.Env), " ")) {
			return usageErrorf("the code, --env and --cwd must be UTF-8")
		}
		return request.Validate()
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		request.ID = client.NewCellID()
		return runCell(ctx, c, request, *images)
	})
}

func readCodeFile(path string) (string, error) {
	code, err := text.ReadFile(path, protocol.MaxCommandBytes)
	return string(code), err
}

func readCode(ctx context.Context, in io.Reader) (string, error) {
	var code []byte
	read := make(chan error, 1)
	go func() { // nothing can interrupt a read of standard input, so this ends with the program
		var err error
		code, err = io.ReadAll(io.LimitReader(text.NewReader(in), protocol.MaxCommandBytes+1))
		read <- err
	}()
	select {
	case <-ctx.Done():
		return "", ExitStatus(exitInterrupted)
	case err := <-read:
		if len(code) > protocol.MaxCommandBytes {
			return "", fmt.Errorf("standard input is larger than %d KiB", protocol.MaxCommandBytes>>10)
		}
		return string(code), err
	}
}

// runCell follows a cell to its end even once interrupted has ended, to show where that stopped it.
func runCell(interrupted context.Context, c *call, request protocol.CodeRequest, images string) error {
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := context.WithCancel(context.WithoutCancel(interrupted))
	var interrupting sync.WaitGroup
	defer interrupting.Wait()
	defer stop()
	interrupting.Go(func() {
		select {
		case <-ctx.Done():
			return
		case <-interrupted.Done():
		}
		signal.Reset(os.Interrupt, syscall.SIGTERM) // a second one ends this program
		if c.InterruptCell(ctx, c.args[0], request.ID) != nil {
			stop() // it may not have arrived yet
		}
	})

	printer := &cellPrinter{out: c.stdout, folder: images, cell: request.ID}
	options := client.CodeOptions{Stdout: printer, Stderr: c.stderr, OnResult: printer.printResult}
	if c.json {
		options = client.CodeOptions{}
	}
	execution, err := c.RunCode(ctx, c.args[0], request, options)
	if errors.Is(err, syscall.EPIPE) {
		return ExitStatus(exitBrokenPipe)
	}
	if err != nil && ctx.Err() != nil {
		output.Notef(c.stderr, "interrupted: %v", err)
		return ExitStatus(exitInterrupted)
	}
	if err != nil {
		return err
	}
	if err := c.print(execution); err != nil {
		return err
	}
	if !c.json {
		explainCell(c.stderr, execution)
	}
	return cmp.Or(printer.unsaved, exitWith(cellExitCode(execution.Status)))
}

func cellExitCode(status protocol.CellStatus) int {
	switch status {
	case protocol.CellOK:
		return 0
	case protocol.CellTimedOut:
		return exitTimedOut
	case protocol.CellInterrupted:
		return exitInterrupted
	case protocol.CellCPULimit, protocol.CellKernelDied:
		return exitKilled
	}
	return ExitFailure
}
