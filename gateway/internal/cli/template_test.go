package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// readRecipe returns what the verb build makes of its arguments after the name.
func readRecipe(args ...string) (protocol.Recipe, error) {
	recipe, _, err := readBuildArguments(args...)
	return recipe, err
}

func readBuildArguments(args ...string) (recipe protocol.Recipe, options client.BuildOptions, err error) {
	flags := pflag.NewFlagSet("build", pflag.ContinueOnError)
	given := addRecipeFlags(flags)
	if err := flags.Parse(append([]string{"name"}, args...)); err != nil {
		return recipe, options, err
	}
	recipe, err = given.recipe(flags.Args(), &options)
	return recipe, options, err
}

func TestWhatAPathMeansToABuild(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"app/Dockerfile": "FROM app", "app/dev/Dockerfile.dev": "FROM dev", "app/dev/Dockerfile.dev.dockerignore": "x",
		"app/dev/base": "ARG A\nfrom base", "app/plain": "from : default", "app/more.yaml": "user: app",
		"app/files.yaml": "from: default\nfiles: [{from: a}]", "data/table": "", "empty/file": "",
	} {
		err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(content), 0o600))
		if err != nil {
			t.Fatal(err)
		}
	}
	for args, want := range map[string]string{
		"app":                             `"FROM app" in "app" without ""`,
		"app/Dockerfile":                  `"FROM app" in "app"`,
		"app -f app/dev/Dockerfile.dev":   `"FROM dev" in "app" without "x\n"`,
		"app/dev/base --context app":      `"ARG A\nfrom base" in "app"`,
		"-f app/Dockerfile":               `"FROM app" in "app"`,
		"app/more.yaml -f app/Dockerfile": `"FROM app" in "app"`,
		"app/files.yaml":                  `"default" in "app"`,
		"app/plain":                       `"default" in ""`,
		"data":                            `"default" in ""`,
		"empty":                           "has no Dockerfile",
		"app --from default":              "names its own source",
		"app/Dockerfile -f app/dev/base":  "give no --file",
	} {
		recipe, options, err := readBuildArguments(strings.Fields(args)...)
		got := fmt.Sprintf("%q in %q without %q", recipe.From+recipe.Dockerfile, options.Folder, options.Ignore)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %s, want %s", args, got, want)
		}
	}
}

func TestFlagsAddToARecipe(t *testing.T) {
	got, err := readRecipe(strings.Fields("--from default --allow a.test --allow b.test:8443 --vcpus 2 --memory 768 " +
		"--disk 4096 --start serve --start-port 80 --start-ready check")...)
	want := protocol.Recipe{
		From: "default", Network: protocol.Network{Allow: []string{"a.test", "b.test:8443"}},
		Limits: protocol.MachineSize{VCPUs: 2, MemoryMiB: 768, DiskMiB: 4096},
		Start:  protocol.StartCommand{Command: "serve", Port: 80, Ready: "check"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the recipe is %+v (%v)", got, err)
	}
}

func TestBuildSecretsComeFromVariablesAndFiles(t *testing.T) {
	t.Setenv("TOKEN", "of the shell")
	t.Setenv("HOME", t.TempDir())
	if err := os.WriteFile(filepath.Join(os.Getenv("HOME"), "rc"), []byte("of a file\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := parseBuildSecrets([]string{"TOKEN", "id=a,env=TOKEN", "type=file,id=b,src=~/rc", "c,from=~/rc"})
	want := protocol.BuildSecrets{"TOKEN": "of the shell", "a": "of the shell", "b": "of a file\n", "c": "of a file\n"}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the secrets are %q (%v)", map[string]string(got), err)
	}
	for _, spec := range []string{"TOKEN=inline", "NOT_EXPORTED", "id=a,src=absent"} {
		if _, err := parseBuildSecrets([]string{spec}); err == nil || strings.Contains(err.Error(), "inline") {
			t.Errorf("%s gives %v", spec, err)
		}
	}
}

func TestShippedRecipesAreValid(t *testing.T) {
	shipped := map[string]string{"minimal": "sudo", "data": "pandas", "browser": "chromium", "containers": "podman"}
	for name, installs := range shipped {
		recipe, err := readRecipe(name)
		all := strings.Join(append(recipe.Packages.Apt, recipe.Packages.Pip...), " ")
		if err != nil || !strings.Contains(all, installs) || recipe.From+recipe.Image == "" {
			t.Errorf("%s is %+v (%v)", name, recipe, err)
		}
	}
	_, err := readRecipe("absent")
	if err == nil || !strings.Contains(err.Error(), "minimal, data, browser and containers") {
		t.Errorf("an unknown recipe: %v", err)
	}
}

func TestRecipeFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "from: data:3\nsteps:\n  - |\n    cd /srv\n    make a,b\nenv:\n  PORT: 80\n" +
		"limits:\n  memory_mib: 512\nnetwork:\n  allow: [example.com]\n" +
		"start:\n  command: serve\n  port: 80\n  timeout: 90s\n"
	want := protocol.Recipe{
		From: "data:3", Steps: []string{"cd /srv\nmake a,b"}, Env: map[string]string{"PORT": "80"},
		Limits: protocol.MachineSize{MemoryMiB: 512}, Network: protocol.Network{Allow: []string{"example.com"}},
		Start: protocol.StartCommand{Command: "serve", Port: 80, Timeout: protocol.Duration(90 * time.Second)},
	}
	read := func(text string) (protocol.Recipe, error) {
		path := filepath.Join(t.TempDir(), "recipe.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return readRecipe(path)
	}
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")} {
		if got, err := read(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q is %+v (%v)", text, got, err)
		}
	}
	_, err := read("from: default\nstep:\n  - true\n")
	if err == nil || !strings.Contains(err.Error(), `recipe.yaml:2: unknown key "step"; did you mean "steps"?`) {
		t.Errorf("a misspelt key: %v", err)
	}
}

func TestBuildOutputCannotActOnTheTerminal(t *testing.T) {
	var shown strings.Builder
	progress := buildProgress{to: &shown}
	for _, event := range []protocol.BuildEvent{{Output: "one\r\ntw"}, {Output: "o\x1b[2J"}, {Step: "next\nstep"}} {
		progress.show(event)
	}
	if want := "    one\n    two\\x1b[2J\nberth: next step\n"; shown.String() != want {
		t.Errorf("got %q, want %q", shown.String(), want)
	}
}
