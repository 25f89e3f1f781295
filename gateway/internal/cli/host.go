package cli

import (
	"context"
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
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
		clientVerb(brief("ls", cobra.NoArgs, "List live vmhosts"), listHosts),
		clientVerb(drain, func(ctx context.Context, c *call) error {
			host, err := c.DrainHost(ctx, c.args[0])
			if err == nil && !*noWait {
				host, err = c.WaitDrained(ctx, host)
			}
			if err != nil {
				return err
			}
			return c.print(host, fmt.Sprintf("%s is %s.", host.Name, host.State))
		}),
	)
	return cmd
}

// listHosts cuts no cell short, since platforms may differ only at their ends.
func listHosts(ctx context.Context, c *call) error {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return err
	}
	if c.json {
		return c.print(hosts)
	}
	table := tabwriter.NewWriter(c.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tAWAKE\tFREE MIB\tCAPACITY MIB\tPLATFORM\tID")
	for _, h := range hosts {
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%s\t%s\n", output.Printable(h.Name), output.Printable(string(h.State)),
			h.Awake, h.FreeMiB, h.CapacityMiB, output.Printable(h.Platform), output.Printable(h.ID))
	}
	return table.Flush()
}
