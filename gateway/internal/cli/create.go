package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Create a session and print its id",
		Example: `  berth shell $(berth create)
  berth create --memory 2048 --idle-timeout 5m --env CI=1 --metadata project=site
  berth create --ephemeral --ttl 1h --read-only-root --exportable /workspace/out
  berth create --allow github.com --allow '*.githubusercontent.com' --secret API_KEY
  berth create --template data --volume datasets:/data:ro`,
		Args: cobra.NoArgs,
	}
	var request protocol.CreateRequest
	var idle, job, ttl durationFlag
	flags := cmd.Flags()
	flags.StringVar(&request.Template, "template", "", "the template to start from, as `NAME` or NAME:VERSION")
	flags.StringVar(&request.Snapshot, "snapshot", "", "the named snapshot to start from")
	flags.BoolVar(&request.Rescue, "rescue", false, "boot the snapshot's disk, without its memory")
	access := addAccessFlags(flags)
	packages := flags.String("packages", "", "`offline` or allowed: whether pip, npm and apt can install")
	noMask := flags.Bool("no-mask", false, "leave the values of secrets in output")
	volumes := flags.StringArray("volume", nil, "mount `NAME:PATH`, or NAME:PATH:ro; may be repeated")
	var checkpoint, queue durationFlag
	flags.Var(&checkpoint, "checkpoint-interval", "how often to store it while it stays awake; 0 is never")
	flags.StringVar((*string)(&request.OnCrash), "on-crash", "", "`wait` for a resume, or restore unasked")
	flags.Var(&queue, "queue", "wait this long for room, rather than be refused")
	flags.Var(&idle, "idle-timeout", "sleep after this long with nothing to do; 0 is never")
	flags.Var(&job, "job-timeout", "how long a quiet job in a terminal keeps the session awake")
	env := flags.StringArray("env", nil, "`KEY=VALUE` for every process; may be repeated")
	metadata := flags.StringArray("metadata", nil, "`KEY=VALUE` to find the session by; may be repeated")
	flags.IntVar(&request.Limits.VCPUs, "vcpus", 0, "virtual CPUs")
	flags.IntVar(&request.Limits.MemoryMiB, "memory", 0, "memory in `MiB`")
	flags.IntVar(&request.Limits.DiskMiB, "disk", 0, "disk in `MiB`")
	flags.IntVar(&request.Limits.Processes, "processes", 0, "how many processes and threads may run at once")
	flags.IntVar(&request.Limits.CPUPercent, "cpu-percent", 0, "its share of the host, where 100 is one core")
	flags.IntVar(&request.Limits.CPUSeconds, "cpu-seconds", 0, "how much CPU each command may use")
	flags.Var(&ttl, "ttl", "delete it this long after it is created, awake or not")
	flags.BoolVar(&request.Ephemeral, "ephemeral", false, "delete it when it would fall asleep")
	noSudo := flags.Bool("no-sudo", false, "leave no way to become root")
	flags.BoolVar(&request.ReadOnlyRoot, "read-only-root", false, "leave only /workspace and /tmp writable; implies --no-sudo")
	writable := flags.StringArray("writable", nil, "allow uploads only below this `PATH`; may be repeated, or \"none\"")
	exportable := flags.StringArray("exportable", nil, "allow downloads only below this `PATH`; may be repeated, or \"none\"")

	// Mistakes in the flags are reported even when no gateway can be found.
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		for _, name := range []string{"vcpus", "memory", "disk", "processes", "cpu-percent", "cpu-seconds"} {
			if value, _ := flags.GetInt(name); value < 0 {
				return usageErrorf("--%s cannot be negative", name)
			}
		}
		if ttl.value != nil {
			request.TTL = *ttl.value
		}
		if *noSudo {
			request.Sudo = new(false)
		}
		if flags.Changed("writable") {
			request.Files.Writable = policyPaths(*writable)
		}
		if flags.Changed("exportable") {
			request.Files.Exportable = policyPaths(*exportable)
		}
		if queue.value != nil {
			request.Queue = *queue.value
		}
		if *noMask {
			request.MaskSecrets = new(false)
		}
		if *packages != "" {
			request.Packages = &protocol.Packages{Mode: TrimPasted(*packages)}
		}
		if request.Volumes, err = parseMounts(*volumes); err != nil {
			return err
		}
		if request.Secrets, err = access.secrets(); err != nil {
			return err
		}
		request.Network, request.CheckpointInterval = access.network(), checkpoint.value
		request.Template, request.Snapshot = TrimPasted(request.Template), TrimPasted(request.Snapshot)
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
		stop := showWait(cmd, "creating the session")
		session, err := r.CreateSession(cmd.Context(), request)
		stop()
		if err != nil {
			return err
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), session)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), Printable(session.ID))
		return err
	})
}

func parseMounts(values []string) (mounts []protocol.Mount, err error) {
	for _, value := range values {
		rest, readOnly := strings.CutSuffix(TrimPasted(value), ":ro")
		name, path, ok := strings.Cut(strings.TrimSuffix(rest, ":rw"), ":")
		if !ok {
			return nil, usageErrorf("--volume takes NAME:PATH or NAME:PATH:ro, not %q", value)
		}
		mounts = append(mounts, protocol.Mount{Name: name, Path: path, ReadOnly: readOnly})
	}
	return mounts, nil
}

// policyPaths never returns nil, which would allow every path.
func policyPaths(values []string) []string {
	paths := []string{}
	for _, value := range values {
		if value = TrimPasted(value); value != "none" {
			paths = append(paths, value)
		}
	}
	return paths
}
