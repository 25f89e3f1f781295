package settings_test

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/gateway/internal/settings"
	"github.com/berth-sh/berth/protocol"
)

type config struct {
	shared  `yaml:",inline"`
	Name    string              `yaml:"name"`
	Debug   bool                `yaml:"debug"`
	Origins []address           `yaml:"origins"`
	Peer    netip.Addr          `yaml:"peer"`
	Host    host                `yaml:"host"`
	TLS     pair                `yaml:"tls"`
	Pairs   []pair              `yaml:"pairs"`
	Groups  map[string][]string `yaml:"groups" oneof:"admin watch"`
	Hidden  string              `yaml:"-"`
}

type shared struct {
	Redis address `yaml:"redis" secret:"true"`
	PIN   int     `yaml:"pin" secret:"true"`
}

type host struct {
	Driver      string            `yaml:"driver" oneof:"auto qemu"`
	VCPUs       int               `yaml:"vcpus" min:"1" max:"9"`
	IdleTimeout protocol.Duration `yaml:"idle_timeout" min:"1s" max:"1h"`
}

type address string

func (a address) Check() error {
	_, err := url.ParseRequestURI(string(a))
	return err
}

type pair struct {
	Cert string `yaml:"cert"`
	Key  string `yaml:"key" secret:"true"`
}

func (p *pair) Check() error {
	if (p.Cert == "") != (p.Key == "") {
		return fmt.Errorf("expected both cert and key, not %q and %q", p.Cert, p.Key)
	}
	return nil
}

func defaults() config {
	return config{Name: "berth", Origins: []address{"/default"}, Host: host{Driver: "auto", VCPUs: 2}}
}

// load reads content as the file b.yaml.
func load(t *testing.T, content string, sources settings.Sources) (config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	sources.File = "b.yaml"
	if err := os.WriteFile(sources.File, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	c := defaults()
	err := settings.Load(&c, sources)
	return c, err
}

func loads(t *testing.T, content string, sources settings.Sources, want config) {
	t.Helper()
	if got, err := load(t, content, sources); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q:\n got %+v, %v\nwant %+v", content, got, err, want)
	}
}

func fails(t *testing.T, content string, sources settings.Sources, want string) {
	t.Helper()
	_, err := load(t, content, sources)
	if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("%.200q:\n got %v\nwant %s", content, err, want)
	}
}

func environ(variables ...string) settings.Sources { return settings.Sources{Environ: variables} }

func flag(name, key, value string) settings.Sources {
	return settings.Sources{Flags: []settings.Flag{{Name: name, Key: key, Value: value}}}
}

func TestFlagsBeatVariablesBeatTheFile(t *testing.T) {
	sources := flag("vcpus", "host.vcpus", "5")
	sources.Environ = []string{
		"BERTH_HOST_VCPUS=4", "BERTH_HOST_IDLE_TIMEOUT= 90\r", "BERTH_ORIGINS=/a, /b,",
		"BERTH_DEBUG=TRUE", "BERTH_PIN=-7",
		"BERTH_NAME=", "BERTH_HOST_DRIVER= ", "BERTH_TOKEN=x", "BERTH_HOST=x", "BERTH_HIDDEN=x", "NAME=x",
	}
	loads(t, "name: file\norigins: [/file]\nhost:\n  vcpus: 3\n  idle_timeout: 5s\n", sources, config{
		shared: shared{PIN: -7}, Name: "file", Debug: true, Origins: []address{"/a", "/b"},
		Host: host{Driver: "auto", VCPUs: 5, IdleTimeout: protocol.Duration(90 * time.Second)},
	})
}

func TestListNamesEachSettingAndItsVariable(t *testing.T) {
	var got []string
	for _, s := range settings.List(&struct {
		shared `yaml:",inline"`
		TLS    pair   `yaml:"tls"`
		Hidden string `yaml:"-"`
	}{}) {
		got = append(got, s.Key, s.Variable())
	}
	const want = "redis BERTH_REDIS pin BERTH_PIN tls.cert BERTH_TLS_CERT tls.key BERTH_TLS_KEY"
	if strings.Join(got, " ") != want {
		t.Errorf("got %q", got)
	}
}

func TestEmptyFlagClearsAValue(t *testing.T) {
	c := defaults()
	if err := settings.Load(&c, flag("name", "name", "")); err != nil || c.Name != "" {
		t.Errorf("got %q, %v", c.Name, err)
	}
}

func TestStructIsCheckedAfterEverySource(t *testing.T) {
	want := defaults()
	want.TLS = pair{Cert: "c", Key: "k=="}
	loads(t, "tls:\n  cert: c\n", environ("BERTH_TLS_KEY=k=="), want)
	fails(t, "tls:\n  cert: c\n", environ("BERTH_TLS_CERT=d"), "b.yaml:1, BERTH_TLS_CERT: tls: expected both")
}

func TestMistakeNamesItsLine(t *testing.T) {
	for content, want := range map[string]string{
		"\n# note\nnane: x":              `b.yaml:3: unknown key "nane"; did you mean "name"?`,
		"host:\r  Idle-Timeout: 1":       `b.yaml:2: host: unknown key "Idle-Timeout"; did you mean "idle_timeout"?`,
		"host:\nvcpus: 1":                `b.yaml:2: unknown key "vcpus"; indent "vcpus" under "host"`,
		"host.vcpus: 1":                  `b.yaml:1: unknown key "host.vcpus"; indent "vcpus" under "host"`,
		"hidden: x":                      `b.yaml:1: unknown key "hidden"`,
		"name: a\ndebug: no\n'name': b":  `b.yaml:3: invalid YAML: mapping key "name" already defined at line 1`,
		"name: a\ncolour:\n  a: 1":       `b.yaml:2: unknown key "colour"`,
		"host:\n  driver: xen":           `b.yaml:2: host.driver: expected one of auto, qemu, not "xen"`,
		"host:\n  vcpus: 0":              `b.yaml:2: host.vcpus: expected a whole number from 1 to 9, not "0"`,
		"host:\n  vcpus: 10":             `b.yaml:2: host.vcpus: expected a whole number from 1 to 9, not "10"`,
		"host:\n  vcpus: 1.5":            `b.yaml:2: host.vcpus: expected a whole number`,
		"host:\n  vcpus:\n    - 1":       `b.yaml:2: host.vcpus: expected a whole number from 1 to 9, not a list`,
		"host:\n  idle_timeout: 61m":     `b.yaml:2: host.idle_timeout: expected a duration from 1s to 1h`,
		"host:\n  idle_timeout: soon":    `b.yaml:2: host.idle_timeout: expected a duration`,
		"pin: 99999999999999999999":      `b.yaml:1: pin: expected a whole number`,
		"debug: maybe":                   `b.yaml:1: debug: expected true or false, not "maybe"`,
		"peer: nowhere":                  `b.yaml:1: peer: ParseAddr("nowhere")`,
		"origins:\n  - /a\n  - b":        `b.yaml:3: origins[1]: parse "b"`,
		"origins:\n  - /a\n  -":          `b.yaml:3: origins[1]: the item is empty`,
		"groups:\n  ops: [admin, root]":  `b.yaml:2: groups["ops"][1]: expected one of admin, watch, not "root"`,
		"groups: [ops]":                  `b.yaml:1: groups: expected "key: value" lines, not a list`,
		"host: qemu":                     `b.yaml:1: host: expected "key: value" lines, not a single value`,
		"- name":                         `b.yaml:1: expected "key: value" lines, not a list`,
		"pairs:\n  cert: c":              `b.yaml:1: pairs: expected a list`,
		"name: a\ntls:\n  cert: c":       `b.yaml:2: tls: expected both cert and key`,
		"pairs:\n  - {}\n  - cert: c":    `b.yaml:3: pairs[1]: expected both cert and key`,
		"name: |\n  a\n\n  b\ndebug: 2":  `b.yaml:5: debug:`,
		"name: \"a\n\n  b\"\n\ndebug: 2": `b.yaml:5: debug:`,
		"name: a\n  b\n\n\ndebug: 2":     `b.yaml:5: debug:`,
	} {
		fails(t, content, settings.Sources{}, want)
	}
	fails(t, "host:\r\n  colour: 1", settings.Sources{},
		`b.yaml:2: host: unknown key "colour"; expected one of driver, vcpus, idle_timeout`)
}

func TestMistakeNamesItsVariableOrFlag(t *testing.T) {
	fails(t, "", environ("BERTH_HOST_VCPUS=x"),
		`BERTH_HOST_VCPUS: host.vcpus: expected a whole number from 1 to 9, not "x"`)
	fails(t, "", environ("BERTH_PAIRS=x"), "BERTH_PAIRS: pairs: can be set only in the settings file")
	fails(t, "", environ("BERTH_TLS_CERT=x"), "BERTH_TLS_CERT: tls: expected both")
	fails(t, "", flag("driver", "host.driver", "xen"), "--driver: host.driver: expected one of auto, qemu")
	fails(t, "", flag("--size", "size", "1"), `--size: there is no setting "size"`)
}

func TestSecretsAreNeverQuoted(t *testing.T) {
	for _, content := range []string{
		"pin: hunter2",
		"redis: hunter2",
		`redis: "a\thunter2"`,
		"redis: redis://user:hunter2/x@host", // the URL parser quotes this password as a port
		"tls:\n  key: hunter2",
		"pairs:\n  - key: hunter2",
		"redis:hunter2",
		"tls: {key:hunter2}",
		"redis: 'hunter2",
		"redis: *hunter2",
		"redis: !hunter2",
		"redis: |hunter2\n",
		"redis: @hunter2",
		"pin: !!int hunter2",
		"redis: {{hunter2}}",
	} {
		if _, err := load(t, content, settings.Sources{}); err == nil || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q: got %v", content, err)
		}
	}
	if _, err := load(t, "", environ("BERTH_REDIS=hunter2")); err == nil || strings.Contains(err.Error(), "hunter") {
		t.Errorf("variable: got %v", err)
	}
}

func TestUnusableArguments(t *testing.T) {
	err := settings.Load(&config{}, settings.Sources{File: t.TempDir() + "/missing"})
	if !errors.Is(err, os.ErrNotExist) {
		t.Errorf("missing file: %v", err)
	}
	for _, into := range []any{nil, config{}, (*config)(nil), new(int)} {
		if settings.Load(into, settings.Sources{}) == nil {
			t.Errorf("loaded into %T", into)
		}
	}
}

func TestAVariableThatWasSetFromAFileReadsLikeACleanOne(t *testing.T) {
	var got config
	err := settings.Load(&got, settings.Sources{Environ: []string{"BERTH_REDIS=\ufeff redis://host\r\n"}})
	if err != nil || got.Redis != "redis://host" {
		t.Errorf("got %q, %v", got.Redis, err)
	}
}
