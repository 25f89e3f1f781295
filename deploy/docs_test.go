package deploy

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	checkout = os.DirFS("..")

	fencedCode = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	linkTarget = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.+)$`)
	unanchored = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// docsPages returns the pages under docs, by their paths in the checkout.
func docsPages(t *testing.T) (pages []string) {
	t.Helper()
	err := fs.WalkDir(checkout, "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages = append(pages, name)
		}
		return err
	})
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	return pages
}

// anchorsOf returns the fragments that GitHub gives a page's headings.
func anchorsOf(page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(fencedCode.ReplaceAllString(page, ""), -1) {
		words := unanchored.ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	for _, page := range append(docsPages(t), "README.md") {
		prose := inlineCode.ReplaceAllString(fencedCode.ReplaceAllString(read(t, "../"+page), ""), "")
		for _, link := range linkTarget.FindAllStringSubmatch(prose, -1) {
			file, anchor, anchored := strings.Cut(link[1], "#")
			if strings.Contains(file, ":") {
				continue
			}
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			if _, err := fs.Stat(checkout, target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, link[1])
				continue
			}
			if anchored && !slices.Contains(anchorsOf(read(t, "../"+target)), anchor) {
				t.Errorf("%s links to %s, which is no heading", page, link[1])
			}
		}
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	const index = "docs/README.md"
	if !strings.Contains(read(t, "../README.md"), "]("+index+")") {
		t.Errorf("README.md needs a link to %s", index)
	}
	list := read(t, "../"+index)
	for _, page := range docsPages(t) {
		if page != index && !strings.Contains(list, "]("+strings.TrimPrefix(page, "docs/")+")") {
			t.Errorf("%s needs a link to %s", index, page)
		}
	}
}

func TestEveryPageThatAFileNamesExists(t *testing.T) {
	// That test reads the pages of a release, from the release's own tree.
	const ofAnotherTree = ":!e2e/upgrade_clients_test.go"
	for _, found := range words(t, "git", "grep", "-InoE", `docs/[A-Za-z0-9_/-]+\.md`, "--", ".", ofAnotherTree) {
		at := strings.LastIndex(found, ":")
		place, page := found[:at], found[at+1:]
		if _, err := fs.Stat(checkout, page); err != nil {
			t.Errorf("%s names %s, which does not exist", place, page)
		}
	}
}
