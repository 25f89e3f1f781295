package cli

import (
	"context"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
)

// call is one run of a client verb.
type call struct {
	connection
	name           string   // of the verb, for messages
	args           []string // trimmed
	json           bool
	stdin          io.Reader
	stdout, stderr io.Writer
}

// clientVerb gives cmd the flags that every client verb has, and has it call run. Mistakes in
// the command line belong in cmd.PreRunE, which reports them even when no gateway can be found.
func clientVerb(cmd *cobra.Command, run func(context.Context, *call) error) *cobra.Command {
	cmd.Flags().String("url", "", `the gateway's address (default $BERTH_URL, else the local "berth up")`)
	cmd.Flags().String("data", "", dataFlagUsage)
	asJSON := cmd.Flags().Bool("json", false, jsonFlagUsage)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		gateway, err := connect(cmd.Flags())
		if err != nil {
			return err
		}
		c := &call{
			connection: gateway, name: cmd.Name(), json: *asJSON,
			stdin: cmd.InOrStdin(), stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr(),
		}
		for _, arg := range args {
			c.args = append(c.args, Trim(arg))
		}
		return c.advise(run(cmd.Context(), c))
	}
	return cmd
}

// arg returns an argument, or "" for one that was left out.
func (c *call) arg(i int) string {
	if i >= len(c.args) {
		return ""
	}
	return c.args[i]
}

// print shows value with --json, and otherwise the lines.
func (c *call) print(value any, lines ...string) error {
	return output.Result(c.stdout, c.json, value, lines...)
}

// printList shows items with --json, and otherwise a table. Commas separate the heading's cells.
func printList[T any](c *call, items []T, heading string, row func(T) []string) error {
	if c.json {
		return output.JSON(c.stdout, items)
	}
	rows := [][]string{strings.Split(heading, ",")}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return output.Table(c.stdout, rows)
}

// showWait tells a person that work goes on, until stop is called.
func (c *call) showWait(what string) (stop func()) {
	return output.Progress(c.stderr, func(elapsed time.Duration) string {
		return fmt.Sprintf("%s... %s", what, elapsed.Round(time.Second))
	})
}

// each acts on each name in turn. act returns a result for the list that --json prints, and a word
// for a person. One failure does not stop the rest; it is printed, and makes the exit code 1.
func (c *call) each(ctx context.Context, names []string, act func(name string) (any, string, error)) error {
	var failed error
	results := []any{}
	for _, name := range names {
		stop := c.showWait(c.name + " " + name)
		result, outcome, err := act(name)
		stop()
		if err != nil && (ctx.Err() != nil || unreachable(err)) {
			failed = err
			break
		}
		if err != nil {
			output.Notef(c.stderr, "%s %s: %v", c.name, name, c.advise(err))
			failed = ExitStatus(ExitFailure)
			continue
		}
		results = append(results, result)
		if !c.json {
			fmt.Fprintln(c.stdout, output.Printable(name+" "+outcome))
		}
	}
	if err := c.print(results); err != nil {
		return err
	}
	return failed
}

// changeEach is [call.each] for sessions, whose word is their new state.
func (c *call) changeEach(
	ctx context.Context, ids []string, change func(context.Context, string) (*protocol.Session, error),
) error {
	return c.each(ctx, ids, func(id string) (any, string, error) {
		session, err := change(ctx, id)
		if err != nil {
			return nil, "", err
		}
		return session, string(session.State), nil
	})
}

// printAll stops at the first error, whether in items or from show.
func printAll[T any](items iter.Seq2[T, error], show func(T) error) error {
	for item, err := range items {
		if err != nil {
			return err
		}
		if err := show(item); err != nil {
			return err
		}
	}
	return nil
}
