package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

var bothStreams = []protocol.Stream{protocol.Stdout, protocol.Stderr}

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
	follow := cmd.Flags().BoolP("follow", "f", false, "keep printing until the process ends")
	only := cmd.Flags().String("stream", "", "print only this `STREAM`: stdout or stderr")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *only = TrimPasted(*only); *only != "" && !slices.Contains(bothStreams, protocol.Stream(*only)) {
			return usageErrorf("--stream takes stdout or stderr, not %.40q", *only)
		}
		return nil
	}
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, args []string) error {
		ctx, session, id := cmd.Context(), args[0], args[1]
		p := outputPrinter{stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr(), only: protocol.Stream(*only), json: r.json}
		process, err := r.Process(ctx, session, id)
		if err != nil {
			return err
		}
		if *follow && process.Status == protocol.StatusRunning {
			return followOutput(ctx, r, session, id, p)
		}
		for _, stream := range bothStreams {
			if !p.wants(stream) || stream == protocol.Stderr && process.PTY != nil {
				continue
			}
			if err := printRetained(ctx, r, session, id, stream, p); err != nil {
				return err
			}
		}
		return nil
	})
}

func followOutput(ctx context.Context, r *remote, session, id string, p outputPrinter) error {
	socket, err := r.Connect(ctx, session)
	if err != nil {
		return err
	}
	defer socket.Close()
	attachment, err := socket.Attach(ctx, id, client.AttachOptions{Window: commandWindow})
	if err != nil {
		return err
	}
	for {
		event, err := attachment.Next(ctx)
		if err != nil || event.Kind == client.EventExit {
			return err
		}
		if err := p.print(event); err != nil {
			return err
		}
	}
}

func printRetained(ctx context.Context, r *remote, session, id string, stream protocol.Stream, p outputPrinter) error {
	output, err := r.Output(ctx, session, id, client.OutputOptions{Stream: stream, Oldest: true})
	if err != nil {
		return err
	}
	defer output.Close()
	offset := output.Offset
	if offset > 0 {
		if err := p.print(client.Event{Kind: client.EventGap, Stream: stream, Offset: offset, Missed: offset}); err != nil {
			return err
		}
	}
	for buffer := make([]byte, protocol.MaxDataBytes); ; {
		n, err := output.Read(buffer)
		if n > 0 {
			if err := p.print(client.Event{Kind: client.EventOutput, Stream: stream, Offset: offset, Data: buffer[:n]}); err != nil {
				return err
			}
			offset += int64(n)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s was cut short at byte %d: %w", stream, offset, err)
		}
	}
}

// outputPrinter passes on a process's output exactly, and reports its gaps.
type outputPrinter struct {
	stdout, stderr io.Writer
	only           protocol.Stream // if set, the one stream to print, on stdout
	json           bool
}

func (p outputPrinter) wants(stream protocol.Stream) bool { return p.only == "" || p.only == stream }

func (p outputPrinter) print(e client.Event) (err error) {
	switch {
	case e.Kind != client.EventOutput && e.Kind != client.EventGap, !p.wants(e.Stream):
	case p.json:
		piece := protocol.OutputEvent{Stream: e.Stream, Offset: e.Offset, Missed: e.Missed, Text: string(e.Data)}
		if !utf8.Valid(e.Data) {
			piece.Base64 = e.Data
		}
		err = PrintJSON(p.stdout, piece)
	case e.Kind == client.EventGap:
		notef(p.stderr, "%d bytes of %s are no longer retained", e.Missed, e.Stream)
	case e.Stream == protocol.Stderr && p.only == "":
		_, err = p.stderr.Write(e.Data)
	default:
		_, err = p.stdout.Write(e.Data)
	}
	return err
}
