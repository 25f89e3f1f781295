package cli

import (
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func volumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "volume",
		Short: "Make, list and delete disks that outlive sessions",
		Long: `A volume is a disk that outlives sessions. Many sessions can mount one read-only,
or one session writable.`,
		Example: `  berth volume create dataset --from ./data
  berth create --volume dataset:/data:ro`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(volumeCreateCommand(), volumeLsCommand(), volumeRmCommand())
	return cmd
}

func volumeLsCommand() *cobra.Command {
	return clientVerb(&cobra.Command{
		Use:   "ls",
		Short: "List volumes",
		Example: `  berth volume ls
  berth volume ls --json | jq -r '.[] | select(.held_by) | .name'`,
		Args: cobra.NoArgs,
	}, func(cmd *cobra.Command, r *remote, _ []string) error {
		volumes, err := r.Volumes(cmd.Context())
		if err != nil {
			return err
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), append([]protocol.Volume{}, volumes...))
		}
		rows := [][]string{{"NAME", "SIZE", "OWNER", "SHARED", "HELD BY", "CHANGED"}}
		for _, v := range volumes {
			shared := "no"
			if v.Shared {
				shared = "yes"
			}
			rows = append(rows, []string{v.Name, strconv.Itoa(v.SizeMiB) + " MiB", v.Subject, shared, v.HeldBy, roughly(time.Since(v.UpdatedAt)) + " ago"})
		}
		return printTable(cmd.OutOrStdout(), rows)
	})
}

func volumeRmCommand() *cobra.Command {
	return clientVerb(&cobra.Command{
		Use:     "rm NAME...",
		Short:   "Delete volumes for good",
		Long:    "Delete volumes for good. Sessions that have one mounted read-only keep what they see.",
		Example: "  berth volume rm dataset cache",
		Args:    cobra.MinimumNArgs(1),
	}, func(cmd *cobra.Command, r *remote, names []string) (failed error) {
		deleted := []map[string]string{}
		for _, name := range names {
			err := r.DeleteVolume(cmd.Context(), name)
			if err != nil && (cmd.Context().Err() != nil || unreachable(err)) {
				failed = err
				break
			}
			if err != nil {
				notef(cmd.ErrOrStderr(), "volume rm %s: %v", name, r.advise(err))
				failed = ExitStatus(ExitFailure)
			} else if deleted = append(deleted, map[string]string{"name": name}); !r.json {
				fmt.Fprintln(cmd.OutOrStdout(), name, "deleted")
			}
		}
		if r.json {
			if err := PrintJSON(cmd.OutOrStdout(), deleted); err != nil {
				return err
			}
		}
		return failed
	})
}
