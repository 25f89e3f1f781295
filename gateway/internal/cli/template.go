package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func templateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "template",
		Short: "Build, list and delete what sessions start from",
		Long: `A template is the files, defaults and running programs that a session starts with.
Each build of a name makes a new version, which never changes.`,
		Example: `  berth template build data
  berth create --template data`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(templateBuildCommand(), templateRebuildCommand(), templateLsCommand(), templateShowCommand(), templateRmCommand())
	return cmd
}

func templateLsCommand() *cobra.Command {
	return clientVerb(&cobra.Command{
		Use:     "ls",
		Short:   "List templates",
		Example: "  berth template ls",
		Args:    cobra.NoArgs,
	}, func(cmd *cobra.Command, r *remote, _ []string) error {
		templates, err := r.Templates(cmd.Context())
		if err != nil {
			return err
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), templates)
		}
		rows := [][]string{{"NAME", "OWNER", "BUILT", "VERSIONS"}}
		for _, t := range templates {
			rows = append(rows, []string{t.Name, templateOwner(t), templateAge(t), templateVersions(t)})
		}
		return printTable(cmd.OutOrStdout(), rows)
	})
}

func templateOwner(t protocol.Template) string {
	switch {
	case t.Version == 0:
		return "built in"
	case t.Shared:
		return "shared"
	}
	return "tenant"
}

func templateAge(t protocol.Template) string {
	if t.CreatedAt.IsZero() {
		return ""
	}
	return roughly(time.Since(t.CreatedAt)) + " ago"
}

// templateVersions puts the newest first, where a long list is not cut.
func templateVersions(t protocol.Template) string {
	var numbers []string
	for _, number := range slices.Backward(t.Versions) {
		numbers = append(numbers, strconv.Itoa(number))
	}
	return strings.Join(numbers, " ")
}

func templateName(t protocol.Template) string {
	if t.Version == 0 {
		return t.Name
	}
	return fmt.Sprintf("%s:%d", t.Name, t.Version)
}

func templateShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show NAME[:VERSION]",
		Short: "Show a template's defaults, kernel and packages",
		Example: `  berth template show data
  berth template show data:2 --json | jq .recipe`,
		Args: cobra.ExactArgs(1),
	}
	shared := cmd.Flags().Bool("shared", false, "the shared template, even if the tenant has one of that name")
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, args []string) error {
		t, err := r.Template(cmd.Context(), args[0], *shared)
		if err != nil {
			return err
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), t)
		}
		return printTemplate(cmd.OutOrStdout(), *t)
	})
}

func printTemplate(w io.Writer, t protocol.Template) error {
	facts := [][2]string{
		{"Template", templateName(t)}, {"Owner", templateOwner(t)}, {"Versions", templateVersions(t)}, {"Built", templateAge(t)},
		{"Source", strings.TrimSpace(t.Recipe.Image + " " + t.Source)}, {"Size", humanize.IBytes(uint64(t.Bytes))}, {"Kernel", t.Kernel},
		{"User", t.User}, {"Workdir", t.Workdir}, {"Start", t.Start.Command},
	}
	for _, name := range slices.Sorted(maps.Keys(t.Env)) {
		facts = append(facts, [2]string{"Env", name + "=" + t.Env[name]})
	}
	for _, fact := range facts {
		if fact[1] != "" {
			fmt.Fprintf(w, "%-10s%s\n", fact[0], Printable(fact[1]))
		}
	}
	if len(t.Packages) == 0 {
		return nil
	}
	fmt.Fprintln(w)
	rows := [][]string{{"PACKAGE", "VERSION", "FROM"}}
	for _, p := range t.Packages {
		rows = append(rows, []string{p.Name, p.Version, p.Manager})
	}
	return printTable(w, rows)
}

func templateRmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm NAME[:VERSION]",
		Short: "Delete a version of a template, or all of them",
		Long:  "Delete a version of a template, or all of them. Its sessions and snapshots go on working.",
		Example: `  berth template rm data:1
  berth template rm data`,
		Args: cobra.ExactArgs(1),
	}
	shared := cmd.Flags().Bool("shared", false, "the shared template of that name")
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, args []string) error {
		if err := r.DeleteTemplate(cmd.Context(), args[0], *shared); err != nil {
			return err
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), map[string]any{"template": args[0], "deleted": true})
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), args[0], "deleted")
		return err
	})
}
