package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const registryHelp = `

A registry's credentials come from BERTH_REGISTRY_USERNAME and
BERTH_REGISTRY_PASSWORD, and are not stored. With BERTH_REGISTRY_HOST, only that
registry gets them. Ctrl-C stops the build.`

func templateBuildCommand() *cobra.Command {
	cmd := NewCommand("build NAME [PATH]", cobra.RangeArgs(1, 2), "Build the next version of a template")
	cmd.Long = `Build the next version of a template, and print it as NAME:VERSION.

PATH is a folder that has a Dockerfile, a Dockerfile, a recipe's YAML file, or one
of the recipes minimal, data, browser and containers. Flags add to it. With neither
PATH nor a source, NAME must be one of those four. Files are copied from the context,
which is that folder, or the one that the file is in.` + registryHelp
	cmd.Example = `  berth template build app .
  berth template build app . -f docker/Dockerfile --target dev --secret NPM_TOKEN
  berth template build data
  berth template build api ./api.yaml
  berth template build tools --from default --apt sqlite3 --pip ruff
  berth template build alpine --image docker.io/library/alpine:3
  docker save my-app | berth template build app --archive -`
	flags := cmd.Flags()
	recipeFlags := addRecipeFlags(flags)
	kernel := flags.String("kernel", "", "boot this `FILE`, a bzImage or vmlinux")
	given := addBuildFlags(flags, "let every tenant use it; takes the scope operator too")
	flags.BoolVar(&given.NoCache, "no-cache", false, "run every step of the Dockerfile")

	var recipe protocol.Recipe
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		recipe, err = recipeFlags.recipe(args, &given.BuildOptions)
		return err
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		return c.followBuild(*given, func(options client.BuildOptions) (*protocol.Template, error) {
			files := map[*io.Reader]string{&options.Image: recipeFlags.archive, &options.Kernel: *kernel}
			if recipeFlags.archive == "-" {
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
	cmd.Long = "Build the next version of a template from the recipe of its latest, with security updates.\n" +
		"One that was made of an uploaded image or a context has only its packages upgraded." +
		registryHelp
	cmd.Example = "  berth template rebuild data"
	given := addBuildFlags(cmd.Flags(), "the shared template of that name")
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		return c.followBuild(*given, func(options client.BuildOptions) (*protocol.Template, error) {
			return c.RebuildTemplate(ctx, c.args[0], options)
		})
	})
}

// buildFlags are those that both build and rebuild take.
type buildFlags struct {
	client.BuildOptions
	secrets []string
}

func addBuildFlags(flags *pflag.FlagSet, sharedHelp string) *buildFlags {
	var options buildFlags
	flags.BoolVar(&options.Shared, "shared", false, sharedHelp)
	flags.Var(trimmedFlag(&options.Isolation), "isolation",
		"build it in `microvm` or gvisor (default the best on offer); its sessions may have either")
	flags.StringArrayVar(&options.secrets, "secret", nil,
		"give the steps the variable `NAME` of this shell as a secret; may be repeated.\n"+
			"Or NAME,from=PATH; or as for Docker, id=NAME with src=PATH or env=VARIABLE")
	return &options
}

// followBuild shows progress on stderr, and the result on stdout.
func (c *call) followBuild(
	given buildFlags, build func(client.BuildOptions) (*protocol.Template, error),
) (err error) {
	options := given.BuildOptions
	options.Secrets, err = parseBuildSecrets(given.secrets)
	if err != nil {
		return err
	}
	progress := &buildProgress{to: c.stderr}
	options.Progress = progress.show
	options.Credentials.Username = Getenv("BERTH_REGISTRY_USERNAME")
	options.Credentials.Password = Getenv("BERTH_REGISTRY_PASSWORD")
	options.Credentials.Host = Getenv("BERTH_REGISTRY_HOST")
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

// parseBuildSecrets takes no value from the command line, where other users and the shell's history would see it.
func parseBuildSecrets(specs []string) (protocol.BuildSecrets, error) {
	secrets := protocol.BuildSecrets{}
	for _, spec := range specs {
		var id, file, variable string
		for i, option := range strings.Split(Trim(spec), ",") {
			switch key, value, hasValue := strings.Cut(strings.TrimSpace(option), "="); {
			case i == 0 && !hasValue:
				id = key
			case key == "id":
				id = value
			case key == "src", key == "source", key == "from":
				file = value
			case key == "env":
				variable = value
			case option != "type=file" && option != "type=env":
				return nil, usageErrorf("--secret takes no value, which other users could see: " +
					"give NAME, NAME,from=PATH, id=NAME,src=PATH or id=NAME,env=VARIABLE")
			}
		}
		value, err := readBuildSecret(file, cmp.Or(variable, id))
		if err != nil {
			return nil, usageErrorf("--secret %s: %v", id, err)
		}
		secrets[id] = value
	}
	return secrets, secrets.Validate()
}

// readBuildSecret keeps every byte of a file, as Docker does.
func readBuildSecret(file, variable string) (string, error) {
	if file != "" {
		if rest, inHome := strings.CutPrefix(file, "~/"); inHome { // no shell expands it after "src="
			home, err := os.UserHomeDir()
			if err != nil {
				return "", err
			}
			file = filepath.Join(home, rest)
		}
		return readSecret(file, true)
	}
	value := os.Getenv(variable)
	if value == "" {
		return "", fmt.Errorf("this shell has not exported %s", variable)
	}
	return value, nil
}
