package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func logsCommand() *cobra.Command {
	cmd := NewCommand("logs ID PROCESS", cobra.ExactArgs(2), "Print the output of a process")
	cmd.Long = `Print the retained output of a process, exactly. This wakes nothing, and works for a
while after the session is deleted.

Its stdout goes to standard output and its stderr to standard error. A stream chosen
with --stream goes to standard output. Bytes that are no longer retained are counted on
standard error. With --json, each piece of output and each gap is one object.`
	cmd.Example = `  berth logs ID build -f
  berth logs ID build --stream stderr | grep warning`
	var o client.LogOptions
	cmd.Flags().BoolVarP(&o.Follow, "follow", "f", false, "keep printing until the process ends")
	cmd.Flags().Var(trimmedFlag(&o.Stream), "stream", "print only this `STREAM`: stdout or stderr")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.Stream != "" && o.Stream != protocol.Stdout && o.Stream != protocol.Stderr {
			return usageErrorf("--stream takes stdout or stderr, not %.40q", o.Stream)
		}
		return nil
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		stderr := c.stderr
		if o.Stream != "" {
			stderr = c.stdout
		}
		show := func(e client.Event) error { return c.printOutput(e, stderr) }
		return printAll(c.Logs(ctx, c.args[0], c.args[1], o), show)
	})
}

// printOutput passes on a process's output exactly, that of its stderr to stderr, and reports its gaps.
func (c *call) printOutput(e client.Event, stderr io.Writer) (err error) {
	switch {
	case c.json:
		piece := protocol.OutputEvent{Stream: e.Stream, Offset: e.Offset, Missed: e.Missed, Text: string(e.Data)}
		if !utf8.Valid(e.Data) {
			piece.Base64 = e.Data
		}
		err = c.print(piece)
	case e.Kind == client.EventGap:
		output.Notef(c.stderr, "%d bytes of %s are no longer retained", e.Missed, e.Stream)
	case e.Kind != client.EventOutput:
	case e.Stream == protocol.Stderr:
		_, err = stderr.Write(e.Data)
	default:
		_, err = c.stdout.Write(e.Data)
	}
	return err
}

func killCommand() *cobra.Command {
	cmd := NewCommand("kill ID PROCESS", cobra.ExactArgs(2), "End a process and all its children, or send it a signal")
	cmd.Long = `End a process and all its children, and print how it ended. One that has already
ended is no error. With --signal, send only that signal and do not wait.`
	cmd.Example = `  berth kill ID build
  berth kill ID server --signal HUP`
	var signal string
	cmd.Flags().VarP(parsedFlag{"string", func(name string) (err error) {
		signal, err = protocol.ParseSignal(Trim(name))
		return err
	}}, "signal", "s", "the `NAME` of a signal, such as INT or TERM")
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		describe := c.KillProcess
		if signal != "" {
			if err := c.SignalProcess(ctx, c.args[0], c.args[1], signal); err != nil || !c.json {
				return err
			}
			describe = c.Process
		}
		process, err := describe(ctx, c.args[0], c.args[1])
		if err != nil {
			return err
		}
		return c.print(process, process.ID+" "+describeStatus(*process))
	})
}

// The exit codes that timeout(1) and shells use.
const (
	exitTimedOut    = 124
	exitCannotStart = 126
	exitNoProgram   = 127
	exitKilled      = 128 + 9
	exitBrokenPipe  = 128 + 13
)

// linuxSignals holds the guest's numbers, which need not be this computer's.
var linuxSignals = map[string]int{
	"HUP": 1, "INT": 2, "QUIT": 3, "ILL": 4, "TRAP": 5, "ABRT": 6, "BUS": 7, "FPE": 8, "KILL": 9, "USR1": 10,
	"SEGV": 11, "USR2": 12, "PIPE": 13, "ALRM": 14, "TERM": 15, "XCPU": 24, "XFSZ": 25, "SYS": 31,
}

// exitWith is no error for the code 0.
func exitWith(code int) error {
	if code == 0 {
		return nil
	}
	return ExitStatus(code)
}

// shellExitCode reports an ended process as a shell would.
func shellExitCode(p protocol.Process) int {
	if p.ExitCode != nil {
		return *p.ExitCode
	}
	if number, known := linuxSignals[p.Signal]; known {
		return 128 + number
	}
	return ExitFailure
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
	case errors.Is(err, protocol.ErrStartFailed), errors.Is(err, protocol.ErrCwdNotFound),
		errors.Is(err, protocol.ErrUserNotFound):
		return exitCannotStart
	}
	return 0
}

func recordingCommand() *cobra.Command {
	cmd := NewCommand("recording ID [TERMINAL]", cobra.RangeArgs(1, 2), "Download a terminal as an asciicast")
	cmd.Long = `Download a terminal as an asciicast (version 2), as far back as its log is retained.

The default is the terminal that "berth shell" would return to, else the newest.
A recording is JSON already; with -o, --json describes the file that was written.`
	cmd.Example = `  berth recording ID -o demo.cast
  berth recording ID build | asciinema play -`
	path := cmd.Flags().StringP("output", "o", "", "write to `FILE` instead of standard output")
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		id, name := c.args[0], c.arg(1)
		if len(c.args) == 1 {
			processes, err := c.Processes(ctx, id)
			if err != nil {
				return err
			}
			name = terminalToView(processes)
			if name == "" {
				return fmt.Errorf("session %s has had no terminal", id)
			}
		}
		cast, err := c.Recording(ctx, id, name)
		if err != nil {
			return err
		}
		defer cast.Close()
		if *path == "" || *path == "-" {
			_, err = io.Copy(c.stdout, cast)
			return err
		}
		if err := saveWhole(*path, cast); err != nil {
			return fmt.Errorf("save %s: %w", *path, err)
		}
		return c.print(map[string]string{"session": id, "terminal": name, "path": *path})
	})
}

// saveWhole replaces a regular file only once all of content has come. Anything
// else at path, such as a pipe or a link, is written through.
func saveWhole(path string, content io.Reader) error {
	fill := func(f *os.File) error {
		defer f.Close()
		if _, err := io.Copy(f, content); err != nil {
			return err
		}
		return f.Close()
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		return fill(f)
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".berth-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := fill(f); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
