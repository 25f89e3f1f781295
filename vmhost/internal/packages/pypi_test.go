package packages

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func (g *guest) project(name string) []simpleFile {
	g.t.Helper()
	var project struct{ Files []simpleFile }
	body := g.want(200, "", "https://pypi.org/simple/"+name+"/", "Accept", simpleJSON)
	must(g.t, json.Unmarshal([]byte(body), &project))
	return project.Files
}

func TestBothFormsOfIndexGivePublicURLs(t *testing.T) {
	const wheel, source = "my_lib-1.0-py3-none-any.whl", "My.Lib-0.9.tar.gz"
	folder := "/packages/ab/cd/" + strings.Repeat("0", 60) + "/"
	for form, index := range map[string]string{
		"JSON": "\ufeff" + `{"files": [
			{"filename": "%[1]s", "url": "%[3]s%[1]s", "hashes": {"md5": "0", "sha256": "%[4]s"},
				"requires-python": ">=3", "core-metadata": {"sha256": "%[5]s"}, "yanked": false},
			{"filename": "%[2]s", "url": "../%[2]s", "hashes": {}, "yanked": "<bad>", "requires-python": null},
			{"filename": "other-1.0.tar.gz", "url": "other-1.0.tar.gz"}]}`,
		"HTML": `<html><a href="%[3]s%[1]s#sha256=%[4]s" data-requires-python="&gt;=3"
				data-dist-info-metadata="sha256=%[5]s">%[1]s</a>
			<A HREF='../%[2]s' data-yanked="&lt;bad&gt;">x</A><a href="other-1.0.tar.gz">`,
	} {
		t.Run(form, func(t *testing.T) {
			m, files := newMirror(t), newMirror(t)
			m.handle("/simple/my-lib/", http.RedirectHandler("/moved/my-lib/", http.StatusFound).ServeHTTP)
			page := fmt.Sprintf(index, wheel, source, files.URL+folder, sha256Of("wheel"), sha256Of("metadata"))
			m.put("/moved/my-lib/", page)
			m.put("/moved/"+source, "source")
			files.put(folder+wheel, "wheel")
			files.put(folder+wheel+".metadata", "metadata")
			config := m.config()
			config.PyPI.FileHosts = []string{files.URL}
			g := guestWith(t, newCache(t, config), protocol.Packages{})

			wheelURL := "https://files.pythonhosted.org" + folder + wheel
			sourceURL := "https://files.pythonhosted.org/packages/source/m/my-lib/" + source
			listed := g.project("My_Lib")
			if len(listed) != 2 || listed[0].URL != wheelURL || listed[0].Hashes["sha256"] != sha256Of("wheel") ||
				listed[0].RequiresPython != ">=3" || listed[0].Metadata == nil || listed[0].Yanked != nil ||
				listed[1].URL != sourceURL || listed[1].Yanked != "<bad>" {
				t.Fatalf("got %+v", listed)
			}
			const form = `<a href="%s#sha256=%s" data-requires-python="&gt;=3" data-core-metadata="sha256=%s">` +
				"%s</a><br>\n" + `<a href="%s" data-yanked="&lt;bad&gt;">`
			links := fmt.Sprintf(form, wheelURL, sha256Of("wheel"), sha256Of("metadata"), wheel, sourceURL)
			g.want(200, links, "https://pypi.org/simple/my-lib/")
			g.want(200, "metadata", wheelURL+".metadata")
			g.want(200, "wheel", wheelURL)
			g.recorded("pypi my-lib 1.0 allowed " + m.URL + "/simple")
			g.want(200, "source", sourceURL)
		})
	}
}

func TestAFileIsFoundWithoutItsIndexHavingBeenRead(t *testing.T) {
	m := newMirror(t)
	m.put("/simple/a/", `<base href="/files/"><a href="a-1.0-2.tar.gz">`)
	m.put("/files/a-1.0-2.tar.gz", "post")
	g := guestWith(t, newCache(t, m.config()), protocol.Packages{})
	g.want(200, "post", "https://files.pythonhosted.org/packages/any/a-1.0-2.tar.gz")
	g.recorded("pypi a 1.0-2 allowed " + m.URL + "/simple")
	g.want(200, "content", m.publish("b-2", "content"))
	g.recorded("pypi b-2 1.0 allowed " + m.URL + "/simple")
	g.want(404, "does not have", "https://pypi.org/simple/absent/")
	g.recorded("pypi absent failed " + m.URL + "/simple")
}

func TestRefusedPythonFilesAreYankedAndNotServed(t *testing.T) {
	m := newMirror(t)
	m.put("/simple/a/", fmt.Sprintf(`<a href="a-1-py3-none-any.whl#sha256=%s">
		<a href="a-2.zip#sha256=%[1]s" data-core-metadata="true"><a href="a-3.zip#md5=%032d">`, sha256Of("x"), 0))
	cache := newCache(t, m.config())
	g := guestWith(t, cache, protocol.Packages{Deny: []string{"A==2"}, RequireHashes: true})
	listed := g.project("a")
	const wheelURL = "https://files.pythonhosted.org/packages/py3/a/a/a-1-py3-none-any.whl"
	if listed[0].Yanked != nil || listed[0].URL != wheelURL || listed[1].Yanked == nil || listed[2].Yanked == nil {
		t.Errorf("got %+v", listed)
	}
	g.want(403, "a 2 is denied by 'A==2'", listed[1].URL)
	g.want(403, "a 2 is denied by 'A==2'", listed[1].URL+".metadata")
	g.want(403, "no SHA-256", listed[2].URL)

	g = guestWith(t, cache, protocol.Packages{Allow: []string{"a#sha256=" + sha256Of("another")}})
	g.want(403, "does not match", listed[0].URL)
	g.want(403, "does not match", "https://pypi.org/simple/a/")
	got := g.open(http.MethodGet, "https://pypi.org/simple/b/", "User-Agent", "pip/23.0").Header.Get("Content-Type")
	if !strings.Contains(got, "b is not in the session's packages.allow") {
		t.Errorf("pip would show %q", got)
	}
}
