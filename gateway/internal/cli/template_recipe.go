package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/configs/templates"
	"github.com/berth-sh/berth/gateway/internal/settings"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
	"github.com/berth-sh/berth/protocol/text"
)

// recipeFlags say where a recipe and its context are, and what to add to it.
type recipeFlags struct {
	archive, dockerfile, context string
	added                        protocol.Recipe
}

func addRecipeFlags(flags *pflag.FlagSet) *recipeFlags {
	f := &recipeFlags{}
	r := &f.added
	flags.Var(trimmedFlag(&r.From), "from", "start from this `TEMPLATE`")
	flags.Var(trimmedFlag(&r.Image), "image", "start from this `IMAGE` in a registry")
	flags.StringVar(&f.archive, "archive", "",
		"start from this `FILE` from docker save, or tar of an OCI layout; - is stdin")
	flags.StringVarP(&f.dockerfile, "file", "f", "", "build this `DOCKERFILE`")
	flags.StringVar(&f.context, "context", "", "copy files from this `FOLDER`")
	flags.Var(buildArgsFlag(&r.BuildArgs), "build-arg",
		"`KEY=VALUE` for an ARG, or KEY for this shell's; may be repeated. It is stored, so give no secret")
	flags.Var(trimmedFlag(&r.Target), "target", "build this `STAGE` of the Dockerfile (default the last)")
	flags.StringArrayVar(&r.Packages.Apt, "apt", nil, "install this `PACKAGE` with apt; may be repeated")
	flags.StringArrayVar(&r.Packages.Pip, "pip", nil, "install this `PACKAGE` with pip; may be repeated")
	flags.StringArrayVar(&r.Packages.Npm, "npm", nil, "install this `PACKAGE` with npm; may be repeated")
	flags.StringArrayVar(&r.Steps, "step", nil, "run this `COMMAND` as root; may be repeated")
	flags.Var(entriesFlag(&r.Network.Allow), "allow", "let the build connect to this `HOST`; may be repeated")
	flags.IntVar(&r.Limits.VCPUs, "vcpus", 0, "virtual CPUs of the build")
	flags.IntVar(&r.Limits.MemoryMiB, "memory", 0, "memory of the build, in `MiB`")
	flags.IntVar(&r.Limits.DiskMiB, "disk", 0, "disk of the build, in `MiB`")
	flags.StringVar(&r.Start.Command, "start", "", "have this `COMMAND` running in every session")
	flags.IntVar(&r.Start.Port, "start-port", 0, "the start command is ready once it listens on this `PORT`")
	flags.StringVar(&r.Start.Ready, "start-ready", "", "the start command is ready once this `COMMAND` succeeds")
	return f
}

func buildArgsFlag(into *map[string]string) pflag.Value {
	pairs := pairsFlag(into)
	return parsedFlag{"stringArray", func(pair string) error {
		if strings.Contains(pair, "=") {
			return pairs.Set(pair)
		}
		if value, exported := os.LookupEnv(pair); exported {
			(*into)[pair] = value
		}
		return nil
	}}
}

// recipe reads the arguments of the verb, and gives the options their context.
func (f *recipeFlags) recipe(args []string, options *client.BuildOptions) (recipe protocol.Recipe, err error) {
	sourced := f.added.From+f.added.Image+f.archive != ""
	var folder string
	switch {
	case len(args) == 2:
		recipe, folder, err = f.readPath(Trim(args[1]))
	case f.dockerfile != "":
		folder = filepath.Dir(f.dockerfile)
	case f.context != "" && !sourced:
		recipe, folder, err = f.readPath(f.context)
	case !sourced:
		recipe, err = readShippedRecipe(Trim(args[0]))
	}
	if err != nil {
		return recipe, err
	}
	if sourced {
		recipe.From, recipe.Image = f.added.From, f.added.Image
	}
	if f.dockerfile != "" {
		if recipe.Dockerfile, options.Ignore, err = readDockerfile(f.dockerfile); err != nil {
			return recipe, err
		}
	}
	if recipe.Dockerfile != "" || len(recipe.Files) > 0 {
		options.Folder = cmp.Or(f.context, folder)
	}
	f.addTo(&recipe)
	return recipe, recipe.Validate()
}

func (f *recipeFlags) addTo(r *protocol.Recipe) {
	added := f.added
	if r.BuildArgs == nil && len(added.BuildArgs) > 0 {
		r.BuildArgs = map[string]string{}
	}
	maps.Copy(r.BuildArgs, added.BuildArgs)
	r.Target = cmp.Or(added.Target, r.Target)
	r.Packages.Apt = append(r.Packages.Apt, added.Packages.Apt...)
	r.Packages.Pip = append(r.Packages.Pip, added.Packages.Pip...)
	r.Packages.Npm = append(r.Packages.Npm, added.Packages.Npm...)
	r.Steps = append(r.Steps, added.Steps...)
	r.Network.Allow = append(r.Network.Allow, added.Network.Allow...)
	r.Limits.VCPUs = cmp.Or(added.Limits.VCPUs, r.Limits.VCPUs)
	r.Limits.MemoryMiB = cmp.Or(added.Limits.MemoryMiB, r.Limits.MemoryMiB)
	r.Limits.DiskMiB = cmp.Or(added.Limits.DiskMiB, r.Limits.DiskMiB)
	r.Start.Command = cmp.Or(added.Start.Command, r.Start.Command)
	r.Start.Port = cmp.Or(added.Start.Port, r.Start.Port)
	r.Start.Ready = cmp.Or(added.Start.Ready, r.Start.Ready)
}

// readPath returns the recipe at a path, which is empty for a Dockerfile, and the folder that goes with it.
// It prefers a file, or a folder with a Dockerfile, to the shipped recipe of the same name.
func (f *recipeFlags) readPath(path string) (recipe protocol.Recipe, folder string, err error) {
	info, err := os.Stat(path)
	isFolder := err == nil && info.IsDir()
	if isFolder && f.dockerfile == "" {
		f.dockerfile = findDockerfile(path)
	}
	_, unshipped := fs.Stat(templates.Recipes, path+".yaml")
	switch {
	case isFolder && f.dockerfile != "":
		return recipe, path, nil
	case isFolder && unshipped != nil:
		return recipe, "", fmt.Errorf("the folder %s has no Dockerfile; name one with --file, or give a recipe", path)
	case (isFolder || errors.Is(err, fs.ErrNotExist)) && protocol.ValidName(path):
		recipe, err = readShippedRecipe(path)
		return recipe, "", err
	case err != nil || !isDockerfile(path, info):
		err = settings.Load(&recipe, settings.Sources{File: path})
		return recipe, filepath.Dir(path), err
	case f.dockerfile != "":
		return recipe, "", usageErrorf("%s is a Dockerfile, so give no --file, or give a folder in its place", path)
	}
	f.dockerfile = path
	return recipe, filepath.Dir(path), nil
}

func findDockerfile(folder string) string {
	for _, name := range []string{protocol.DockerfileName, "dockerfile", "Containerfile", "e2b.Dockerfile"} {
		if info, err := os.Stat(filepath.Join(folder, name)); err == nil && !info.IsDir() {
			return filepath.Join(folder, name)
		}
	}
	return ""
}

var fromInstruction = regexp.MustCompile(`(?im)^FROM[ \t]+[^:\s]`)

// isDockerfile goes by a file's name, and if that does not tell, by whether it has a FROM instruction.
func isDockerfile(path string, info fs.FileInfo) bool {
	switch name := strings.ToLower(filepath.Base(path)); {
	case strings.HasSuffix(name, ".yaml"), strings.HasSuffix(name, ".yml"), strings.HasSuffix(name, ".json"):
		return false
	case strings.Contains(name, "dockerfile"), strings.Contains(name, "containerfile"):
		return true
	case !info.Mode().IsRegular():
		return false // a pipe can be read only once
	}
	content, _ := text.ReadFile(path, protocol.MaxDockerfileBytes) // the recipe's reader reports a failure
	return fromInstruction.Match(content)
}

// readDockerfile also returns the patterns that are the file's own, and win over the context's.
func readDockerfile(path string) (dockerfile, ignore string, err error) {
	content, err := text.ReadFile(path, protocol.MaxDockerfileBytes)
	if err != nil {
		return "", "", err
	}
	if len(content) == 0 {
		return "", "", fmt.Errorf("%s is empty", path)
	}
	patterns, err := text.ReadFile(path+protocol.IgnoreFileName, protocol.MaxIgnoreBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return string(content), "", nil
	}
	return string(content), string(patterns) + "\n", err // even an empty one wins
}

func readShippedRecipe(name string) (recipe protocol.Recipe, err error) {
	text, err := templates.Recipes.ReadFile(name + ".yaml")
	if err != nil {
		return recipe, fmt.Errorf("there is no recipe %q: give a recipe's file after the name, "+
			"one of minimal, data, browser and containers, or --from, --image or --archive", name)
	}
	err = settings.Load(&recipe, settings.Sources{File: name + ".yaml", Content: text})
	return recipe, err
}
