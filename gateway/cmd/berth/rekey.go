//go:build linux

package main

import (
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/vmhost"
)

func rekeyCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "rekey",
		Short: "Seal the bucket's keys with a new master key",
		Long: `Seal every key in the bucket with the first key in DATA/keys/master.key, which
holds one key on each line. It is safe while vmhosts run, and safe to interrupt.

To replace the master key, restarting each vmhost after each edit of its file:
  1. Add the new key as the last line, on every vmhost.
  2. Move it to the first line, on every vmhost.
  3. Run berth rekey.
  4. Remove the old key.
With only one vmhost, start at step 2.`,
		Example: `  berth rekey
  berth rekey --config /etc/berth/vmhost.yaml`,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return withConfig(cmd, func(cmd *cobra.Command, c *config, _ *slog.Logger) error {
		keys, err := c.keys("master")
		if err != nil {
			return err
		}
		done, err := vmhost.Rekey(cmd.Context(), c.VMHost, c.Data, keys)
		if err != nil {
			return err
		}
		return output.Result(cmd.OutOrStdout(), asJSON, done, fmt.Sprintf(
			"Sealed %d of %d keys anew. The bucket needs only the first key in master.key now.",
			done.Resealed, done.Keys))
	}, dataFlag, bucketFlag)
}
