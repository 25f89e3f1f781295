//go:build linux

package main

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-sh/berth/deploy/docgen"
	"github.com/berth-sh/berth/gateway/internal/settings"
)

var update = flag.Bool("update", false, "write the docs' generated tables, in place of checking them")

// This test is here because only this package has all the settings, with their defaults.
func TestGeneratedTablesAreCurrent(t *testing.T) {
	defaults, err := loadConfig(settings.Sources{})
	if err != nil {
		t.Fatal(err)
	}
	variable := func(key string) string { return settings.Setting{Key: key}.Variable() }
	stale, err := docgen.StalePages(checkoutRoot, defaults, variable)
	if err != nil {
		t.Fatal(err)
	}
	for page, content := range stale {
		if !*update {
			t.Errorf("%s is stale: run make docs", page)
			continue
		}
		if err := os.WriteFile(filepath.Join(checkoutRoot, page), []byte(content), 0o644); err != nil {
			t.Error(err)
		}
	}
}

func TestTheManualListsEveryVerb(t *testing.T) {
	const page = "docs/reference/cli.md"
	_, verbs, _ := strings.Cut(readCheckoutFile(t, page), "\n## Verbs\n")
	table, _, _ := strings.Cut(verbs, "\n#")
	for _, verb := range rootCommand().Commands() {
		row := regexp.MustCompile("(?m)^\\|[^|]*`" + verb.Name() + "[ `]")
		if !verb.Hidden && !row.MatchString(table) {
			t.Errorf("%s needs a row for berth %s", page, verb.Name())
		}
	}
}
