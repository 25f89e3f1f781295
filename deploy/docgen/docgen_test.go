package docgen

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

type testQuota struct {
	Running int `yaml:"running" min:"0" max:"9"`
}

type testSettings struct {
	Lease   time.Duration        `yaml:"lease" min:"1s"`
	Quota   testQuota            `yaml:"quota"`
	Tenants map[string]testQuota `yaml:"tenants"`
}

const (
	opening = "# Page\n<!-- make docs writes this from table.tmpl -->\n"
	closing = "<!-- end -->\nThe rest.\n"
	page    = "docs/reference/limits.md"

	protocolSource = `package protocol
type Code string
const Full Code = "disk_full"
const Frame = 64 << 10`

	gatewaySource = `package gateway
import "time"
import "example.com/product/protocol"
const wait, frames = 90 * time.Second, 32 * protocol.Frame
var least = struct{ cpus int }{cpus: 1500}
func Grant() { const longest = 48 * time.Hour }`
)

// generate runs the generator in a small checkout, whose one page has a block from this template.
func generate(t *testing.T, table, block string) (map[string]string, error) {
	t.Helper()
	root := t.TempDir()
	for name, content := range map[string]string{
		"go.mod":              "module example.com/product\n\ngo 1.26\n",
		"protocol/codes.go":   protocolSource,
		"gateway/gateway.go":  gatewaySource,
		"vmhost/a/api/api.go": "package api\nconst page = 1\n",
		"vmhost/b/api/api.go": "package api\nconst page = 2\n",
		"web/app/list.ts":     "export const shown = 2_000;\n",
		"table.tmpl":          table,
		page:                  opening + block + closing,
	} {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return StalePages(root, testSettings{Lease: 2 * time.Minute}, strings.ToUpper)
}

func TestABlockGetsItsValuesFromTheCode(t *testing.T) {
	const table = `{{time "gateway.wait"}}; {{bytes "gateway.frames"}}; {{count "gateway.least.cpus"}}; ` +
		`{{time "gateway.Grant.longest"}}; {{count "ts.shown"}}; {{code "disk_full"}} ` +
		`{{setting "lease"}} {{setting "quota.running"}} {{setting "tenants"}} {{alike "tenants.NAME" "quota"}}`
	const want = "\n90 s; 2 MiB; 1,500; 2 days; 2,000; | `disk_full` | 422 | " +
		"| `lease`<br>`LEASE` | `2m` (at least 1s) | " +
		"| `quota.running`<br>`QUOTA.RUNNING` | none (0 to 9) | | `tenants` | none | `tenants.NAME`\n"
	stale, err := generate(t, table, "old\n")
	if err != nil {
		t.Fatal(err)
	}
	if stale[page] != opening+want+closing {
		t.Errorf("the page became %q", stale[page])
	}
}

func TestEveryMistakeIsNamed(t *testing.T) {
	const table = `{{time "relay.wait"}} {{count "api.page"}} {{code "no_such"}} ` +
		`{{setting "leash"}} {{setting "lease" "a day"}} {{alike "tenants.NAME" "lease"}}`
	_, err := generate(t, table, "")
	if err == nil {
		t.Fatal("it found no mistake")
	}
	for _, want := range []string{
		"table.tmpl: the code has no constant relay.wait, but has gateway.wait",
		"declares api.page in 2 places",
		"no error code no_such",
		"no setting leash",
		"lease has the default 2m0s",
		"tenants.NAME does not have the keys of",
		"the setting quota.running needs a row",
		"the setting tenants.NAME.running needs a row",
		"the error disk_full needs a row",
	} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("it does not say %q:\n%v", want, err)
		}
	}
}

func TestTheTourNamesFunctionsThatExist(t *testing.T) {
	tour, err := os.ReadFile("../../docs/internals/tour.md")
	if err != nil {
		t.Fatal(err)
	}
	steps := regexp.MustCompile("(?m)^\\| \\d+ \\| \\[.*?\\]\\((.*?)\\) \\| `(\\w+)`").FindAllSubmatch(tour, -1)
	if len(steps) == 0 {
		t.Fatal("the tour has no steps")
	}
	for _, step := range steps {
		source, err := os.ReadFile(string(step[1])) // this folder is as deep as the tour's
		if !bytes.Contains(source, fmt.Appendf(nil, ") %s(", step[2])) {
			t.Errorf("%s has no method %s: %v", step[1], step[2], err)
		}
	}
}
