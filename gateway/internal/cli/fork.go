package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func forkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fork ID",
		Short: "Copy a session, with its running processes, and print the new ids",
		Example: `  berth shell $(berth fork ID)
  berth fork ID --count 10 --metadata run=42`,
		Args: cobra.ExactArgs(1),
	}
	var request protocol.ForkRequest
	var ttl durationFlag
	flags := cmd.Flags()
	flags.IntVarP(&request.Count, "count", "n", 1, "how many forks to make")
	flags.BoolVar(&request.Secrets, "secrets", false, "hand the session's secrets to the forks")
	flags.BoolVar(&request.Paused, "paused", false, "leave the forks asleep until they are used")
	flags.Var(&ttl, "ttl", "delete the forks after this long")
	metadata := flags.StringArray("metadata", nil, "`KEY=VALUE` to find the forks by; may be repeated")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if request.Count < 1 || request.Count > protocol.MaxForks {
			return usageErrorf("--count must be from 1 to %d", protocol.MaxForks)
		}
		if ttl.value != nil {
			request.TTL = *ttl.value
		}
		request.Metadata, err = parsePairs("metadata", *metadata)
		return err
	}
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, args []string) error {
		stop := showWait(cmd, "forking")
		forks, err := r.Forks(cmd.Context(), args[0], request)
		stop()
		if err != nil {
			return err
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), forks)
		}
		for _, fork := range forks {
			fmt.Fprintln(cmd.OutOrStdout(), Printable(fork.ID))
		}
		return nil
	})
}
