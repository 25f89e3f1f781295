package packages

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"
)

// defaultGoFetchFrom are hosts that show the owner of a module nothing of the paths that were asked for.
var defaultGoFetchFrom = []string{
	"github.com", "gitlab.com", "bitbucket.org", "golang.org", "google.golang.org", "gopkg.in",
}

// goPath matches a module's latest version, its list, or a file of one version.
var goPath = regexp.MustCompile(`^/([^@]+)/@(?:(latest)|v/(list)|v/([\w.+!~-]{1,255})\.(info|mod|zip))$`)

// A goModule is one whose name the lists allow.
type goModule struct {
	path  string
	rules packageRules
	// url is that of its folder at the upstream.
	url string
	// private is true if the checksum database must not hear of it.
	private bool
	// cachedOnly is true if the upstream must not fetch it. A path says which server to ask, and the rest of
	// it is told to that server, so it could carry anything to anyone.
	cachedOnly bool
}

func (x *exchange) serveGo(path string) error {
	if rest, ok := strings.CutPrefix(path, "/"+sumDBFolder+"/"); ok {
		return x.serveSumDB(rest)
	}
	match := goPath.FindStringSubmatch(path)
	if match == nil {
		return errNoSuchPath
	}
	name, err := module.UnescapePath(match[1])
	if err != nil {
		return errNoSuchPath
	}
	kind := match[2] + match[3] + match[5]
	m, err := x.openModule(name)
	switch {
	case err != nil && kind != "mod" && kind != "zip":
		return x.refuseQuery(name, err)
	case err != nil:
		return err
	case kind == "list":
		return x.serveGoVersions(m)
	case kind == "latest":
		return x.serveGoInfo(m, m.index("@latest"))
	}
	version, err := module.UnescapeVersion(match[4])
	if err != nil || kind != "info" && !isVersionOf(name, version) {
		return errNoSuchPath
	}
	x.event.Version = version
	switch kind {
	case "info": // whose version may be a branch or a commit
		return x.serveGoInfo(m, m.file(version, kind))
	case "mod":
		return x.serveGoMod(m, version)
	}
	return x.serveGoZip(m, version)
}

func isVersionOf(name, version string) bool {
	return version == module.CanonicalVersion(version) && module.Check(name, version) == nil
}

// openModule takes a valid path, and refuses it or not.
func (x *exchange) openModule(name string) (goModule, error) {
	x.event.Name = name
	rules, err := x.rules.forPackage(golang, name)
	if err != nil {
		return goModule{}, err
	}
	among := func(patterns []string) bool { return module.MatchPrefixPatterns(strings.Join(patterns, ","), name) }
	escaped, err := module.EscapePath(name)
	m := goModule{path: name, rules: rules, url: x.upstream.at(escaped), private: among(x.cache.config.GoPrivate)}
	m.cachedOnly = !m.private && !among(x.cache.config.GoFetchFrom)
	return m, err
}

// refuseQuery lets go find an allowed module from the path of a package. It asks about every prefix of that path, and
// gives up if a longer one than the module's is anything but missing. Those guesses are not worth recording.
func (x *exchange) refuseQuery(name string, refusal error) error {
	if x.rules.denies(golang, name) {
		return refusal
	}
	for i, c := range name {
		if c != '/' {
			continue
		}
		if _, err := x.rules.forPackage(golang, name[:i]); err == nil {
			return unserved(refusal.Error())
		}
	}
	if x.rules.allowsBelow(golang, name) {
		return &denial{status: http.StatusForbidden, text: refusal.Error()}
	}
	return refusal
}

func (m goModule) index(path string) resource {
	return resource{what: m.path, url: m.url + "/" + path, accept: anyType, cachedOnly: m.cachedOnly}
}

// file takes a version that was unescaped, and so can be escaped again.
func (m goModule) file(version, kind string) resource {
	escaped, _ := module.EscapeVersion(version)
	want := m.index("@v/" + escaped + "." + kind)
	want.what = m.path + " " + version
	switch kind {
	case "mod":
		want.what, want.limit = "the go.mod of "+want.what, modzip.MaxGoMod
	case "zip":
		want.accept, want.limit = "", modzip.MaxZipFile
	}
	return want
}

// serveGoVersions leaves out those that are refused, so that go takes another.
func (x *exchange) serveGoVersions(m goModule) error {
	return x.sendRendered(plainText, func(w io.Writer) error {
		return x.parse(m.index("@v/list"), func(list []byte) error {
			var offered []string
			var refusal error
			for line := range strings.Lines(string(list)) {
				words := strings.Fields(line)
				if len(words) == 0 || !isVersionOf(m.path, words[0]) {
					continue
				}
				if err := m.rules.checkVersion(words[0]); err != nil {
					refusal = err
				} else {
					offered = append(offered, words[0]+"\n")
				}
			}
			if len(offered) == 0 && refusal != nil {
				return refusal
			}
			_, err := io.WriteString(w, strings.Join(offered, ""))
			return err
		})
	})
}

// serveGoInfo leaves out the module's origin, for which a mirror may give a URL of the operator's.
func (x *exchange) serveGoInfo(m goModule, want resource) error {
	return x.sendRendered(plainJSON, func(w io.Writer) error {
		return x.parse(want, func(index []byte) error {
			var info struct {
				Version string
				Time    time.Time `json:",omitzero"`
			}
			if json.Unmarshal(index, &info) != nil || info.Version == "" {
				return errUnreadable(m.path)
			}
			return json.NewEncoder(w).Encode(info)
		})
	})
}

// serveGoMod serves that of a refused version too: go reads those of many versions that it does not build.
func (x *exchange) serveGoMod(m goModule, version string) error {
	sums, err := x.findSums(m, version)
	if err != nil {
		return err
	}
	want := m.file(version, "mod")
	if err := m.rules.checkHashed(want.what, sums.mod); err != nil {
		return err
	}
	return x.sendFile(x.withGoHash(want, sums.mod, hashGoMod))
}

func (x *exchange) serveGoZip(m goModule, version string) error {
	x.isPackage = true
	if err := m.rules.checkVersion(version); err != nil {
		return err
	}
	sums, err := x.findSums(m, version)
	if err != nil {
		return err
	}
	if err := m.rules.check(version, sums.zip); err != nil {
		return err
	}
	return x.sendFile(x.withGoHash(m.file(version, "zip"), sums.zip, hashGoZip))
}
