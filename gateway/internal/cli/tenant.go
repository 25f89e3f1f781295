package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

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
	remove := &cobra.Command{Use: "rm NAME --yes", Short: "Delete a tenant for good, with all its sessions and data", Args: cobra.ExactArgs(1)}
	sure := remove.Flags().Bool("yes", false, "confirm: nothing can be brought back, and the name cannot be used again")
	cmd.AddCommand(
		clientVerb(&cobra.Command{Use: "ls", Short: "List tenants", Args: cobra.NoArgs}, listTenants),
		clientVerb(&cobra.Command{Use: "show NAME", Short: "Print a tenant's settings", Args: cobra.ExactArgs(1)}, showTenant),
		clientVerb(&cobra.Command{Use: "set NAME KEY=VALUE...", Short: "Change some of a tenant's settings", Args: cobra.MinimumNArgs(2)}, setTenant),
		clientVerb(remove, func(cmd *cobra.Command, r *remote, args []string) error {
			if !*sure {
				return usageErrorf("this deletes all of %s's sessions and data, and its name cannot be used again; add --yes", args[0])
			}
			stop := showWait(cmd, "deleting the tenant")
			err := r.DeleteTenant(cmd.Context(), args[0])
			if stop(); err != nil || !r.json {
				return err
			}
			return showTenant(cmd, r, args)
		}),
	)
	return cmd
}

func listTenants(cmd *cobra.Command, r *remote, _ []string) error {
	tenants, err := r.Tenants(cmd.Context())
	if err != nil {
		return err
	}
	if r.json {
		return PrintJSON(cmd.OutOrStdout(), tenants)
	}
	rows := [][]string{{"NAME", "STATE", "MAX RUNNING", "MAX STORED", "MAX SOCKETS", "CREATES/S"}}
	for _, t := range tenants {
		row := []string{t.Name, "active"}
		if !t.DeletedAt.IsZero() {
			row[1] = "deleted"
		}
		for _, quota := range []int{t.Quotas.Running, t.Quotas.Stored, t.Quotas.Sockets, t.Quotas.CreatesPerSecond} {
			if row = append(row, strconv.Itoa(quota)); quota == 0 {
				row[len(row)-1] = "-"
			}
		}
		rows = append(rows, row)
	}
	return printTable(cmd.OutOrStdout(), rows)
}

func showTenant(cmd *cobra.Command, r *remote, args []string) error {
	found, err := r.Tenant(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	return PrintJSON(cmd.OutOrStdout(), found)
}

func setTenant(cmd *cobra.Command, r *remote, args []string) error {
	found, err := r.Tenant(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	settings := found.TenantSettings
	for _, pair := range args[1:] {
		if settings, err = withSetting(settings, pair); err != nil {
			return usageErrorf("%q: %v", pair, err)
		}
	}
	if found, err = r.SetTenant(cmd.Context(), args[0], settings); err != nil {
		return err
	}
	return PrintJSON(cmd.OutOrStdout(), found)
}

// withSetting applies KEY=VALUE, where the key has dots and the value is JSON, plain text, or empty to unset it.
func withSetting(settings protocol.TenantSettings, pair string) (next protocol.TenantSettings, err error) {
	key, text, ok := strings.Cut(pair, "=")
	if !ok {
		return next, errors.New("expected KEY=VALUE")
	}
	var value any
	if text = strings.TrimSpace(text); text != "" && json.Unmarshal([]byte(text), &value) != nil {
		value = text
	}
	var tree map[string]any
	plain, _ := json.Marshal(settings) // plain fields
	_ = json.Unmarshal(plain, &tree)
	branch, names := tree, strings.Split(strings.TrimSpace(key), ".")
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
