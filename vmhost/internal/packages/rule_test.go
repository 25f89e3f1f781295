package packages

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestVersionsSortAsTheirRegistrySays(t *testing.T) {
	for registry, ascending := range map[string]string{
		pypi: "0.9 1.0.dev1 1.0a1.dev1 1.0a1 1.0a2.post1 1.0b1 1.0rc1 1.0 1.0.post1.dev1 1.0-1 1.0.1 1.10 " +
			"999999999999999999 1000000000000000000 18446744073709551615 18446744073709551616 " +
			"20240101000000000000000 20240101000000000000000.1 020240101000000000000001 1!0.1",
		npm: "1.0.0-alpha 1.0.0-alpha.2 1.0.0-alpha.10 1.0.0 1.2.0 1.10.0",
		golang: "v0.0.0-20190101000000-0123456789ab v0.0.1-go1.9.0.linux-amd64 v0.0.1-go1.9.10.linux-amd64 " +
			"v1.2.0 v1.2.1-0.20200101000000-0123456789ab v1.2.1 v1.10.0 v2.0.0+incompatible",
		crates: "0.9.0 1.0.0-rc.1 1.0.0+zstd.1.5.7 1.10.0",
		apt: "0:1.0~~-1 0:1.0~rc1-1 0:1.0-1 0:1.0-1+deb12u1 0:1.0-10 0:1.0a-1 0:1.0+dfsg-1 " +
			"0:1.0.1-1 0:1.10-1 1:0.1-1",
	} {
		versions := strings.Fields(ascending)
		for i, a := range versions {
			for j, b := range versions {
				if order, ok := compareVersions(registry, a, b); !ok || order < 0 != (i < j) || order > 0 != (i > j) {
					t.Errorf("%s: %s against %s gave %d, %v", registry, a, b, order, ok)
				}
			}
		}
	}
}

func verdict(t *testing.T, allow, deny []string, file string) error {
	l, err := parseLists("the", allow, deny)
	must(t, err)
	words := strings.Fields(file)
	rules, err := ruleSet{lists: []lists{l}}.forPackage(words[0], words[1])
	if err != nil {
		return err
	}
	return rules.check(words[2], newDigest("sha256", sha256Of(words[2])))
}

func TestRulesMatchByRegistryNameVersionAndHash(t *testing.T) {
	for _, test := range []struct{ rule, matches, misses string }{
		{" requests \r\n", "pypi requests 1,npm requests 1.0.0,apt requests 1", "pypi requests-mock 1"},
		{"PyPI:Zope.Interface", "pypi zope-interface 1", "npm zope.interface 1.0.0"},
		{"pypi:requests>=2,<3", "pypi requests 2,pypi requests 2.31.0", "pypi requests 1.9,pypi requests 3.0.0"},
		{"pypi:requests >= 2 != 2.5", "pypi requests 2.4", "pypi requests 2.5.0"},
		{"pypi:torch==2.1", "pypi torch 2.1.0+cpu", "pypi torch 2.1.1"},
		{"pypi:a==100000000000000000001", "pypi a 100000000000000000001.0", "pypi a 100000000000000000002"},
		{"pypi:a~=1.4.2", "pypi a 1.4.9", "pypi a 1.4.1,pypi a 1.5,pypi a 1.40"},
		{"pypi:a==2.0.*", "pypi a 2,pypi a 2.0rc1,pypi a 2.0.7", "pypi a 2.01,pypi a 2.1"},
		{"a!=2.*", "pypi a 20", "pypi a 2.1"},
		{"a>1,<=2", "npm a 2.0.0", "npm a 1.0.0,npm a 2.0.1"},
		{"npm:@scope/*", "npm @scope/a 1.0.0", "npm @scoped/a 1.0.0,npm a 1.0.0"},
		{"npm:*", "npm @scope/a 1.0.0,npm JSONStream 1.0.0", "pypi a 1"},
		{"npm:@scope/a@^1.2", "npm @scope/a 1.3.0,npm @scope/a 1.3.0-beta", "npm @scope/a 2.0.0"},
		{"apt:curl=7.*", "apt curl 7.88.1-10+deb12u5,apt curl 1:7.1-1", "apt curl 8.0-1,apt curl 77-1"},
		{"apt:g++=12.2.0", "apt g++ 4:12.2.0-3", "apt g++ 4:12.2.1-3"},
		{"apt:vim>=2:9", "apt vim 2:9.0-1", "apt vim 1:10-1"},
		{"go:example.test/A", "go example.test/a v1.0.0", "go example.test/a/v2 v2.0.0,go example.test/ab v1.0.0"},
		{"go:example.test/~me/*", "go example.test/~me/a/b v1.0.0", "go example.test/~me v1.0.0"},
		{"go:example.test/a>=v1.2,<1.10", "go example.test/a v1.9.0", "go example.test/a v1.10.0"},
		{"go:example.test/a~=1.2", "go example.test/a v1.3.0", "go example.test/a v1.1.0"},
		{"go:example.test/a@v1.2.3", "go example.test/a v1.2.3", "go example.test/a v1.2.4"},
		{"go:a.test==v0.0.1-go1.26.*", "go a.test v0.0.1-go1.26.2.linux-amd64", "go a.test v0.0.1-go1.2.0"},
		{"crates:Serde-JSON@^1.2", "crates serde_json 1.3.0", "crates serde_json 2.0.0,npm serde-json 1.3.0"},
		{"a#sha256=" + strings.ToUpper(sha256Of("1")), "pypi a 1", "pypi a 2"},
	} {
		for want, files := range map[bool]string{true: test.matches, false: test.misses} {
			for file := range strings.SplitSeq(files, ",") {
				allowed := verdict(t, []string{test.rule}, nil, file) == nil
				denied := verdict(t, nil, []string{test.rule}, file) != nil
				if allowed != want || denied != want {
					t.Errorf("%q on %s: allows %v and denies %v, want %v", test.rule, file, allowed, denied, want)
				}
			}
		}
	}
}

// A program that reads its lists from a file sends the file's byte-order mark inside the first entry.
func TestPastedEntriesOfARequestAreCleaned(t *testing.T) {
	asked := protocol.Packages{Allow: []string{"\ufeff requests \r\n", "requests"}}
	policy, err := newCache(t, Config{}).ResolvePolicy("", &asked)
	must(t, err)
	if !slices.Equal(policy.Allow, []string{"requests"}) {
		t.Errorf("the list became %q", policy.Allow)
	}
}

func TestDoubtAndDenyCountAgainstAFile(t *testing.T) {
	for _, lists := range [][2][]string{
		{{"a>=1"}, nil}, {nil, {"a<1"}}, {nil, {"a#" + integrityOf("x")}}, {{"a"}, {"a"}},
	} {
		if verdict(t, lists[0], lists[1], "pypi a 2004d") == nil {
			t.Errorf("allow and deny %q let it pass", lists)
		}
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	for _, text := range []string{
		"", "<3", "gem:rails", "a b", "a==", "a>=1.*", "a~=1", "pypi:a==1.x.y", "a@1", "npm:a@what", "a[extra]",
		"a#sha256=00", "a#", "a.test#h1:" + sha256Of(""), "go:a.test#sha256=" + sha256Of(""), "go:a.test==1.x.y",
		"a#md5=" + strings.Repeat("0", 32), strings.Repeat("a", maxRuleBytes+1),
	} {
		if _, err := parseRule(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
