package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// wantPackageOutput runs a command, and looks for each text in all that it printed.
func wantPackageOutput(t *testing.T, b Box, command string, succeeds bool, texts ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*Patience) // npm alone takes a good part of the usual
	defer cancel()
	result, err := b.Client.Run(ctx, b.ID, protocol.ProcessRequest{Command: command}, client.WaitOptions{})
	Must(t, err)
	output := result.Stdout + result.Stderr
	t.Logf("%s\n%s", command, output)
	if result.ExitCode == nil || (*result.ExitCode == 0) != succeeds {
		t.Fatalf("it ended as %s, and its success should have been %v", result.Status, succeeds)
	}
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("it did not print %q", text)
		}
	}
}

func awaitPackageEvents(t *testing.T, b Box, want ...string) {
	t.Helper()
	var got []string
	defer func() { t.Logf("the trail has %q", got) }()
	Eventually(t, fmt.Sprintf("the trail has %q", want), func() bool {
		events, err := b.Client.Audit(Bounded(t), b.ID,
			client.AuditOptions{Kinds: []protocol.AuditKind{protocol.AuditPackage}})
		Must(t, err)
		got = nil
		for _, e := range events {
			got = append(got,
				strings.Join(strings.Fields(fmt.Sprintln(e.Registry, e.Name, e.Version, e.Result, e.Source)), " "))
		}
		return !slices.ContainsFunc(want, func(event string) bool { return !slices.Contains(got, event) })
	})
}

// Each start of pip or npm costs seconds under emulation, so the finer rules are tested beside the cache.
func TestPackages(t *testing.T) {
	mirror := packageMirror(t)
	u := startUp(t, t.TempDir(), "BERTH_PACKAGES_MODE=allowed", "BERTH_PACKAGES_DENY=banned",
		"BERTH_PACKAGES_PYPI_URL="+mirror+"/simple", "BERTH_PACKAGES_NPM_URL="+mirror+"/npm",
		"BERTH_PACKAGES_APT_URL="+mirror, "BERTH_PACKAGES_GO_URL="+mirror+"/go",
		"BERTH_PACKAGES_CRATES_URL="+mirror+"/crates")
	b := u.NewBox(t, protocol.CreateRequest{Packages: &protocol.Packages{Deny: []string{"tool>=2"}}})
	const banned = "Berth: banned is denied by 'banned' in the operator's packages.deny"
	const tooNew = "Berth: tool 2.0.0 is denied by 'tool>=2' in the session's packages.deny"

	t.Run("pip", func(t *testing.T) {
		// One interpreter runs pip four times.
		wantPackageOutput(t, b, `python3 -c 'from pip._internal.cli.main import main
print("statuses", *[main(["install", name]) for name in ("banned", "tool==2.0.0", "tampered", "tool")])' && `+
			`echo "ran $(tool-pypi)"`, true,
			banned, "403 Client Error: "+tooNew, "does not match the registry's sha256 hash", "statuses 1 1 1 0",
			"ran 1.0.0")
		awaitPackageEvents(t, b, "pypi tool 1.0.0 allowed "+mirror+"/simple", "pypi banned refused",
			"pypi tool 2.0.0 refused", "pypi tampered 1.0.0 failed "+mirror+"/simple")
	})
	t.Run("npm", func(t *testing.T) {
		// The other two are optional dependencies of tool, so one run both succeeds and meets refusals.
		// npm's log has the URL that a lockfile would get.
		wantPackageOutput(t, b,
			`npm install -g tool && echo "ran $(tool-npm)" && `+
				`echo installed: $(find ~/.local/lib/node_modules -name package.json -printf %P,). &&
			grep -h tgz ~/.npm/_logs/*`, true,
			"ran 1.0.0", "installed: tool/package.json,.", "GET 200 https://registry.npmjs.org/tool/-/tool-1.0.0.tgz")
		awaitPackageEvents(t, b, "npm tool 1.0.0 allowed "+mirror+"/npm", "npm banned refused",
			"npm tampered 1.0.0 failed "+mirror+"/npm")
	})
	t.Run("apt", func(t *testing.T) {
		// The mirror has no key.
		b.Want(t, `sudo sed -i 's/^Signed-By:.*/Trusted: yes/' /etc/apt/sources.list.d/debian.sources`, "")
		wantPackageOutput(t, b, `sudo apt install tool && echo "ran $(tool-apt)"`, true, "ran 1.0.0")
		wantPackageOutput(t, b, `apt-get download banned tampered tool`,
			false, banned, "Berth: tampered 1.0.0 does not match the registry's sha256 hash")
		awaitPackageEvents(t, b, "apt tool 1.0.0 allowed "+mirror, "apt tool 1.0.0 allowed cache",
			"apt banned 1.0.0 refused", "apt tampered 1.0.0 failed "+mirror)
	})
	// The default image has no go, cargo or Poetry, which are tested beside the cache. These are their hosts.
	t.Run("others", func(t *testing.T) {
		wantPackageOutput(t, b, "curl -sS https://proxy.golang.org/example.test/tool/@v/list "+
			"https://index.crates.io/to/ol/tool https://static.crates.io/crates/tool/1.0.0/download "+
			"https://static.crates.io/crates/tool/2.0.0/download https://pypi.org/pypi/tool/1.0.0/json", true,
			"v1.0.0\n", `"vers":"2.0.0","yanked":true`, "the crate 1.0.0", tooNew, "tool-1.0.0-py3-none-any.whl")
		awaitPackageEvents(t, b, "crates tool 1.0.0 allowed "+mirror+"/crates", "crates tool 2.0.0 refused")
	})
	t.Run("offline", func(t *testing.T) {
		offline := u.NewBox(t, protocol.CreateRequest{Packages: &protocol.Packages{Mode: protocol.PackagesOffline}})
		for _, command := range []string{
			"curl -sS https://pypi.org/simple/tool/", "sudo apt-get update --error-on=any",
			"curl -sS https://proxy.golang.org/", "curl -sS https://index.crates.io/",
		} {
			wantPackageOutput(t, offline, command, false, "packages are offline in this session")
		}
	})
}
