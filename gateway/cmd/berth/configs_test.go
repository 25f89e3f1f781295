//go:build linux

package main

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-sh/berth/gateway/internal/settings"
	"github.com/berth-sh/berth/protocol"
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

// settingNames returns every key that a settings file may have, at any depth.
func settingNames(t reflect.Type) (names []string) {
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		return settingNames(t.Elem())
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); name != "" {
			names = append(names, name)
		}
		names = append(names, settingNames(field.Type)...)
	}
	return names
}

func TestEverySettingHasARowInTheManual(t *testing.T) {
	var documented []string
	var manual string
	for _, page := range manualPages(t) {
		manual += readCheckoutFile(t, page)
	}
	for line := range strings.Lines(manual) {
		if row, ok := strings.CutPrefix(line, "| `"); ok {
			firstCell, _, _ := strings.Cut(row, "|")
			documented = append(documented, regexp.MustCompile(`\w+`).FindAllString(firstCell, -1)...)
		}
	}
	names := settingNames(reflect.TypeFor[config]())
	if len(names) == 0 {
		t.Fatal("found no settings")
	}
	for _, name := range names {
		if !slices.Contains(documented, name) {
			t.Errorf("no page in docs has a row for the setting %s", name)
		}
	}
}

func TestTheManualListsEveryErrorCodeWithItsStatus(t *testing.T) {
	_, section, _ := strings.Cut(readCheckoutFile(t, "docs/reference/api.md"), "\n## Errors\n")
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (\\d+) \\|").FindAllStringSubmatch(section, -1) {
		documented[row[1]] = row[2]
	}
	declared := regexp.MustCompile(`Code += "(\w+)"`).FindAllStringSubmatch(readCheckoutFile(t, "protocol/problem.go"), -1)
	if len(declared) == 0 {
		t.Fatal("found no codes in protocol/problem.go")
	}
	for _, match := range declared {
		code := match[1]
		if want := strconv.Itoa(protocol.Code(code).Errorf("").Status); documented[code] != want {
			t.Errorf("docs/reference/api.md needs a row for %s with status %s, and has %q", code, want, documented[code])
		}
		delete(documented, code)
	}
	for code := range documented {
		t.Errorf("docs/reference/api.md lists %s, which is no code", code)
	}
}
