package cli

import "github.com/spf13/cobra"

func rescueCommand() *cobra.Command {
	return clientVerb(&cobra.Command{
		Use:   "rescue ID...",
		Short: "Boot the disks of sessions whose memory no host can load",
		Long: `Boot the stored disk of a paused or crashed session, as after an upgrade of the VMM.

Its files come back. Its memory, and so its processes, are gone for good.`,
		Example: "  berth rescue ID",
		Args:    cobra.MinimumNArgs(1),
	}, func(cmd *cobra.Command, r *remote, ids []string) error {
		return changeEach(cmd, r, ids, r.Rescue)
	})
}
