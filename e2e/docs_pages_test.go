package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

// docsPage is a page's examples. docs/internals/development.md describes how they are marked.
type docsPage struct {
	path   string
	blocks []docsBlock
}

// docsBlock is a fenced block of code.
type docsBlock struct {
	line           int
	language, code string
	// mark is "not run", "slow" or "file", if a comment above the block says so. note is the rest of that comment.
	mark, note string
}

func (b docsBlock) runs() bool {
	if b.mark == "slow" {
		return os.Getenv("BERTH_DOCS") == "full"
	}
	return b.language == "sh" && b.mark == ""
}

var markedBlock = regexp.MustCompile("(?m)^(?: *<!-- (not run|slow|file): (.+) -->\n)? *```(\\w*)\n((?s:.*?))^ *```$")

// readDocsPages returns the README and every page under docs.
func readDocsPages(t *testing.T) (pages []docsPage) {
	t.Helper()
	checkout := os.DirFS("..")
	paths := []string{"README.md"}
	Must(t, fs.WalkDir(checkout, "docs", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			paths = append(paths, path)
		}
		return err
	}))
	for _, path := range paths {
		content, err := fs.ReadFile(checkout, path)
		Must(t, err)
		pages = append(pages, parseDocsPage(path, string(content)))
	}
	return pages
}

func parseDocsPage(path, text string) docsPage {
	page := docsPage{path: path}
	for _, at := range markedBlock.FindAllStringIndex(text, -1) {
		parts := markedBlock.FindStringSubmatch(text[at[0]:at[1]])
		page.blocks = append(page.blocks, docsBlock{
			line: 1 + strings.Count(text[:at[0]], "\n"),
			mark: parts[1], note: parts[2], language: parts[3], code: parts[4],
		})
	}
	return page
}

// docsStep is commands, and the output that the page shows after them, if any.
type docsStep struct {
	line     int // of their block
	commands string
	shown    []string
}

// steps cuts the blocks that are run after each group of lines that show output.
func (p docsPage) steps() (steps []docsStep) {
	for _, block := range p.blocks {
		if !block.runs() {
			continue
		}
		step := docsStep{line: block.line}
		for line := range strings.Lines(block.code) {
			if shown, ok := strings.CutPrefix(line, "#>"); ok {
				step.shown = append(step.shown, strings.TrimSpace(shown))
				continue
			}
			if step.shown != nil {
				steps = append(steps, step)
				step = docsStep{line: block.line}
			}
			step.commands += line
		}
		steps = append(steps, step)
	}
	return steps
}

// matches reports whether output ends with the lines that the page shows.
func (s docsStep) matches(output string) bool {
	if s.shown == nil {
		return true
	}
	shown := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(s.shown, "\n")), `\.\.\.`, `(?s:.*)`)
	output = strings.TrimSpace(strings.ReplaceAll(output, "\r", ""))
	return regexp.MustCompile(`(^|\n)` + shown + `$`).MatchString(output)
}

func TestDocsOutputIsComparedWithWhatIsShown(t *testing.T) {
	page := parseDocsPage("", "<!-- not run: why -->\n```sh\nskipped\n```\n\n```sh\none\n#> s_... paused\ntwo\n```\n")
	steps := page.steps()
	if got, want := fmt.Sprintf("%v", steps), "[{6 one\n [s_... paused]} {6 two\n []}]"; got != want {
		t.Fatalf("the steps are %q, and not %q", got, want)
	}
	for output, want := range map[string]bool{
		"s_1 paused\n":          true,
		"earlier\ns_1 paused\n": true,
		"s_1 paused\nlater\n":   false,
		"not s_1 paused\n":      false,
		"s_1 running\n":         false,
		"":                      false,
	} {
		if steps[0].matches(output) != want {
			t.Errorf("%q should match: %v", output, want)
		}
	}
}

func TestDocsExamplesThatAreNotRunHaveATrueReason(t *testing.T) {
	tests, targets := regexp.MustCompile(`\bTest[A-Z]\w+`), regexp.MustCompile(`\bmake ([a-z-]+)`)
	declared := func(pattern string, files ...string) bool {
		args := []string{"-rqE", pattern, "--exclude-dir=node_modules", "--exclude-dir=.?*"}
		for _, file := range files {
			args = append(args, "--include="+file)
		}
		grep := exec.Command("grep", args...)
		grep.Dir = ".."
		return grep.Run() == nil
	}
	for _, page := range readDocsPages(t) {
		for _, block := range page.blocks {
			if slices.Contains([]string{"bash", "console", "shell", "zsh"}, block.language) {
				t.Errorf("%s:%d: commands go in a block of sh, so that they are run", page.path, block.line)
			}
			for _, test := range tests.FindAllString(block.note, -1) {
				if !declared(`^func `+test+`\(`, "*_test.go") {
					t.Errorf("%s:%d: there is no %s", page.path, block.line, test)
				}
			}
			for _, target := range targets.FindAllStringSubmatch(block.note, -1) {
				if !declared(`^`+target[1]+`:`, "Makefile", "*.mk") {
					t.Errorf("%s:%d: there is no %s", page.path, block.line, target[0])
				}
			}
		}
	}
}
