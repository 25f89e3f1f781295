package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func contextCommand() *cobra.Command {
	cmd := NewCommand("context", cobra.NoArgs, "List, interrupt, restart and delete the contexts of code")
	cmd.Long = `A context keeps the variables of the cells that "berth code" runs in it, which makes it
on first use. Each language has one of its own name.`
	cmd.Example = `  berth context ls ID
  berth context restart ID python`
	cmd.RunE = showHelp
	ls := NewCommand("ls ID", cobra.ExactArgs(1), "List a session's contexts, without waking it")
	ls.Example = "  berth context ls ID"
	interrupt := NewCommand("interrupt ID NAME...", cobra.MinimumNArgs(2),
		"Stop the cells of contexts, and keep their variables")
	interrupt.Example = "  berth context interrupt ID python"
	restart := NewCommand("restart ID NAME...", cobra.MinimumNArgs(2), "Have contexts forget their variables")
	restart.Example = "  berth context restart ID python"
	rm := NewCommand("rm ID NAME...", cobra.MinimumNArgs(2), "Delete contexts, and end their kernels")
	rm.Example = "  berth context rm ID report"
	cmd.AddCommand(clientVerb(ls, listContexts), clientVerb(interrupt, interruptContexts),
		clientVerb(restart, restartContexts), clientVerb(rm, deleteContexts))
	return cmd
}

func listContexts(ctx context.Context, c *call) error {
	contexts, err := c.Contexts(ctx, c.args[0])
	if err != nil {
		return err
	}
	return printList(c, contexts, "NAME,LANGUAGE,STATE,FOLDER,USER,CREATED", func(x protocol.CodeContext) []string {
		state := "idle"
		if x.Busy {
			state = "busy"
		}
		return []string{x.Name, string(x.Language), state, x.Cwd, x.User, ago(x.CreatedAt)}
	})
}

func interruptContexts(ctx context.Context, c *call) error {
	c.name = "context interrupt"
	return c.each(ctx, c.args[1:], func(name string) (any, string, error) {
		return map[string]string{"name": name}, "interrupted", c.InterruptContext(ctx, c.args[0], name)
	})
}

func restartContexts(ctx context.Context, c *call) error {
	c.name = "context restart"
	return c.each(ctx, c.args[1:], func(name string) (any, string, error) {
		restarted, err := c.RestartContext(ctx, c.args[0], name)
		return restarted, "restarted", err
	})
}

func deleteContexts(ctx context.Context, c *call) error {
	c.name = "context rm"
	return c.each(ctx, c.args[1:], func(name string) (any, string, error) {
		return map[string]string{"name": name}, "deleted", c.DeleteContext(ctx, c.args[0], name)
	})
}
