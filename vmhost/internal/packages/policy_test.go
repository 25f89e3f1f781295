package packages

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestOnlyBerthUpAllowsPackagesUnasked(t *testing.T) {
	for _, test := range []struct {
		mode     string
		embedded bool
		want     string
	}{{"", true, "allowed"}, {"", false, "offline"}, {"allowed", false, "allowed"}, {"offline", true, "offline"}} {
		config := newMirror(t).config()
		config.Mode = test.mode
		cache := newCacheIn(t, config, Environment{Dir: t.TempDir(), Embedded: test.embedded})
		if got, err := cache.ResolvePolicy("t", nil); err != nil || got.Mode != test.want {
			t.Errorf("%+v: got %+v, %v", test, got, err)
		}
		// The ceiling also binds a session that was made before it.
		allowed := protocol.Packages{Mode: protocol.PackagesAllowed}
		_, err := cache.ResolvePolicy("t", &allowed)
		_, closed := cache.Open(Options{Policy: allowed}).Serves(pypiHost)
		offline := test.want == "offline"
		if errors.Is(err, protocol.ErrPackageDenied) != offline ||
			errors.Is(closed, protocol.ErrPackageDenied) != offline {
			t.Errorf("%+v: asking for packages gave %v, and using them %v", test, err, closed)
		}
	}
}

func TestResolvePolicyTidiesOrRefuses(t *testing.T) {
	config := newMirror(t).config()
	config.Registries, config.RequireHashes = []string{pypi, npm}, true
	cache := newCache(t, config)
	got, err := cache.ResolvePolicy("t", &protocol.Packages{Deny: []string{" a\r", "a", "b"}})
	want := protocol.Packages{Mode: "allowed", Deny: []string{"a", "b"}, RequireHashes: true}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if env := Env(got); env["PIP_REQUIRE_HASHES"] != "1" || env["PIP_RETRIES"] != "" {
		t.Errorf("the variables are %v", env)
	}
	var many []string
	for i := range maxRules + 1 {
		many = append(many, fmt.Sprint("p", i))
	}
	for mention, asked := range map[string]protocol.Packages{
		"online": {Mode: "online"}, "gems": {Registries: []string{"gems"}},
		"does not offer apt":                {Registries: []string{apt}},
		`"a>>1" in the session's deny list`: {Deny: []string{"a>>1"}}, "500 entries": {Allow: many},
	} {
		_, err := cache.ResolvePolicy("t", &asked)
		if err == nil || !strings.Contains(protocol.AsProblem(err).Detail, mention) {
			t.Errorf("got %v, want a problem that mentions %s", err, mention)
		}
	}
}

func TestAClosedRegistrySaysWhyAndAsksNobody(t *testing.T) {
	m := newMirror(t)
	cache, file := newCache(t, m.config()), m.publish("a", "content")
	for why, policy := range map[string]protocol.Packages{
		"offline in this session": {Mode: "offline"}, "packages.registries (npm)": {Registries: []string{npm}},
	} {
		g := guestWith(t, cache, policy)
		serves, closed := g.handler.Serves("PyPI.org.")
		if !serves || !errors.Is(closed, protocol.ErrPackageDenied) || !strings.Contains(closed.Error(), why) {
			t.Errorf("got %v, %v, want %s", serves, closed, why)
		}
		if serves, _ := g.handler.Serves("upload.pypi.org"); serves {
			t.Error("it serves uploads")
		}
		g.want(403, why, file)
		g.recorded("pypi refused")
		if env := Env(g.handler.options.Policy); env["PIP_RETRIES"] != "0" {
			t.Errorf("pip would retry: %v", env)
		}
	}
	if asked := m.asked(""); len(asked) > 0 {
		t.Errorf("the upstream was asked for %s", asked[0].URL)
	}
}

func TestASessionCannotLoosenTheOperatorsLists(t *testing.T) {
	m := newMirror(t)
	config := m.config()
	config.Allow, config.Deny = []string{"a", "b", "d"}, []string{"b"}
	g := guestWith(t, newCache(t, config), protocol.Packages{Allow: []string{"a", "b", "c"}})
	g.want(200, "content", m.publish("a", "content"))
	g.want(403, "the operator's packages.deny", m.publish("b", "content"))
	g.want(403, "the operator's packages.allow", m.publish("c", "content"))
	g.want(403, "the session's packages.allow", m.publish("d", "content"))
	if asked := m.asked("/simple/"); len(asked) != 1 {
		t.Errorf("the upstream heard of %d names, want only the allowed one", len(asked))
	}
}

func TestNothingOfARequestGoesUpstream(t *testing.T) {
	m := newMirror(t)
	g := guestWith(t, newCache(t, m.config()), protocol.Packages{})
	g.want(200, "content", m.publish("a", "content")+"?leak", "Authorization", "leak", "Cookie", "leak", "User-Agent",
		"leak", "Accept", "leak")
	for _, r := range m.asked("") {
		if sent := fmt.Sprint(r.URL, r.Header); strings.Contains(sent, "leak") {
			t.Errorf("the upstream got %s", sent)
		}
	}
	for _, test := range []struct {
		method, url string
		status      int
	}{
		{http.MethodPut, "https://registry.npmjs.org/a", 403},
		{http.MethodPost, "https://pypi.org/simple/a/", 403},
		{http.MethodPost, "https://registry.npmjs.org/-/npm/v1/security/advisories/bulk", 404},
		{http.MethodGet, "https://registry.npmjs.org/-/v1/search?text=leak", 404},
		{http.MethodGet, "https://registry.npmjs.org/@a/%2e%2e", 404},
		{http.MethodGet, "https://pypi.org/simple/%2e%2e/", 404},
		{http.MethodGet, "https://files.pythonhosted.org/anything", 404},
		{http.MethodGet, "http://deb.debian.org/debian/dists/%2e%2e/InRelease", 404},
		{http.MethodGet, "http://deb.debian.org/other/dists/a/InRelease", 404},
		{http.MethodGet, "https://example.test/simple/a/", 421},
	} {
		if got := g.open(test.method, test.url).StatusCode; got != test.status || len(m.asked("")) != 2 {
			t.Errorf("%+v: got %d, after %d requests upstream", test, got, len(m.asked("")))
		}
	}
}

func TestBadSettingsAreRefusedWithoutTheirSecrets(t *testing.T) {
	for _, upstream := range []Upstream{
		{URL: "ftp://u:hunter2@mirror.test"}, {URL: "https://mirror.test/?key=hunter2"},
		{URL: "https://u:hunter2@mirror.test", Token: "t"},
		{Password: "hunter2", Token: "t"}, {FileHosts: []string{"https://files.test/path"}}, {FileHosts: []string{"*"}},
	} {
		_, err := New(Config{Tenants: map[string]Upstreams{"t": {NPM: upstream}}}, Environment{Dir: t.TempDir()})
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v", upstream, err)
		}
	}
}

func TestAnAllowListOpensGoAndCratesOnlyByName(t *testing.T) {
	m := newMirror(t)
	m.publishCrate(t, "a", "1.0.0", "")
	const crate = "https://index.crates.io/1/a"
	strict := m.config()
	strict.Allow = []string{"*"}
	for whose, g := range map[string]*guest{
		"session's":  guestWith(t, newCache(t, m.config()), protocol.Packages{Allow: []string{"*", "a"}}),
		"operator's": guestWith(t, newCache(t, strict), protocol.Packages{Allow: []string{"go:*", "crates:*"}}),
	} {
		for host, prefix := range map[string]string{goHost: "go:", cratesFilesHost: "crates:"} {
			_, closed := g.handler.Serves(host)
			why := whose + " packages.allow has no entry that starts with '" + prefix
			if !errors.Is(closed, protocol.ErrPackageDenied) || !strings.Contains(closed.Error(), why) {
				t.Errorf("%s: got %v, want %s", host, closed, why)
			}
		}
		g.want(403, "no entry that starts with", crate)
	}
	cache := newCache(t, m.config())
	guestWith(t, cache, protocol.Packages{Allow: []string{"a", "crates:b"}}).want(403, "a is not in", crate)
	guestWith(t, cache, protocol.Packages{Deny: []string{"a"}}).want(403, "a is denied", crate)
	guestWith(t, cache, protocol.Packages{Registries: baseRegistries}).want(403, "crates is not among", crate)
	if asked := m.asked(""); len(asked) > 0 {
		t.Errorf("the upstream was asked for %s", asked[0].URL)
	}
	guestWith(t, cache, protocol.Packages{Allow: []string{"crates:a"}}).want(200, "1.0.0", crate)
}

func TestWhoMirrorsEverythingIsNotSentToAPublicRegistry(t *testing.T) {
	mirror := Upstream{URL: "https://mirror.test"}
	all := Upstreams{PyPI: mirror, NPM: mirror, Apt: mirror}
	for name, test := range map[string]struct {
		config Config
		want   string
	}{
		"no mirror":     {Config{}, "pypi npm apt go crates"},
		"some mirrors":  {Config{Upstreams: Upstreams{PyPI: mirror}}, "pypi npm apt go crates"},
		"all mirrors":   {Config{Upstreams: all}, "pypi npm apt"},
		"the tenant's":  {Config{Tenants: map[string]Upstreams{"t": all}}, "pypi npm apt"},
		"another's":     {Config{Tenants: map[string]Upstreams{"other": all}}, "pypi npm apt go crates"},
		"one more":      {Config{Upstreams: all, Tenants: map[string]Upstreams{"t": {Go: mirror}}}, "pypi npm apt go"},
		"listed anyway": {Config{Upstreams: all, Registries: []string{npm, crates}}, "npm crates"},
	} {
		test.config.Mode = protocol.PackagesAllowed
		cache := newCache(t, test.config)
		var offered []string
		for _, registry := range registries {
			_, err := cache.ResolvePolicy("t", &protocol.Packages{Registries: []string{registry}})
			stored := cache.Open(Options{Tenant: "t", Policy: protocol.Packages{Mode: protocol.PackagesAllowed}})
			if closed := stored.closed(registry); (closed == nil) != (err == nil) {
				t.Errorf("%s: asking for %s gave %v, and using it %v", name, registry, err, closed)
			}
			if err == nil {
				offered = append(offered, registry)
			}
		}
		if got := strings.Join(offered, " "); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestBadModulePatternsAreRefused(t *testing.T) {
	for _, pattern := range []string{"", "a.test,b.test", "https://a.test", "a[.test"} {
		if (Config{GoPrivate: []string{pattern}}).Check() == nil {
			t.Errorf("%q was accepted", pattern)
		}
	}
	must(t, Config{GoPrivate: []string{"*.a.test/~b"}, GoFetchFrom: []string{"*"}}.Check())
}
