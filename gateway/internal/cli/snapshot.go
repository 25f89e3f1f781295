package cli

import (
	"context"
	"fmt"
	"strings"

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
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		clientVerb(&cobra.Command{
			Use: "create ID [NAME]", Short: "Take a snapshot of a session, awake or asleep, and print its name", Args: cobra.RangeArgs(1, 2),
		}, createSnapshot),
		clientVerb(&cobra.Command{Use: "ls [ID]", Short: "List snapshots, or those of one session", Args: cobra.MaximumNArgs(1)}, listSnapshots),
		clientVerb(&cobra.Command{Use: "rm NAME...", Short: "Delete snapshots", Args: cobra.MinimumNArgs(1)}, deleteSnapshots),
		clientVerb(&cobra.Command{
			Use: "rollback ID NAME", Short: "Take a session back to one of its snapshots, losing what it did since", Args: cobra.ExactArgs(2),
		}, func(cmd *cobra.Command, r *remote, args []string) error {
			return changeEach(cmd, r, args[:1], func(ctx context.Context, id string) (*protocol.Session, error) { return r.Rollback(ctx, id, args[1]) })
		}),
	)
	return cmd
}

func createSnapshot(cmd *cobra.Command, r *remote, args []string) error {
	stop := showWait(cmd, "taking the snapshot")
	taken, err := r.CreateSnapshot(cmd.Context(), args[0], strings.Join(args[1:], ""))
	stop()
	if err != nil {
		return err
	}
	if r.json {
		return PrintJSON(cmd.OutOrStdout(), taken)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), Printable(taken.Name))
	return err
}

func listSnapshots(cmd *cobra.Command, r *remote, args []string) error {
	snapshots, err := r.Snapshots(cmd.Context(), strings.Join(args, ""))
	if err != nil {
		return err
	}
	if r.json {
		return PrintJSON(cmd.OutOrStdout(), snapshots)
	}
	rows := [][]string{{"NAME", "SESSION", "TEMPLATE", "TAKEN"}}
	for _, s := range snapshots {
		rows = append(rows, []string{s.Name, s.Session, s.Template, humanize.Time(s.CreatedAt)})
	}
	return printTable(cmd.OutOrStdout(), rows)
}

func deleteSnapshots(cmd *cobra.Command, r *remote, names []string) error {
	for _, name := range names {
		if err := r.DeleteSnapshot(cmd.Context(), name); err != nil {
			return err
		}
	}
	if r.json {
		return PrintJSON(cmd.OutOrStdout(), names)
	}
	return nil
}
