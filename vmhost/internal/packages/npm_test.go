package packages

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

const npmPackage = "https://registry.npmjs.org/@scope/a"

// publishToNPM lists @scope/a, whose tarballs hold their versions. The last is the latest.
func (m *mirror) publishToNPM(registry string, versions ...string) {
	var listed []string
	for _, version := range versions {
		const manifest = `"%s": {"version": "%[1]s", "bin": "kept",
			"dist": {"tarball": "%s/blobs/%[1]s", "shasum": "%040[4]d", "integrity": "%[3]s"}}`
		listed = append(listed, fmt.Sprintf(manifest, version, registry, integrityOf(version), 0))
		m.put("/npm/blobs/"+version, version)
	}
	const index = `{"readme": "kept", "dist-tags": {"latest": "%s"}, "versions": {"junk": 1, %s}}`
	m.put("/npm/@scope/a", fmt.Sprintf(index, versions[len(versions)-1], strings.Join(listed, ",")))
}

func TestPackumentsNameThePublicRegistry(t *testing.T) {
	m := newMirror(t)
	for _, named := range []string{m.URL + "/npm", "https://registry.npmjs.org"} {
		m.publishToNPM(named, "1.0.0")
		g := guestWith(t, newCache(t, m.config()), protocol.Packages{})
		const tarball = npmPackage + "/-/a-1.0.0.tgz"
		for _, accept := range []string{plainJSON, abbreviatedJSON} {
			body := g.want(200, `"tarball":"`+tarball+`"`, "https://registry.npmjs.org/@scope%2fa", "Accept", accept)
			if strings.Contains(body, m.URL) || strings.Count(body, "kept") != 2 {
				t.Errorf("got %s", body)
			}
			asked := m.asked("@scope")
			if !strings.HasPrefix(asked[len(asked)-1].Header.Get("Accept"), accept) ||
				asked[0].RequestURI != "/npm/@scope%2fa" {
				t.Errorf("the upstream was not asked for @scope%%2fa as %s", accept)
			}
		}
		g.want(200, `"version":"1.0.0"`, npmPackage+"/latest")
		g.want(200, "1.0.0", tarball)
		g.recorded("npm @scope/a 1.0.0 allowed " + m.URL + "/npm")
		g.want(404, `{"error":"Berth: the registry does not have @scope/a 9.0.0"}`, npmPackage+"/-/a-9.0.0.tgz")
	}
}

func TestRefusedVersionsLeaveThePackument(t *testing.T) {
	m := newMirror(t)
	m.publishToNPM(m.URL+"/npm", "1.2.0", "1.10.0", "1.11.0-beta", "2.0.0")
	cache := newCache(t, m.config())
	g := guestWith(t, cache, protocol.Packages{Deny: []string{"npm:@scope/*>=2"}})
	var got struct {
		Tags     map[string]string `json:"dist-tags"`
		Versions object
	}
	body := g.want(200, `"policyRestrictions":{"message":"Berth: @scope/a 2.0.0 is denied`, npmPackage)
	must(t, json.Unmarshal([]byte(body), &got))
	versions := slices.Sorted(maps.Keys(got.Versions))
	if fmt.Sprint(versions) != "[1.10.0 1.11.0-beta 1.2.0]" || got.Tags["latest"] != "1.10.0" {
		t.Errorf("got %v and %v", versions, got.Tags)
	}
	g.want(403, "is denied", npmPackage+"/-/a-2.0.0.tgz")
	g.recorded("npm @scope/a 2.0.0 refused")
	g.want(403, "is denied", npmPackage+"/2.0.0")
	m.put("/npm/blobs/1.2.0", "tampered")
	g.want(424, "sha512", npmPackage+"/-/a-1.2.0.tgz")
}

func TestRequiredHashesComeFromALockfileOrAPin(t *testing.T) {
	m := newMirror(t)
	m.publishToNPM(m.URL+"/npm", "1.0.0", "2.0.0")
	cache := newCache(t, m.config())
	g := guestWith(t, cache, protocol.Packages{RequireHashes: true})
	g.want(403, "npm ci", npmPackage)
	g.want(200, "2.0.0", npmPackage+"/-/a-2.0.0.tgz")

	g = guestWith(t, cache, protocol.Packages{
		RequireHashes: true, Allow: []string{"npm:@scope/a#" + integrityOf("1.0.0")},
	})
	g.want(200, `"latest":"1.0.0"`, npmPackage)
	g.want(200, "1.0.0", npmPackage+"/-/a-1.0.0.tgz")
	g.want(403, "does not match", npmPackage+"/-/a-2.0.0.tgz")
}

// This is the host's npm, since one in an emulated guest takes far longer to start.
func TestNPMShowsTheReason(t *testing.T) {
	program := servers.Require(t, "npm")
	m := newMirror(t)
	m.publishToNPM(m.URL+"/npm", "1.0.0", "2.0.0")
	m.put("/npm/blobs/1.0.0", "tampered")
	handler := newCache(t, m.config()).Open(Options{
		Policy: protocol.Packages{Mode: "allowed", Deny: []string{"banned", "@scope/a>=2"}},
		Record: func(protocol.AuditEvent) {},
	})
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Host = npmHost
		handler.ServeHTTP(w, r)
	}))
	defer registry.Close()
	for asked, want := range map[string]string{
		"banned":         "Berth: banned is denied by 'banned'",
		"@scope/a@2.0.0": "Berth: @scope/a 2.0.0 is denied by '@scope/a>=2'",
		"@scope/a":       "Berth: @scope/a 1.0.0 does not match the registry's sha512 hash",
	} {
		// With the registry for a proxy too, nothing can leave loopback.
		cmd := exec.Command(program, "install", asked, "--registry", registry.URL, "--replace-registry-host=always",
			"--https-proxy", registry.URL, "--noproxy=127.0.0.1", "--no-update-notifier", "--prefix=.")
		cmd.Dir = t.TempDir()
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}
		if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("npm install %s: %v: %s", asked, err, output)
		}
	}
}
