package cli

import (
	"context"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func snapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot",
		Short: "Keep a session as it is now, to start others from or to go back to",
		Example: `  berth snapshot create ID ready
  berth create --snapshot ready
  berth snapshot rollback ID ready`,
		Args: cobra.NoArgs,
		RunE: showHelp,
	}
	cmd.AddCommand(
		clientVerb(brief("create ID [NAME]", cobra.RangeArgs(1, 2),
			"Take a snapshot of a session, awake or asleep, and print its name"), createSnapshot),
		clientVerb(brief("ls [ID]", cobra.MaximumNArgs(1), "List snapshots, or those of one session"), listSnapshots),
		clientVerb(brief("rm NAME...", cobra.MinimumNArgs(1), "Delete snapshots"), deleteSnapshots),
		clientVerb(brief("rollback ID NAME", cobra.ExactArgs(2),
			"Take a session back to one of its snapshots, losing what it did since"), rollBack),
	)
	return cmd
}

func createSnapshot(ctx context.Context, c *call) error {
	stop := c.showWait("taking the snapshot")
	taken, err := c.CreateSnapshot(ctx, c.args[0], c.arg(1))
	stop()
	if err != nil {
		return err
	}
	return c.print(taken, taken.Name)
}

func listSnapshots(ctx context.Context, c *call) error {
	snapshots, err := c.Snapshots(ctx, c.arg(0))
	if err != nil {
		return err
	}
	return printList(c, snapshots, "NAME,SESSION,TEMPLATE,TAKEN", func(s protocol.Snapshot) []string {
		return []string{s.Name, s.Session, s.Template, humanize.Time(s.CreatedAt)}
	})
}

func deleteSnapshots(ctx context.Context, c *call) error {
	for _, name := range c.args {
		if err := c.DeleteSnapshot(ctx, name); err != nil {
			return err
		}
	}
	return c.print(c.args)
}

func rollBack(ctx context.Context, c *call) error {
	return c.changeEach(ctx, c.args[:1], func(ctx context.Context, id string) (*protocol.Session, error) {
		return c.Rollback(ctx, id, c.args[1])
	})
}
