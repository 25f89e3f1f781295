package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/configs/templates"
	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/gateway/internal/settings"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const registryHelp = `

A registry's credentials come from BERTH_REGISTRY_USERNAME and
BERTH_REGISTRY_PASSWORD, and are not stored. Ctrl-C stops the build.`

func templateBuildCommand() *cobra.Command {
	cmd := NewCommand("build NAME [RECIPE]", cobra.RangeArgs(1, 2), "Build the next version of a template")
	cmd.Long = `Build the next version of a template, and print it as NAME:VERSION.

RECIPE is a YAML file, or one of minimal, data and browser. Flags add to it. With
neither RECIPE nor a source, NAME must be one of those three.` + registryHelp
	cmd.Example = `  berth template build data
  berth template build api ./api.yaml
  berth template build tools --from default --apt jq --pip ruff
  berth template build alpine --image docker.io/library/alpine:3
  docker save my-app | berth template build app --archive -`
	flags := cmd.Flags()
	from := flags.String("from", "", "start from this `TEMPLATE`")
	image := flags.String("image", "", "start from this `IMAGE` in a registry")
	archive := flags.String("archive", "",
		"start from this `FILE` from docker save, or tar of an OCI layout; - is stdin")
	kernel := flags.String("kernel", "", "boot this `FILE`, a bzImage or vmlinux")
	apt := flags.StringArray("apt", nil, "install this `PACKAGE` with apt; may be repeated")
	pip := flags.StringArray("pip", nil, "install this `PACKAGE` with pip; may be repeated")
	npm := flags.StringArray("npm", nil, "install this `PACKAGE` with npm; may be repeated")
	steps := flags.StringArray("step", nil, "run this `COMMAND` as root; may be repeated")
	given := addBuildFlags(flags, "let every tenant use it; takes the scope operator too")

	var recipe protocol.Recipe
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		sourced := *from != "" || *image != "" || *archive != ""
		switch {
		case len(args) == 2:
			recipe, err = readRecipe(Trim(args[1]))
		case !sourced:
			recipe, err = readShippedRecipe(Trim(args[0]))
		}
		if err != nil {
			return err
		}
		if sourced {
			recipe.From, recipe.Image = Trim(*from), Trim(*image)
		}
		recipe.Packages.Apt = append(recipe.Packages.Apt, *apt...)
		recipe.Packages.Pip = append(recipe.Packages.Pip, *pip...)
		recipe.Packages.Npm = append(recipe.Packages.Npm, *npm...)
		recipe.Steps = append(recipe.Steps, *steps...)
		return recipe.Validate()
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		return c.followBuild(*given, func(options client.BuildOptions) (*protocol.Template, error) {
			files := map[*io.Reader]string{&options.Image: *archive, &options.Kernel: *kernel}
			if *archive == "-" {
				options.Image = c.stdin
				delete(files, &options.Image)
			}
			for into, path := range files {
				if path == "" {
					continue
				}
				file, err := os.Open(path)
				if err != nil {
					return nil, err
				}
				defer file.Close()
				*into = file
			}
			return c.BuildTemplate(ctx, c.args[0], recipe, options)
		})
	})
}

func templateRebuildCommand() *cobra.Command {
	cmd := NewCommand("rebuild NAME", cobra.ExactArgs(1), "Build a template again, with security updates")
	cmd.Long = "Build the next version of a template from the recipe of its latest, with security updates." +
		registryHelp
	cmd.Example = "  berth template rebuild data"
	given := addBuildFlags(cmd.Flags(), "the shared template of that name")
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		return c.followBuild(*given, func(options client.BuildOptions) (*protocol.Template, error) {
			return c.RebuildTemplate(ctx, c.args[0], options)
		})
	})
}

// addBuildFlags adds those that both build and rebuild take.
func addBuildFlags(flags *pflag.FlagSet, sharedHelp string) *client.BuildOptions {
	var options client.BuildOptions
	flags.BoolVar(&options.Shared, "shared", false, sharedHelp)
	flags.Var(trimmedFlag(&options.Isolation), "isolation",
		"build it in `microvm` or gvisor (default the best on offer); its sessions may have either")
	return &options
}

// followBuild shows progress on stderr, and the result on stdout.
func (c *call) followBuild(
	options client.BuildOptions, build func(client.BuildOptions) (*protocol.Template, error),
) error {
	progress := &buildProgress{to: c.stderr}
	options.Progress = progress.show
	options.Credentials.Username = Getenv("BERTH_REGISTRY_USERNAME")
	options.Credentials.Password = Getenv("BERTH_REGISTRY_PASSWORD")
	built, err := build(options)
	progress.endLine()
	if err != nil {
		return err
	}
	return c.print(built, templateName(*built))
}

// buildProgress prints what a build says as plain lines, which cannot act on a terminal.
type buildProgress struct {
	to      io.Writer
	midLine bool
}

var plainLines = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\t", "    ")

func (p *buildProgress) show(event protocol.BuildEvent) {
	if event.Step != "" {
		p.endLine()
		output.Notef(p.to, "%s", event.Step)
	}
	for line := range strings.Lines(plainLines.Replace(event.Output)) {
		text, ended := strings.CutSuffix(line, "\n")
		if !p.midLine {
			fmt.Fprint(p.to, "    ")
		}
		fmt.Fprint(p.to, output.Printable(text))
		p.midLine = true
		if ended {
			p.endLine()
		}
	}
}

func (p *buildProgress) endLine() {
	if p.midLine {
		fmt.Fprintln(p.to)
	}
	p.midLine = false
}

// readRecipe prefers a file to the shipped recipe of the same name.
func readRecipe(path string) (recipe protocol.Recipe, err error) {
	info, err := os.Stat(path)
	noFile := errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir()
	if noFile && protocol.ValidName(path) {
		return readShippedRecipe(path)
	}
	err = settings.Load(&recipe, settings.Sources{File: path})
	return recipe, err
}

func readShippedRecipe(name string) (recipe protocol.Recipe, err error) {
	text, err := templates.Recipes.ReadFile(name + ".yaml")
	if err != nil {
		return recipe, fmt.Errorf("there is no recipe %q: give a recipe's file after the name, "+
			"one of minimal, data and browser, or --from, --image or --archive", name)
	}
	err = settings.Load(&recipe, settings.Sources{File: name + ".yaml", Content: text})
	return recipe, err
}
