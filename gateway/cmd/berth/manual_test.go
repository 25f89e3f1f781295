//go:build linux

package main

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// manualPages returns the pages under docs, by their paths in the checkout.
func manualPages(t *testing.T) []string {
	t.Helper()
	pages, err := fs.Glob(os.DirFS(checkoutRoot), "docs/*/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	return append(pages, "docs/changelog.md")
}

var (
	fencedCode = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	linkTarget = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.+)$`)
	unanchored = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// anchorsOf returns the fragments that GitHub gives a page's headings.
func anchorsOf(page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(fencedCode.ReplaceAllString(page, ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(unanchored.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	for _, page := range append(manualPages(t), "README.md") {
		prose := inlineCode.ReplaceAllString(fencedCode.ReplaceAllString(readCheckoutFile(t, page), ""), "")
		for _, link := range linkTarget.FindAllStringSubmatch(prose, -1) {
			file, anchor, anchored := strings.Cut(link[1], "#")
			if strings.Contains(file, ":") {
				continue
			}
			target := path.Join(path.Dir(page), cmp.Or(file, path.Base(page)))
			if _, err := os.Stat(filepath.Join(checkoutRoot, target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, link[1])
			} else if anchored && !slices.Contains(anchorsOf(readCheckoutFile(t, target)), anchor) {
				t.Errorf("%s links to %s, which is no heading", page, link[1])
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	_, list, _ := strings.Cut(readCheckoutFile(t, "README.md"), "\n## Documentation\n")
	for _, page := range manualPages(t) {
		if !strings.Contains(list, "]("+page+")") {
			t.Errorf("README.md needs a row for %s", page)
		}
	}
}

func TestTheManualListsEveryVerb(t *testing.T) {
	_, verbs, _ := strings.Cut(readCheckoutFile(t, "docs/reference/cli.md"), "\n## Verbs\n")
	table, _, _ := strings.Cut(verbs, "\n#")
	for _, verb := range rootCommand().Commands() {
		if !verb.Hidden && !regexp.MustCompile("(?m)^\\|[^|]*`"+verb.Name()+"[ `]").MatchString(table) {
			t.Errorf("docs/reference/cli.md needs a row for berth %s", verb.Name())
		}
	}
}
