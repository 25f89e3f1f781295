package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
)

func tenantCommand() *cobra.Command {
	cmd := NewCommand("tenant", nil, "Set the quotas, ceilings and defaults of tenants, or delete one")
	cmd.Long = "Set the quotas, ceilings and defaults of tenants, or delete one. This takes the scope operator."
	cmd.Example = `  berth tenant set acme quotas.running=50 user_quotas.running=5 max_limits.memory_mib=4096
  berth tenant set acme 'max_network=["*.example.com"]' defaults.idle_timeout=5m
  berth tenant set acme 'isolations=["microvm"]'
  berth tenant set acme quotas.running=     # back to the hosts' setting
  berth tenant rm acme --yes`
	rm := NewCommand("rm NAME --yes", cobra.ExactArgs(1), "Delete a tenant for good, with all its sessions and data")
	sure := rm.Flags().Bool("yes", false, "confirm: nothing can be brought back, and the name cannot be used again")
	cmd.AddCommand(
		clientVerb(NewCommand("ls", cobra.NoArgs, "List tenants"), listTenants),
		clientVerb(NewCommand("show NAME", cobra.ExactArgs(1), "Print a tenant's settings"), showTenant),
		clientVerb(NewCommand("set NAME KEY=VALUE...", cobra.MinimumNArgs(2),
			"Change some of a tenant's settings"), setTenant),
		clientVerb(rm, func(ctx context.Context, c *call) error {
			if !*sure {
				return usageErrorf("this deletes all of %s's sessions and data, "+
					"and its name cannot be used again; add --yes", c.args[0])
			}
			stop := c.showWait("deleting the tenant")
			err := c.DeleteTenant(ctx, c.args[0])
			stop()
			if err != nil || !c.json {
				return err
			}
			return showTenant(ctx, c)
		}),
	)
	return cmd
}

func listTenants(ctx context.Context, c *call) error {
	tenants, err := c.Tenants(ctx)
	if err != nil {
		return err
	}
	const heading = "NAME,STATE,MAX RUNNING,MAX STORED,MAX SOCKETS,CREATES/S"
	return printList(c, tenants, heading, func(t protocol.Tenant) []string {
		row := []string{t.Name, "active"}
		if !t.DeletedAt.IsZero() {
			row[1] = "deleted"
		}
		for _, quota := range []int{t.Quotas.Running, t.Quotas.Stored, t.Quotas.Sockets, t.Quotas.CreatesPerSecond} {
			row = append(row, strings.TrimPrefix(strconv.Itoa(quota), "0")) // none is an empty cell
		}
		return row
	})
}

func showTenant(ctx context.Context, c *call) error {
	tenant, err := c.Tenant(ctx, c.args[0])
	if err != nil {
		return err
	}
	return output.JSON(c.stdout, tenant)
}

func setTenant(ctx context.Context, c *call) error {
	tenant, err := c.Tenant(ctx, c.args[0])
	if err != nil {
		return err
	}
	changed := tenant.TenantSettings
	for _, pair := range c.args[1:] {
		changed, err = withSetting(changed, pair)
		if err != nil {
			return usageErrorf("%q: %v", pair, err)
		}
	}
	tenant, err = c.SetTenant(ctx, c.args[0], changed)
	if err != nil {
		return err
	}
	return output.JSON(c.stdout, tenant)
}

// withSetting applies KEY=VALUE, where the key has dots and the value is JSON, plain text, or empty to unset it.
func withSetting(settings protocol.TenantSettings, pair string) (next protocol.TenantSettings, err error) {
	key, text, ok := strings.Cut(pair, "=")
	if !ok {
		return next, errors.New("expected KEY=VALUE")
	}
	var value any
	text = strings.TrimSpace(text)
	if text != "" && json.Unmarshal([]byte(text), &value) != nil {
		value = text
	}
	var tree map[string]any
	plain, _ := json.Marshal(settings) // plain fields
	_ = json.Unmarshal(plain, &tree)
	branch := tree
	names := strings.Split(strings.TrimSpace(key), ".")
	for _, name := range names[:len(names)-1] {
		if _, ok := branch[name].(map[string]any); !ok {
			branch[name] = map[string]any{}
		}
		branch = branch[name].(map[string]any)
	}
	branch[names[len(names)-1]] = value
	plain, _ = json.Marshal(tree) // it came from JSON
	decoder := json.NewDecoder(bytes.NewReader(plain))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&next)
	if mistake, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return next, fmt.Errorf(`that setting cannot be a %s; write a list as ["a", "b"]`, mistake.Value)
	}
	return next, err
}

func hostCommand() *cobra.Command {
	cmd := NewCommand("host", nil, "List the vmhosts of a cluster, or drain one")
	cmd.Long = "List the vmhosts of a cluster, or drain one. This takes the scope operator."
	cmd.Example = `  berth host ls
  berth host drain vm-3    # returns once it has no sessions`
	drain := NewCommand("drain NAME", cobra.ExactArgs(1), "Move or store a vmhost's sessions")
	drain.Long = `Have the vmhost of this name or id store its sessions, and wait until it has.
Those that are at work wake on another host. Sockets stay open.

The vmhost stays up, and takes no sessions until it is restarted.`
	drain.Example = "  berth host drain vm-3 && ssh vm-3 sudo reboot"
	noWait := drain.Flags().Bool("no-wait", false, "return once the drain has begun")
	cmd.AddCommand(
		clientVerb(NewCommand("ls", cobra.NoArgs, "List live vmhosts"), listHosts),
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

func platformsOf(h protocol.Host) string {
	var platforms []string
	for _, r := range h.Runtimes {
		if r.WakeOnly {
			r.Platform += " to wake only"
		}
		platforms = append(platforms, r.Platform)
	}
	return strings.Join(platforms, "; ")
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
		state := string(h.State)
		if h.DiskFull {
			state += ", disk full"
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%s\t%s\n", output.Printable(h.Name), output.Printable(state),
			h.Awake, h.FreeMiB, h.CapacityMiB, output.Printable(platformsOf(h)), output.Printable(h.ID))
	}
	return table.Flush()
}
