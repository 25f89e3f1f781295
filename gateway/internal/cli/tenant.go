package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
)

func tenantCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tenant",
		Short: "Set the quotas, ceilings and defaults of tenants, or delete one",
		Long:  "Set the quotas, ceilings and defaults of tenants, or delete one. This takes the scope operator.",
		Example: `  berth tenant set acme quotas.running=50 user_quotas.running=5 max_limits.memory_mib=4096
  berth tenant set acme 'max_network=["*.example.com"]' defaults.idle_timeout=5m
  berth tenant set acme quotas.running=     # back to the hosts' setting
  berth tenant rm acme --yes`,
	}
	remove := brief("rm NAME --yes", cobra.ExactArgs(1), "Delete a tenant for good, with all its sessions and data")
	sure := remove.Flags().Bool("yes", false, "confirm: nothing can be brought back, and the name cannot be used again")
	cmd.AddCommand(
		clientVerb(brief("ls", cobra.NoArgs, "List tenants"), listTenants),
		clientVerb(brief("show NAME", cobra.ExactArgs(1), "Print a tenant's settings"), showTenant),
		clientVerb(brief("set NAME KEY=VALUE...", cobra.MinimumNArgs(2),
			"Change some of a tenant's settings"), setTenant),
		clientVerb(remove, func(ctx context.Context, c *call) error {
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
