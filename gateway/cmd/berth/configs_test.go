//go:build linux

package main

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/berth-sh/berth/gateway/internal/settings"
)

const checkoutRoot = "../../.."

func readCheckoutFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(checkoutRoot, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestExampleConfigsLoad(t *testing.T) {
	t.Setenv("BERTH_DATA", t.TempDir())
	defaults, err := loadConfig(settings.Sources{})
	if err != nil {
		t.Fatal(err)
	}
	files, err := filepath.Glob(filepath.Join(checkoutRoot, "configs", "*.yaml"))
	if err != nil || len(files) == 0 {
		t.Fatalf("found no examples: %v", err)
	}
	manual := readCheckoutFile(t, "docs/reference/configuration.md")
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			loaded, err := loadConfig(settings.Sources{File: file})
			if err != nil {
				t.Fatal(err)
			}
			if reflect.DeepEqual(loaded, defaults) {
				t.Error("it changes no setting")
			}
			if !strings.Contains(manual, "(../../configs/"+filepath.Base(file)+")") {
				t.Error("docs/reference/configuration.md does not link to it")
			}
		})
	}
}
