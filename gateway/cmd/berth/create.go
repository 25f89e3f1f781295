package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Create a session and print its id",
		Example: `  berth shell $(berth create)
  berth create --memory 2048 --idle-timeout 5m --env CI=1 --metadata project=site`,
		Args: cobra.NoArgs,
	}
	var request protocol.CreateRequest
	var idle, job durationFlag
	flags := cmd.Flags()
	flags.StringVar(&request.Template, "template", "", "the template to start from")
	flags.Var(&idle, "idle-timeout", "sleep after this long with nothing to do; 0 is never")
	flags.Var(&job, "job-timeout", "how long a quiet job in a terminal keeps the session awake")
	env := flags.StringArray("env", nil, "`KEY=VALUE` for every process; may be repeated")
	metadata := flags.StringArray("metadata", nil, "`KEY=VALUE` to find the session by; may be repeated")
	flags.IntVar(&request.Limits.VCPUs, "vcpus", 0, "virtual CPUs")
	flags.IntVar(&request.Limits.MemoryMiB, "memory", 0, "memory in `MiB`")
	flags.IntVar(&request.Limits.DiskMiB, "disk", 0, "disk in `MiB`")

	// Mistakes in the flags are reported even when no gateway can be found.
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if min(request.Limits.VCPUs, request.Limits.MemoryMiB, request.Limits.DiskMiB) < 0 {
			return usageErrorf("--vcpus, --memory and --disk cannot be negative")
		}
		request.Template = trimPasted(request.Template)
		request.IdleTimeout, request.JobTimeout = idle.value, job.value
		if request.Env, err = parsePairs("env", *env); err != nil {
			return err
		}
		if request.Metadata, err = parsePairs("metadata", *metadata); err != nil {
			return err
		}
		return request.Validate()
	}
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, _ []string) error {
		session, err := r.CreateSession(cmd.Context(), request)
		if err != nil {
			return err
		}
		if r.json {
			return printJSON(cmd.OutOrStdout(), session)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), printable(session.ID))
		return err
	})
}
