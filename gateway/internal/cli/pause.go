package cli

import "github.com/spf13/cobra"

func pauseCommand() *cobra.Command {
	return clientVerb(&cobra.Command{
		Use:     "pause ID...",
		Short:   "Put sessions to sleep now",
		Long:    "Put sessions to sleep now, and return once they are stored. The next keystroke wakes one.",
		Example: "  berth pause ID1 ID2",
		Args:    cobra.MinimumNArgs(1),
	}, func(cmd *cobra.Command, r *remote, ids []string) error {
		return changeEach(cmd, r, ids, r.PauseSession)
	})
}
