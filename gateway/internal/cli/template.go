package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
)

func templateCommand() *cobra.Command {
	cmd := NewCommand("template", cobra.NoArgs, "Build, list and delete what sessions start from")
	cmd.Long = `A template is the files, defaults and running programs that a session starts with.
Each build of a name makes a new version, which never changes.`
	cmd.Example = `  berth template build data
  berth create --template data`
	cmd.RunE = showHelp
	ls := NewCommand("ls", cobra.NoArgs, "List templates")
	ls.Example = "  berth template ls"
	cmd.AddCommand(templateBuildCommand(), templateRebuildCommand(), clientVerb(ls, listTemplates))
	cmd.AddCommand(templateShowCommand(), templateRmCommand())
	return cmd
}

func listTemplates(ctx context.Context, c *call) error {
	all, err := c.Templates(ctx)
	if err != nil {
		return err
	}
	return printList(c, all, "NAME,OWNER,BUILT,VERSIONS", func(t protocol.Template) []string {
		return []string{t.Name, templateOwner(t), ago(t.CreatedAt), templateVersions(t)}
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
	cmd := NewCommand("show NAME[:VERSION]", cobra.ExactArgs(1), "Show a template's defaults, kernel and packages")
	cmd.Example = `  berth template show data
  berth template show data:2 --json | jq .recipe`
	shared := cmd.Flags().Bool("shared", false, "the shared template, even if the tenant has one of that name")
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		t, err := c.Template(ctx, c.args[0], *shared)
		if err != nil {
			return err
		}
		if err := c.print(t, describeTemplate(*t)...); err != nil || c.json || len(t.Packages) == 0 {
			return err
		}
		rows := [][]string{{"PACKAGE", "VERSION", "FROM"}}
		for _, p := range t.Packages {
			rows = append(rows, []string{p.Name, p.Version, p.Manager})
		}
		fmt.Fprintln(c.stdout)
		return output.Table(c.stdout, rows)
	})
}

func describeTemplate(t protocol.Template) (lines []string) {
	facts := [][2]string{
		{"Template", templateName(t)}, {"Owner", templateOwner(t)}, {"Versions", templateVersions(t)},
		{"Built", ago(t.CreatedAt)}, {"Source", strings.TrimSpace(t.Recipe.Image + " " + t.Source)},
		{"Size", size(t.Bytes)}, {"Kernel", t.Kernel},
		{"User", t.User}, {"Workdir", t.Workdir}, {"Start", t.Start.Command},
	}
	for _, pair := range sortedPairs(t.Env) {
		facts = append(facts, [2]string{"Env", pair})
	}
	for _, fact := range facts {
		if fact[1] != "" {
			lines = append(lines, fmt.Sprintf("%-10s%s", fact[0], fact[1]))
		}
	}
	return lines
}

func templateRmCommand() *cobra.Command {
	cmd := NewCommand("rm NAME[:VERSION]", cobra.ExactArgs(1), "Delete a version of a template, or all of them")
	cmd.Long = "Delete a version of a template, or all of them. Its sessions and snapshots go on working."
	cmd.Example = `  berth template rm data:1
  berth template rm data`
	shared := cmd.Flags().Bool("shared", false, "the shared template of that name")
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		if err := c.DeleteTemplate(ctx, c.args[0], *shared); err != nil {
			return err
		}
		return c.print(map[string]any{"template": c.args[0], "deleted": true}, c.args[0]+" deleted")
	})
}
