package settings_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/berth-sh/berth/gateway/internal/settings"
	"github.com/berth-sh/berth/protocol"
)

const sample = `# Every kind of value.
name: 007 # stays text
debug: yes
redis: "redis://localhost"
peer: 127.0.0.1

origins:
  - /café
host:
  vcpus: 08
  idle_timeout: 1.5
tls: &tls
  cert: c
  key: !!str no
pairs:
  - *tls
  - <<: *tls
    cert: d
groups:
  Site Ops: [admin, watch]
`

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := config{
		shared:  shared{Redis: "redis://localhost"},
		Name:    "007",
		Debug:   true,
		Peer:    netip.MustParseAddr("127.0.0.1"),
		Origins: []address{"/café"},
		Host:    host{Driver: "auto", VCPUs: 8, IdleTimeout: protocol.Duration(1500 * time.Millisecond)},
		TLS:     pair{"c", "no"},
		Pairs:   []pair{{"c", "no"}, {"d", "no"}},
		Groups:  map[string][]string{"Site Ops": {"admin", "watch"}},
	}
	pasted := strings.NewReplacer(
		": ", ":\u00a0", "- *", "-\u00a0*", "- /", "-\u00a0/", "<<: ", "<<: ", "Ops: ", "Ops: ",
	)
	forms := []string{
		sample,
		strings.TrimSpace(sample),
		"\ufeff" + sample,
		"%YAML 1.2\n---\n" + sample + "...\n",
		"---\n" + sample + "---\n",
		"---\n--- # twice\n" + sample,
		pasted.Replace(sample),
		strings.ReplaceAll(sample, "admin", "Admin"),
		"\t# caf\xe9\n" + sample,
		"\u00a0 # pasted\n" + sample + " \u00a0\n",
	}
	for _, end := range []string{"\r\n", "\r", " \t \n", "\n\t\n"} {
		forms = append(forms, strings.ReplaceAll(sample, "\n", end))
	}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		form, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(sample)
		if err != nil {
			t.Fatal(err)
		}
		forms = append(forms, form)
	}
	for _, form := range forms {
		loads(t, form, settings.Sources{}, want)
	}
}

func TestFileThatSaysNothingKeepsTheDefaults(t *testing.T) {
	for _, content := range []string{
		"", "\n \n", "\ufeff", "# a\n  # b", "---", "{}", "host:\n  # vcpus: 1\nname:\norigins: ~",
	} {
		loads(t, content, settings.Sources{}, defaults())
	}
}

func TestBlockTextKeepsItsTabsAndHashes(t *testing.T) {
	want := defaults()
	want.Name = "all:\n\techo\n# done"
	loads(t, "name: |\n  all:\n  \techo\n  # done\n", settings.Sources{}, want)
}

func TestBrokenFile(t *testing.T) {
	const noTab = "found a tab or a reserved character; indent evenly, with no tabs"
	for content, want := range map[string]string{
		"host:\n\tvcpus: 1":                   "b.yaml:2: invalid YAML: " + noTab,
		"host:\n  \tvcpus: 1":                 "b.yaml:2: invalid YAML: found a tab character",
		"host:\n\u00a0 vcpus: 1":              "b.yaml:2: a no-break or other special space",
		"debug: no\nname: “x”":                "b.yaml:2: expected straight quotes",
		"debug: no\nname: caf\xe9":            "b.yaml:2: expected text; save the file as UTF-8",
		"n\x00a\x00":                          "b.yaml:1: expected text",
		"debug: no\nname: \"x":                "b.yaml:2: invalid YAML",
		"debug: no\norigins: [/a":             "b.yaml:2: invalid YAML",
		"host:\n    vcpus: 1\n  driver: qemu": "b.yaml:3: invalid YAML",
		"name: a\n---\nname: b":               "b.yaml:3: a second document",
		"name: a\n---\n---\nname: b":          "b.yaml:4: a second document",
		"origins: &a [*a]":                    "b.yaml:1: invalid YAML: anchor value contains itself",
		"name: !env HOME":                     "b.yaml:1: YAML tags are not supported",
		"tls:\n  <<: 1":                       "b.yaml:2: invalid YAML: map merge requires map",
		"debug: no\nname: {{x}}":              "b.yaml:2: expected a name as the key",
	} {
		fails(t, content, settings.Sources{}, want)
	}
}

func TestLimits(t *testing.T) {
	laughs := "a0: &a0 [x, x]\n"
	for i := range 80 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for content, want := range map[string]string{
		strings.Repeat("#", 1<<20+1):           "read settings: b.yaml is larger than 1024 KiB",
		laughs:                                 "b.yaml:1: invalid YAML: document contains excessive aliasing",
		"name: " + strings.Repeat("[", 20_000): "b.yaml:1: invalid YAML: exceeded max depth",
		strings.Repeat("- ", 20_000) + "x":     "b.yaml:1: invalid YAML: exceeded max depth",
		strings.Repeat("k", 257) + ": 1":       "b.yaml:1: unknown key \"" + strings.Repeat("k", 64) + "\";",
	} {
		fails(t, content, settings.Sources{}, want)
	}
	loads(t, strings.Repeat("#", 1<<20), settings.Sources{}, defaults())
	long := defaults()
	long.Origins = slices.Repeat([]address{"/"}, 15e3)
	loads(t, "origins: ["+strings.Repeat("/,", 15e3)+"]", settings.Sources{}, long)
}

func FuzzFile(f *testing.F) {
	f.Add(sample)
	f.Add("? name\n: >-\n  a\ntls: {<<: [&a {cert: c}, *a]}")
	path := filepath.Join(f.TempDir(), "b.yaml")
	f.Fuzz(func(t *testing.T, content string) {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		err := settings.Load(&config{}, settings.Sources{File: path})
		if err != nil && !strings.HasPrefix(err.Error(), path+":") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
