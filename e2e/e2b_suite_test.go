//go:build e2b

package e2e

import (
	"crypto/tls"
	"flag"
	"maps"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
)

var e2bCheckouts = flag.String("e2b", "", "a folder with the checkouts E2B and code-interpreter")

const (
	e2bGuide      = "../docs/guide/moving-from-e2b.md"
	sandboxDomain = "sandboxes.localhost"
	leastPassing  = 0.95
)

// leftOut matches the tests that dial an outside host, or need R or Java.
var leftOut = []string{
	`test_internet_access\.py`,
	`test_network\.py::test_(allow_specific|deny_|allow_takes|firewall_|update_network)`,
	`test_build\.py::.*_symlinks$`, `test_(background_build|run_cmd|make_symlink)\.py`, // these pull from Docker Hub
	`test_(r|java)\.py`, `::test_(r|java)_kernel`, `::test_cwd_(r|java)$`,
}

// e2bSuite is the tests of one of E2B's packages.
type e2bSuite struct {
	name, folder string
	tests        []string
}

var e2bSuites = []e2bSuite{
	{"e2b", "E2B/packages/python-sdk", []string{"tests/sync", "tests/shared/git"}},
	{"e2b-code-interpreter", "code-interpreter/python", []string{"tests/sync"}},
}

func TestE2BsOwnTests(t *testing.T) {
	python := installE2BTestTools(t)
	// The tests reach sandboxes' ports over HTTPS.
	front := httptest.NewUnstartedServer(nil)
	_, port, err := net.SplitHostPort(front.Listener.Addr().String())
	Must(t, err)
	u := startDataUp(t,
		"BERTH_PREVIEWS_DOMAIN="+sandboxDomain, "BERTH_PREVIEWS_SCHEME=https", "BERTH_PREVIEWS_PORT="+port)
	env := append(e2bVariables(t, u.Site), "E2B_DOMAIN=localhost", "SSL_CERT_FILE="+serveTLSBefore(t, front, u.URL))

	passed := map[string]bool{}
	for _, suite := range e2bSuites {
		maps.Copy(passed, suite.run(t, python, env))
	}
	guide, err := os.ReadFile(e2bGuide)
	Must(t, err)
	failures := 0
	for _, name := range slices.Sorted(maps.Keys(passed)) {
		listed := strings.Contains(string(guide), "`"+name[strings.LastIndex(name, ":")+1:]+"`")
		if !passed[name] {
			failures++
			t.Logf("failed: %s", name)
		}
		if !passed[name] && !listed {
			t.Errorf("%s does not say why %s fails", e2bGuide, name)
		}
	}
	share := float64(len(passed)-failures) / float64(len(passed))
	t.Logf("%d of %d tests pass: %.1f%%", len(passed)-failures, len(passed), 100*share)
	if share < leastPassing {
		t.Errorf("fewer than %.0f%% pass", 100*leastPassing)
	}
}

// serveTLSBefore has front pass its requests to a gateway, and returns the file of its authority.
func serveTLSBefore(t *testing.T, front *httptest.Server, gateway string) string {
	authority := servers.NewAuthority(t)
	certificate, err := tls.LoadX509KeyPair(authority.Issue("*." + sandboxDomain))
	Must(t, err)
	target, err := url.Parse(gateway)
	Must(t, err)
	front.Config.Handler = httputil.NewSingleHostReverseProxy(target)
	front.TLS = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{certificate}}
	front.StartTLS()
	t.Cleanup(front.Close)
	return authority.File
}

var projectVersion = regexp.MustCompile(`(?m)^version = "(.+)"`)

// installE2BTestTools returns a Python that has pytest, and the published packages of the checkouts' versions.
func installE2BTestTools(t *testing.T) (python string) {
	install := []string{"-m", "pip", "install", "--quiet", "pytest<10", "pytest-asyncio<2", "pytest-timeout<3"}
	for _, suite := range e2bSuites {
		project, err := os.ReadFile(filepath.Join(*e2bCheckouts, suite.folder, "pyproject.toml"))
		version := projectVersion.FindSubmatch(project)
		if err != nil || version == nil {
			t.Fatalf("E2B must be a folder with checkouts of e2b-dev/E2B and e2b-dev/code-interpreter: %v", err)
		}
		install = append(install, suite.name+"=="+string(version[1]))
	}
	venv := t.TempDir()
	python = filepath.Join(venv, "bin", "python")
	RunWithSDK(t, nil, "python3", "-m", "venv", venv)
	RunWithSDK(t, nil, python, install...)
	return python
}

// run returns whether each test has passed in all its stages. It writes nothing in the checkout.
func (s e2bSuite) run(t *testing.T, python string, env []string) map[string]bool {
	report := filepath.Join(t.TempDir(), "report")
	plugins, err := filepath.Abs("testdata/e2b")
	Must(t, err)
	cmd := exec.CommandContext(t.Context(), python, "-m", "pytest", "-p", "suite_plugin", "-p", "no:cacheprovider",
		"-o", "addopts=--import-mode=importlib", "--timeout", "180", "--tb", "short", "-q")
	cmd.Args = append(cmd.Args, s.tests...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = filepath.Join(*e2bCheckouts, s.folder), os.Stdout, os.Stderr
	cmd.Env = slices.Concat(os.Environ(), env, []string{
		"PYTHONPATH=" + plugins, "PYTHONDONTWRITEBYTECODE=1",
		"BERTH_E2B_REPORT=" + report, "BERTH_E2B_LEFT_OUT=" + strings.Join(leftOut, "|"),
	})
	const someFailed = 1
	if err := cmd.Run(); err != nil && cmd.ProcessState.ExitCode() != someFailed {
		t.Fatalf("the tests of %s did not run: %v", s.name, err)
	}
	lines, err := os.ReadFile(report)
	Must(t, err)
	passed := map[string]bool{}
	for line := range strings.Lines(string(lines)) {
		outcome, test, _ := strings.Cut(strings.TrimSpace(line), " ")
		name := s.name + "/" + test
		soFar, seen := passed[name]
		passed[name] = outcome == "passed" && (soFar || !seen)
	}
	return passed
}
