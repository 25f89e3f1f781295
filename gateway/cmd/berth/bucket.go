//go:build linux

package main

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli"
	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/vmhost"
)

func rekeyCommand() *cobra.Command {
	cmd := cli.NewCommand("rekey", cobra.NoArgs, "Seal the bucket's keys with a new master key")
	cmd.Long = `Seal every key in the bucket with the first key in DATA/keys/master.key, which
holds one key on each line. It is safe while vmhosts run, and safe to interrupt.

To replace the master key, restarting each vmhost after each edit of its file:
  1. Add the new key as the last line, on every vmhost.
  2. Move it to the first line, on every vmhost.
  3. Run berth rekey.
  4. Remove the old key.
With only one vmhost, start at step 2.`
	cmd.Example = `  berth rekey
  berth rekey --config /etc/berth/vmhost.yaml`
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withConfig(cmd, func(cmd *cobra.Command, c *config, _ *slog.Logger) error {
		keys, err := c.keys("master")
		if err != nil {
			return err
		}
		done, err := vmhost.Rekey(cmd.Context(), c.VMHost, c.Data, keys)
		if err != nil {
			return err
		}
		return output.Result(cmd.OutOrStdout(), *asJSON, done, fmt.Sprintf(
			"Sealed %d of %d keys anew. The bucket needs only the first key in master.key now.",
			done.Resealed, done.Keys))
	}, dataFlag, bucketFlag)
}

func migrateCommand() *cobra.Command {
	cmd := cli.NewCommand("migrate", cobra.NoArgs, "Bring a bucket, or a restored backup, up to this release's format")
	cmd.Long = `Give a tag to every record in the bucket that has none. A vmhost refuses such a
record, and does not start on a bucket of the first release.

Run it once, with every vmhost stopped, when you upgrade a cluster or restore a
backup from before the upgrade. If it is interrupted, run it again.

It vouches for those records as they are now, whoever wrote them. Do not run it
at every start, or to make an error go away that you cannot explain.`
	cmd.Example = `  berth migrate
  berth migrate --config /etc/berth/vmhost.yaml`
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	force := cmd.Flags().Bool("force", false,
		"tag records in a bucket that was migrated before, such as single ones that you restored")
	return withConfig(cmd, func(cmd *cobra.Command, c *config, _ *slog.Logger) error {
		keys, err := c.keys("master")
		if err != nil {
			return err
		}
		done, err := vmhost.Migrate(cmd.Context(), c.VMHost, c.Data, keys, *force)
		if err != nil {
			return err
		}
		const summary = "Tagged %d of %d records. The vmhosts can be started."
		lines := []string{fmt.Sprintf(summary, done.Tagged, done.Records)}
		for _, name := range done.Refused {
			lines = append(lines,
				name+" is damaged or does not match its tag. It is left in place, and will be refused.")
		}
		if done.Tagged > 0 {
			lines = append(lines, strings.Split(vmhost.LegacyOwnersAdvice, "\n")...)
		}
		return output.Result(cmd.OutOrStdout(), *asJSON, done, lines...)
	}, dataFlag, bucketFlag)
}
