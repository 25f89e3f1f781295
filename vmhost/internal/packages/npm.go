package packages

import (
	"cmp"
	"encoding/json"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/Masterminds/semver/v3"
)

const (
	plainJSON       = "application/json"
	abbreviatedJSON = "application/vnd.npm.install-v1+json"
	npmVersion      = `[A-Za-z0-9][A-Za-z0-9.+_-]{0,255}`
)

var (
	// npmPath matches a package, one of its versions or tags, or a tarball.
	npmPath = regexp.MustCompile(`^/((?:@[\w~-][\w.~-]{0,213}/)?\w[\w.~-]{0,213})` +
		`(?:/(` + npmVersion + `)|/-/(?:@[\w.~-]+/)?([\w.~+-]+)\.tgz)?/?$`)
	npmVersionPattern = regexp.MustCompile(`^` + npmVersion + `$`)
)

// An object is JSON whose members pass unchanged unless they are replaced.
type object map[string]json.RawMessage

// get leaves into as it is if the member is missing or of another type, as in many old packages.
func (o object) get(member string, into any) { _ = json.Unmarshal(o[member], into) }

func (o object) set(member string, value any) { o[member], _ = json.Marshal(value) } // all values came from JSON

// A packument is npm's index of one package.
type packument struct {
	name     string
	rules    packageRules
	members  object
	versions object
	tags     map[string]string
}

func (x *exchange) serveNPM(path string) error {
	if path == "/-/ping" {
		return x.sendText("{}", plainJSON)
	}
	m := npmPath.FindStringSubmatch(path)
	if m == nil {
		return errNoSuchPath
	}
	name, version, tarball := m[1], m[2], m[3]
	x.event.Name, x.event.Version = name, version
	if tarball != "" {
		return x.serveTarball(name, tarball)
	}
	form := plainJSON
	if version == "" && strings.Contains(x.r.Header.Get("Accept"), abbreviatedJSON) {
		form = abbreviatedJSON
	}
	return x.sendRendered(form, func(w io.Writer) error {
		return x.readPackument(name, form, func(p packument) error {
			answer, err := p.answer(version)
			if err != nil {
				return err
			}
			return json.NewEncoder(w).Encode(answer)
		})
	})
}

// readPackument passes a package's index to work, if the lists allow its name.
func (x *exchange) readPackument(name, form string, work func(packument) error) error {
	rules, err := x.rules.forPackage(npm, name)
	if err != nil {
		return err
	}
	want := resource{what: name, url: x.upstream.at(strings.Replace(name, "/", "%2f", 1)), accept: form}
	if form == abbreviatedJSON {
		want.accept += ", " + plainJSON + ";q=0.8"
	}
	return x.parse(want, func(index []byte) error {
		p := packument{name: name, rules: rules}
		if json.Unmarshal(index, &p.members) != nil || p.members == nil {
			return errUnreadable(name)
		}
		p.members.get("versions", &p.versions)
		p.members.get("dist-tags", &p.tags)
		return work(p)
	})
}

// answer returns what a guest is to see of a version or a tag, or with neither of the whole package.
func (p packument) answer(version string) (object, error) {
	if version == "" {
		return p.filtered()
	}
	return p.offer(cmp.Or(p.tags[version], version))
}

// manifest returns a version as a guest is to see it, and its tarball as the upstream has it.
func (p packument) manifest(version string) (manifest object, tarball resource, err error) {
	var dist object
	p.versions.get(version, &manifest)
	manifest.get("dist", &dist)
	if dist == nil || !npmVersionPattern.MatchString(version) {
		return nil, resource{}, missing("the registry does not have %s %.100s", p.name, version)
	}
	var integrity, shasum string
	dist.get("tarball", &tarball.url)
	dist.get("integrity", &integrity)
	dist.get("shasum", &shasum)
	tarball.what = p.name + " " + version
	tarball.digest = newDigest("sha1", shasum)
	for listed := range strings.FieldsSeq(integrity) {
		if sum := parseDigest(listed); sum.size() > tarball.digest.size() {
			tarball.digest = sum
		}
	}
	dist.set("tarball", publicURLs[npm]+"/"+p.name+"/-/"+path.Base(p.name)+"-"+version+".tgz")
	manifest.set("dist", dist)
	return manifest, tarball, nil
}

// offer returns a version's manifest, and beside it any reason why it may not be chosen.
func (p packument) offer(version string) (object, error) {
	manifest, tarball, err := p.manifest(version)
	if err != nil {
		return nil, err
	}
	if err := p.rules.check(version, tarball.digest); err != nil {
		return manifest, err
	}
	return manifest, p.rules.checkPinned(tarball.digest, "a lockfile (npm ci)")
}

// filtered moves refused versions to policyRestrictions, which npm reads only to say why it found no other.
func (p packument) filtered() (object, error) {
	offered, restricted := map[string]object{}, map[string]object{}
	for version := range p.versions {
		switch manifest, err := p.offer(version); {
		case err == nil:
			offered[version] = manifest
		case manifest != nil:
			restricted[version] = manifest
		}
	}
	p.members.set("versions", offered)
	if len(restricted) == 0 {
		return p.members, nil
	}
	_, refusal := p.offer(bestVersion(restricted))
	if len(offered) == 0 {
		return nil, refusal
	}
	p.members.set("policyRestrictions", map[string]any{"versions": restricted, "message": "Berth: " + refusal.Error()})
	if restricted[p.tags["latest"]] != nil {
		p.tags["latest"] = bestVersion(offered)
		p.members.set("dist-tags", p.tags)
	}
	return p.members, nil
}

func bestVersion(manifests map[string]object) (best string) {
	for version := range manifests {
		if best == "" || isBetter(version, best) {
			best = version
		}
	}
	return best
}

// isBetter prefers a release to a prerelease, and then the later.
func isBetter(version, than string) bool {
	a, errA := semver.NewVersion(version)
	b, errB := semver.NewVersion(than)
	if errA != nil || errB != nil {
		return errA == nil
	}
	if isRelease := a.Prerelease() == ""; isRelease != (b.Prerelease() == "") {
		return isRelease
	}
	return a.GreaterThan(b)
}

func (x *exchange) serveTarball(name, stem string) error {
	version, ok := strings.CutPrefix(stem, path.Base(name)+"-")
	if !ok {
		return errNoSuchPath
	}
	x.event.Version = version
	x.isPackage = true
	var tarball resource
	err := x.readPackument(name, abbreviatedJSON, func(p packument) (err error) {
		_, tarball, err = p.manifest(version)
		if err != nil {
			return err
		}
		return p.rules.check(version, tarball.digest)
	})
	if err != nil {
		return err
	}
	// A publisher may have chosen the URL, so only a hash shows that it leads to the package.
	if tarball.digest.none() {
		return failed("the registry has no hash for %s", tarball.what)
	}
	// Mirrors that pass indexes on unchanged expect this of npm too.
	if _, rest, ok := strings.Cut(tarball.url, "://"+npmHost+"/"); ok && x.upstream.base.Host != npmHost {
		tarball.url = x.upstream.at(rest)
	}
	tarball.misnamed = !strings.HasSuffix(tarball.url, "/"+stem+".tgz") || strings.ContainsAny(tarball.url, "?#")
	return x.sendFile(tarball)
}
