package cli

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
)

func usageCommand() *cobra.Command {
	return clientVerb(&cobra.Command{
		Use:     "usage ID",
		Short:   "Show what a session has used",
		Example: "  berth usage ID --json",
		Args:    cobra.ExactArgs(1),
	}, func(cmd *cobra.Command, r *remote, args []string) error {
		u, err := r.Usage(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), u)
		}
		size := func(n int64) string { return humanize.IBytes(uint64(n)) }
		_, err = fmt.Fprintf(cmd.OutOrStdout(), `awake     %.1f s
cpu       %.1f s
memory    %s at most
disk      %s used, %s read, %s written
network   %s sent, %s received
packages  %s
stored    %s
`, u.AwakeSeconds, u.CPUSeconds, size(u.PeakMemoryBytes), size(u.DiskUsedBytes), size(u.DiskReadBytes), size(u.DiskWrittenBytes),
			size(u.NetworkSentBytes), size(u.NetworkReceivedBytes), size(u.PackageBytes), size(u.StoredBytes))
		return err
	})
}
