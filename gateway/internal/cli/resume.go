package cli

import "github.com/spf13/cobra"

func resumeCommand() *cobra.Command {
	return clientVerb(&cobra.Command{
		Use:     "resume ID...",
		Short:   "Wake sessions, or restore crashed ones",
		Long:    "Wake sessions. A crashed session goes back to its last stored state.",
		Example: "  berth resume ID1 ID2",
		Args:    cobra.MinimumNArgs(1),
	}, func(cmd *cobra.Command, r *remote, ids []string) error {
		return changeEach(cmd, r, ids, r.ResumeSession)
	})
}
