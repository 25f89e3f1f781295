package cli

import (
	"context"
	"io"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs ID PROCESS",
		Short: "Print the output of a process",
		Long: `Print the retained output of a process, exactly. This wakes nothing, and works for a
while after the session is deleted.

Its stdout goes to standard output and its stderr to standard error. A stream chosen
with --stream goes to standard output. Bytes that are no longer retained are counted on
standard error. With --json, each piece of output and each gap is one object.`,
		Example: `  berth logs ID build -f
  berth logs ID build --stream stderr | grep warning`,
		Args: cobra.ExactArgs(2),
	}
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
	cmd := &cobra.Command{
		Use:   "kill ID PROCESS",
		Short: "End a process and all its children, or send it a signal",
		Long: `End a process and all its children, and print how it ended. One that has already
ended is no error. With --signal, send only that signal and do not wait.`,
		Example: `  berth kill ID build
  berth kill ID server --signal HUP`,
		Args: cobra.ExactArgs(2),
	}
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
