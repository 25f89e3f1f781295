//go:build linux

package main

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/vmhost"
)

func migrateCommand() *cobra.Command {
	var asJSON, force bool
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Bring a bucket, or a restored backup, up to this release's format",
		Long: `Give a tag to every record in the bucket that has none. A vmhost refuses such a
record, and does not start on a bucket of the first release.

Run it once, with every vmhost stopped, when you upgrade a cluster or restore a
backup from before the upgrade. If it is interrupted, run it again.

It vouches for those records as they are now, whoever wrote them. Do not run it
at every start, or to make an error go away that you cannot explain.`,
		Example: `  berth migrate
  berth migrate --config /etc/berth/vmhost.yaml`,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&force, "force", false,
		"tag records in a bucket that was migrated before, such as single ones that you restored")
	return withConfig(cmd, func(cmd *cobra.Command, c *config, _ *slog.Logger) error {
		keys, err := c.keys("master")
		if err != nil {
			return err
		}
		done, err := vmhost.Migrate(cmd.Context(), c.VMHost, c.Data, keys, force)
		if err != nil {
			return err
		}
		summary := fmt.Sprintf("Tagged %d of %d records. The vmhosts can be started.", done.Tagged, done.Records)
		lines := []string{summary}
		for _, name := range done.Refused {
			lines = append(lines,
				name+" is damaged or does not match its tag. It is left in place, and will be refused.")
		}
		if done.Tagged > 0 {
			lines = append(lines, strings.Split(vmhost.LegacyOwnersAdvice, "\n")...)
		}
		return output.Result(cmd.OutOrStdout(), asJSON, done, lines...)
	}, dataFlag, bucketFlag)
}
