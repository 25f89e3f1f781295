package cli

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

func TestShippedRecipesAreValid(t *testing.T) {
	for name, installs := range map[string]string{"minimal": "sudo", "data": "pandas", "browser": "chromium"} {
		recipe, err := readRecipe(name)
		if err == nil {
			err = recipe.Validate()
		}
		all := strings.Join(append(recipe.Packages.Apt, recipe.Packages.Pip...), " ")
		if err != nil || !strings.Contains(all, installs) || recipe.From+recipe.Image == "" {
			t.Errorf("%s is %+v (%v)", name, recipe, err)
		}
	}
	if _, err := readRecipe("absent"); err == nil || !strings.Contains(err.Error(), "minimal, data and browser") {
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
