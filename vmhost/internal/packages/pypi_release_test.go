package packages

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func metadataOf(name, version, more string) string {
	const format = "Metadata-Version: 2.1\nName: %s\nVersion: %s\nSummary: About %[1]s\nLicense: a\n  \n  b\n%[3]s\n"
	return fmt.Sprintf(format, name, version, more)
}

// putWheel returns a link to a wheel, and its hash.
func (m *mirror) putWheel(t *testing.T, name, version, more string) (link, sum string) {
	info := name + "-" + version + ".dist-info/"
	wheel := zipOf(t, map[string]string{
		name + ".py":      "print('" + name + " " + version + "')",
		info + "METADATA": metadataOf(name, version, more), info + "RECORD": "",
		info + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	})
	path := "/files/" + name + "-" + version + "-py3-none-any.whl"
	m.put(path, wheel)
	return fmt.Sprintf(`<a href="%s#sha256=%s">`, path, sha256Of(wheel)), sha256Of(wheel)
}

func (g *guest) release(path string) (info releaseInfo, files []releaseFile) {
	g.t.Helper()
	answer := struct {
		Info *releaseInfo
		URLs *[]releaseFile
	}{&info, &files}
	must(g.t, json.Unmarshal([]byte(g.want(200, "", "https://pypi.org/pypi/"+path+"/json")), &answer))
	return info, files
}

func TestPoetryWorksWithOnlyTheSimpleAPIUpstream(t *testing.T) {
	t.Parallel()
	m := newMirror(t)
	first, sum := m.putWheel(t, "tool", "1.0", "Requires-Dist: helper (>=1)\n")
	second, _ := m.putWheel(t, "tool", "2.0", "")
	m.put("/simple/tool/", first+second)
	helper, helperSum := m.putWheel(t, "helper", "1.0", "")
	m.put("/simple/helper/", strings.Replace(helper, "#sha256="+helperSum, "", 1))
	cache := newCache(t, m.config())
	poetry := newClient(t, "poetry", map[string]string{
		"pyproject.toml": "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\n" +
			"[tool.poetry]\npackage-mode = false\n",
	}, "POETRY_KEYRING_ENABLED=false", "POETRY_VIRTUALENVS_OPTIONS_NO_PIP=true",
		"POETRY_VIRTUALENVS_USE_POETRY_PYTHON=true")

	g := guestWith(t, cache, protocol.Packages{Deny: []string{"tool>=2", "banned"}})
	poetry.moveTo(g)
	poetry.run(false, "add banned", "Berth: banned is denied by 'banned'")
	poetry.run(false, "add tool==2.0", "Berth: tool 2.0 is denied by 'tool>=2'")
	poetry.run(true, "add tool", "Installing helper (1.0)", "Installing tool (1.0)")
	g.recordedAmong("pypi tool 2.0 refused", "pypi tool 1.0 allowed "+m.URL+"/simple", "pypi helper 1.0 allowed cache")
	lock := poetry.read("poetry.lock")
	for _, text := range []string{"sha256:" + sum, "sha256:" + helperSum, `description = "About tool"`} {
		if !strings.Contains(lock, text) || strings.Contains(lock, "127.0.0.1") {
			t.Errorf("want %s, and no mirror, in:\n%s", text, lock)
		}
	}

	poetry.moveTo(guestWith(t, cache, protocol.Packages{Deny: []string{"tool<2"}}))
	poetry.run(false, "install", "Installing helper (1.0)", "Berth: tool 1.0 is denied by 'tool<2'")
}

func TestAReleaseIsDescribedByItsSeparateMetadata(t *testing.T) {
	m := newMirror(t)
	metadata := metadataOf("a", "1.0", "Requires-Python: >=3.9\nRequires-Dist: b\nRequires-Dist: c; extra == 'd'\n")
	m.put("/simple/a/", fmt.Sprintf(`<a href="a-1.0.tar.gz#sha256=%s" data-yanked="bad"><a href="a-1.0+cpu.zip">
		<a href="a-1.0-py3-none-any.whl#sha256=%[1]s" data-core-metadata="sha256=%s">`,
		sha256Of(""), sha256Of(metadata)))
	m.put("/simple/a/a-1.0-py3-none-any.whl.metadata", metadata)
	g := guestWith(t, newCache(t, m.config()), protocol.Packages{})
	info, files := g.release("A/1.0.0")
	if !slices.Equal(info.RequiresDist, []string{"b", "c; extra == 'd'"}) || info.RequiresPython != ">=3.9" ||
		info.Yanked {
		t.Errorf("got %+v", info)
	}
	if len(files) != 2 || files[0].PackageType != "sdist" || files[0].Reason != "bad" || files[1].Yanked ||
		files[1].URL != "https://files.pythonhosted.org/packages/py3/a/a/a-1.0-py3-none-any.whl" {
		t.Errorf("got %+v", files)
	}
	if asked := m.asked("/a-1.0"); len(asked) != 1 {
		t.Errorf("%d files were fetched, want only the metadata", len(asked))
	}
	g.want(404, "does not have a 2", "https://pypi.org/pypi/a/2/json")
}

func TestDependenciesThatCannotBeReadAreUnknownAndNotNone(t *testing.T) {
	m := newMirror(t)
	m.publish("source", "content")
	for name, handler := range map[string]http.HandlerFunc{
		"tampered": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "other") },
		"large": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(maxDescribedWheelBytes+1))
		},
	} {
		link, _ := m.putWheel(t, name, "1.0", "")
		m.put("/simple/"+name+"/", link)
		m.handle("/files/"+name+"-1.0-py3-none-any.whl", handler)
	}
	for name, more := range map[string]string{
		"long": "A: " + strings.Repeat("a", maxMetadataBytes) + "\nRequires-Dist: b\n", "denied": "", "plain": "",
	} {
		link, _ := m.putWheel(t, name, "1.0", more)
		m.put("/simple/"+name+"/", link)
	}
	g := guestWith(t, newCache(t, m.config()), protocol.Packages{Deny: []string{"denied==1", "banned"}})
	for _, name := range []string{"source", "tampered", "large", "long", "denied", "plain"} {
		if info, _ := g.release(name + "/1.0"); (info.RequiresDist != nil) != (name == "plain") {
			t.Errorf("got %+v", info)
		}
	}
	g.want(403, "banned is denied", "https://pypi.org/pypi/banned/1.0/json")
	if n := len(m.asked("/files/denied")) + len(m.asked("banned")); n > 0 {
		t.Errorf("the upstream got %d requests that the lists refuse", n)
	}
}

func TestAFileThatIsReadForItsHashCountsTowardsTheLimit(t *testing.T) {
	m := newMirror(t)
	m.put("/simple/a/", `<a href="a-1.zip">`)
	m.put("/simple/a/a-1.zip", strings.Repeat("x", 1<<20))
	g := newGuest(t, newCache(t, m.config()), Options{Limit: 1 << 20})
	g.want(403, "packages_mib", "https://pypi.org/pypi/a/1/json")
}
