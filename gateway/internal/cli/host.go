package cli

import (
	"context"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func hostCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "host",
		Short: "List the vmhosts of a cluster, or drain one",
		Long:  "List the vmhosts of a cluster, or drain one. This takes the scope operator.",
		Example: `  berth host ls
  berth host drain vm-3    # returns once it has no sessions`,
	}
	drain := &cobra.Command{
		Use:   "drain NAME",
		Short: "Move or store a vmhost's sessions",
		Long: `Have the vmhost of this name or id store its sessions, and wait until it has.
Those that are at work wake on another host. Sockets stay open.

The vmhost stays up, and takes no sessions until it is restarted.`,
		Example: "  berth host drain vm-3 && ssh vm-3 sudo reboot",
		Args:    cobra.ExactArgs(1),
	}
	noWait := drain.Flags().Bool("no-wait", false, "return once the drain has begun")
	cmd.AddCommand(
		clientVerb(&cobra.Command{Use: "ls", Short: "List live vmhosts", Args: cobra.NoArgs}, listHosts),
		clientVerb(drain, func(cmd *cobra.Command, r *remote, args []string) error {
			host, err := r.DrainHost(cmd.Context(), args[0])
			if err == nil && !*noWait {
				host, err = awaitDrained(cmd.Context(), r, host)
			}
			if err != nil {
				return err
			}
			if r.json {
				return PrintJSON(cmd.OutOrStdout(), host)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is %s.\n", Printable(host.Name), Printable(string(host.State)))
			return err
		}),
	)
	return cmd
}

func awaitDrained(ctx context.Context, r *remote, host *protocol.Host) (*protocol.Host, error) {
	// A host is missing for a moment after Redis is wiped.
	const every, patience = 250 * time.Millisecond, 10 * time.Second
	for seen := time.Now(); host.State != protocol.HostDrained; {
		select {
		case <-time.After(every):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		hosts, err := r.Hosts(ctx)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(hosts, func(h protocol.Host) bool { return h.ID == host.ID }); i >= 0 {
			host, seen = &hosts[i], time.Now()
		} else if time.Since(seen) > patience {
			return nil, fmt.Errorf("%s went away before it was seen to be drained; its log says whether it stored every session", host.Name)
		}
	}
	return host, nil
}

func listHosts(cmd *cobra.Command, r *remote, _ []string) error {
	hosts, err := r.Hosts(cmd.Context())
	if err != nil {
		return err
	}
	if r.json {
		return PrintJSON(cmd.OutOrStdout(), hosts)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tAWAKE\tFREE MIB\tCAPACITY MIB\tPLATFORM\tID")
	for _, h := range hosts {
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%s\t%s\n",
			Printable(h.Name), Printable(string(h.State)), h.Awake, h.FreeMiB, h.CapacityMiB, Printable(h.Platform), Printable(h.ID))
	}
	return table.Flush()
}
