package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func rmCommand() *cobra.Command {
	return clientVerb(&cobra.Command{
		Use:     "rm ID...",
		Short:   "Delete sessions and their files for good",
		Example: "  berth rm ID1 ID2",
		Args:    cobra.MinimumNArgs(1),
	}, func(cmd *cobra.Command, r *remote, ids []string) error {
		return changeEach(cmd, r, ids, func(ctx context.Context, id string) (*protocol.Session, error) {
			return nil, r.DeleteSession(ctx, id)
		})
	})
}
