package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
)

func createCommand() *cobra.Command {
	cmd := NewCommand("create", cobra.NoArgs, "Create a session and print its id")
	cmd.Example = `  berth shell $(berth create)
  berth create --memory 2048 --idle-timeout 5m --env CI=1 --metadata project=site
  berth create --ephemeral --ttl 1h --read-only-root --exportable /workspace/out
  berth create --allow github.com --allow '*.githubusercontent.com' --secret API_KEY
  berth create --template data --volume datasets:/data:ro`
	var request protocol.CreateRequest
	flags := cmd.Flags()
	given := addSessionFlags(flags, &request)
	flags.Var(trimmedFlag(&request.Template), "template", "the template to start from, as `NAME` or NAME:VERSION")
	flags.Var(trimmedFlag(&request.Snapshot), "snapshot", "the named snapshot to start from")
	flags.BoolVar(&request.Rescue, "rescue", false, "boot the snapshot's disk, without its memory")
	flags.BoolVar(&request.Restart, "restart", false, "the same, and start its services; another size needs either")
	flags.Var(trimmedFlag(&request.Isolation), "isolation", "`microvm` or gvisor (default the best on offer)")
	packages := flags.String("packages", "", "`offline` or allowed: whether packages can be installed")
	noMask := flags.Bool("no-mask", false, "leave the values of secrets in output")
	flags.Var(mountsFlag(&request.Volumes), "volume", "mount `NAME:PATH`, or NAME:PATH:ro; may be repeated")
	flags.Var(durationFlag(&request.Queue), "queue", "wait this long for room, rather than be refused")
	flags.Var(pairsFlag(&request.Env), "env", "`KEY=VALUE` for every process; may be repeated")
	flags.Var(pairsFlag(&request.Metadata), "metadata", "`KEY=VALUE` to find the session by; may be repeated")
	addLimitFlags(flags, &request.Limits, 0)
	noSudo := flags.Bool("no-sudo", false, "leave no way to become root")
	flags.BoolVar(&request.ReadOnlyRoot, "read-only-root", false,
		"leave only /workspace and /tmp writable; implies --no-sudo")
	flags.Var(pathsFlag(&request.Files.Writable), "writable",
		"allow uploads only below this `PATH`; may be repeated, or \"none\"")
	flags.Var(pathsFlag(&request.Files.Exportable), "exportable",
		"allow downloads only below this `PATH`; may be repeated, or \"none\"")

	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if *noSudo {
			request.Sudo = new(false)
		}
		if *noMask {
			request.MaskSecrets = new(false)
		}
		if *packages != "" {
			request.Packages = &protocol.Packages{Mode: Trim(*packages)}
		}
		if given.ttl != nil {
			request.TTL = *given.ttl
		}
		if given.allow != nil {
			request.Network = &protocol.Network{Allow: withoutNone(given.allow)}
		}
		request.Secrets, err = parseSecrets(*given.secrets)
		if err != nil {
			return err
		}
		return request.Validate()
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		stop := c.showWait("creating the session")
		session, err := c.CreateSession(ctx, request)
		stop()
		if err != nil {
			return err
		}
		if request.Isolation != "" && session.Accelerator == protocol.AcceleratorEmulated {
			output.Notef(c.stderr, "its microVM is emulated: that is slower, and not a supported security boundary")
		}
		return c.print(session, session.ID)
	})
}

func mountsFlag(into *[]protocol.Mount) pflag.Value {
	return parsedFlag{"stringArray", func(value string) error {
		rest, readOnly := strings.CutSuffix(Trim(value), ":ro")
		name, path, ok := strings.Cut(strings.TrimSuffix(rest, ":rw"), ":")
		if !ok {
			return errors.New("expected NAME:PATH or NAME:PATH:ro")
		}
		*into = append(*into, protocol.Mount{Name: name, Path: path, ReadOnly: readOnly})
		return nil
	}}
}

func forkCommand() *cobra.Command {
	cmd := NewCommand("fork ID", cobra.ExactArgs(1),
		"Copy a session, with its running processes, and print the new ids")
	cmd.Example = `  berth shell $(berth fork ID)
  berth fork ID --count 10 --metadata run=42
  berth fork ID --memory 4096 --restart`
	var request protocol.ForkRequest
	flags := cmd.Flags()
	flags.IntVarP(&request.Count, "count", "n", 1, "how many forks to make")
	flags.BoolVar(&request.Secrets, "secrets", false, "hand the session's secrets to the forks")
	flags.BoolVar(&request.Paused, "paused", false, "leave the forks asleep until they are used")
	flags.Var(durationFlag(&request.TTL), "ttl", "delete the forks after this long")
	flags.Var(pairsFlag(&request.Metadata), "metadata", "`KEY=VALUE` to find the forks by; may be repeated")
	addLimitFlags(flags, &request.Limits, 1)
	flags.BoolVar(&request.Restart, "restart", false, "boot its files, with only its services; a new size needs this")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if request.Count < 1 || request.Count > protocol.MaxForks {
			return usageErrorf("--count must be from 1 to %d", protocol.MaxForks)
		}
		return nil
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		stop := c.showWait("forking")
		forks, err := c.Forks(ctx, c.args[0], request)
		stop()
		if err != nil {
			return err
		}
		var ids []string
		for _, fork := range forks {
			ids = append(ids, fork.ID)
		}
		return c.print(forks, ids...)
	})
}

func snapshotCommand() *cobra.Command {
	cmd := NewCommand("snapshot", cobra.NoArgs, "Keep a session as it is now, to start others from or to go back to")
	cmd.Example = `  berth snapshot create ID ready
  berth create --snapshot ready
  berth snapshot rollback ID ready`
	cmd.RunE = showHelp
	create := NewCommand("create ID [NAME]", cobra.RangeArgs(1, 2),
		"Take a snapshot of a session, awake or asleep, and print its name")
	ls := NewCommand("ls [ID]", cobra.MaximumNArgs(1), "List snapshots, or those of one session")
	rm := NewCommand("rm NAME...", cobra.MinimumNArgs(1), "Delete snapshots")
	rollback := NewCommand("rollback ID NAME", cobra.ExactArgs(2),
		"Take a session back to one of its snapshots, losing what it did since")
	cmd.AddCommand(clientVerb(create, createSnapshot), clientVerb(ls, listSnapshots),
		clientVerb(rm, deleteSnapshots), clientVerb(rollback, rollBack))
	return cmd
}

func createSnapshot(ctx context.Context, c *call) error {
	stop := c.showWait("taking the snapshot")
	taken, err := c.CreateSnapshot(ctx, c.args[0], c.arg(1))
	stop()
	if err != nil {
		return err
	}
	return c.print(taken, taken.Name)
}

func listSnapshots(ctx context.Context, c *call) error {
	snapshots, err := c.Snapshots(ctx, c.arg(0))
	if err != nil {
		return err
	}
	return printList(c, snapshots, "NAME,SESSION,TEMPLATE,HOLDS,TAKEN", func(s protocol.Snapshot) []string {
		holds := "files and memory"
		if s.FilesOnly {
			holds = "files only"
		}
		return []string{s.Name, s.Session, s.Template, holds, humanize.Time(s.CreatedAt)}
	})
}

func deleteSnapshots(ctx context.Context, c *call) error {
	for _, name := range c.args {
		if err := c.DeleteSnapshot(ctx, name); err != nil {
			return err
		}
	}
	return c.print(c.args)
}

func rollBack(ctx context.Context, c *call) error {
	return c.changeEach(ctx, c.args[:1], func(ctx context.Context, id string) (*protocol.Session, error) {
		return c.Rollback(ctx, id, c.args[1])
	})
}
