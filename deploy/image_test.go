// Package deploy has only tests, of the files beside it.
package deploy

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

func read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// words returns what a program prints at the top of the checkout.
func words(t *testing.T, program string, args ...string) []string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = "..", &stderr
	cmd.Env = append(os.Environ(), "GOOS=linux", "MAKEFLAGS=")
	output, err := cmd.Output()
	if err != nil || len(output) == 0 {
		t.Fatalf("%s printed %q: %v\n%s", cmd, output, err, &stderr)
	}
	return strings.Fields(string(output))
}

// inContext reports whether .dockerignore lets a file through.
func inContext(t *testing.T, file string) bool {
	t.Helper()
	patterns, err := ignorefile.ReadAll(strings.NewReader(read(t, "../.dockerignore")))
	if err != nil {
		t.Fatal(err)
	}
	ignored, err := patternmatcher.MatchesOrParentMatches(file, patterns)
	if err != nil {
		t.Fatal(err)
	}
	return !ignored
}

// copied is one source of a COPY from the checkout, and the absolute path that it gets.
type copied struct{ from, to string }

// copies returns those of each stage of the Dockerfile, by its name.
func copies(t *testing.T) map[string][]copied {
	stages := map[string][]copied{}
	var stage, workdir string
	for _, line := range regexp.MustCompile(`(?m)^(FROM|WORKDIR|COPY) .*`).FindAllString(read(t, "Dockerfile"), -1) {
		args := slices.DeleteFunc(strings.Fields(line), func(word string) bool { return strings.HasPrefix(word, "--") })
		last := args[len(args)-1]
		target := path.Join(workdir, last)
		if path.IsAbs(last) {
			target = last
		}
		switch {
		case args[0] == "FROM":
			stage, workdir = last, "/"
		case args[0] == "WORKDIR":
			workdir = target
		case !strings.Contains(line, "--from="):
			for _, source := range args[1 : len(args)-1] {
				stages[stage] = append(stages[stage], copyOf(t, source, target, strings.HasSuffix(last, "/")))
			}
		}
	}
	return stages
}

func copyOf(t *testing.T, source, target string, intoFolder bool) copied {
	info, err := os.Stat("../" + source)
	if err != nil {
		t.Fatal(err)
	}
	if intoFolder && !info.IsDir() {
		target = path.Join(target, path.Base(source))
	}
	return copied{path.Clean(source), path.Clean(target)}
}

// wantInputs checks that a stage has each file where it lies in the checkout, under /src.
func wantInputs(t *testing.T, stage string, files []string) {
	made := copies(t)[stage]
	for _, file := range files {
		present := slices.ContainsFunc(made, func(c copied) bool {
			covers := c.from == "." || strings.HasPrefix(file+"/", c.from+"/")
			return covers && c.to == path.Join("/src", c.from)
		})
		if !present || !inContext(t, file) {
			t.Errorf("the stage %s lacks %s", stage, file)
		}
	}
}

func TestPageStageHasWhatMakeBuildsThePageFrom(t *testing.T) {
	wantInputs(t, "page", words(t, "make", "--no-print-directory", "--eval", "inputs: ; @echo $(PAGE_INPUTS)",
		"inputs"))
}

func TestProgramStageHasWhatGoCompiles(t *testing.T) {
	const format = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.ImportPath}}/{{.}} {{end}}` +
		`{{range .EmbedFiles}}{{$.ImportPath}}/{{.}} {{end}}{{end}}`
	var sources []string
	for _, file := range words(t, "go", "list", "-buildvcs=false", "-deps", "-f", format, "./gateway/cmd/berth",
		"./vmhost/cmd/berth-agent", "./vmhost/cmd/prebuild") {
		file = strings.TrimPrefix(file, "github.com/berth-sh/berth/")
		builtInImage := strings.HasPrefix(file, "web/dist/") || path.Base(file) == "berth-agent"
		if !builtInImage {
			sources = append(sources, file)
		}
	}
	wantInputs(t, "program", append(sources, "Makefile", "go.mod", "go.sum"))
}

func TestGVisorStageHasItsModule(t *testing.T) {
	wantInputs(t, "gvisor", words(t, "git", "ls-files", "deploy/gvisor"))
}

func TestEveryCopyIsFromTheContext(t *testing.T) {
	for stage, made := range copies(t) {
		for _, c := range made {
			if c.from != "." && !inContext(t, c.from) {
				t.Errorf("the stage %s copies %s, which .dockerignore leaves out", stage, c.from)
			}
		}
	}
}
