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
	npmPath           = regexp.MustCompile(`^/((?:@[\w~-][\w.~-]{0,213}/)?\w[\w.~-]{0,213})(?:/(` + npmVersion + `)|/-/(?:@[\w.~-]+/)?([\w.~+-]+)\.tgz)?/?$`)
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
	ruling   ruling
	members  object
	versions object
	tags     map[string]string
}

func (x *exchange) serveNPM(path string) error {
	if path == "/-/ping" {
		return x.sendWhole(strings.NewReader("{}"), 2, plainJSON)
	}
	m := npmPath.FindStringSubmatch(path)
	if m == nil {
		return errNoSuchPath
	}
	up := x.cache.upstream(x.options.Tenant, npm, publicURLs[npm])
	name, version, tarball := m[1], m[2], m[3]
	x.event.Name, x.event.Version = name, version
	if tarball != "" {
		return x.serveTarball(up, name, tarball)
	}
	form := plainJSON
	if version == "" && strings.Contains(x.r.Header.Get("Accept"), abbreviatedJSON) {
		form = abbreviatedJSON
	}
	return x.sendRendered(form, func(w io.Writer) error {
		return x.readPackument(up, name, form, func(p packument) error {
			var answer object
			var err error
			if version == "" {
				answer, err = p.filtered()
			} else {
				answer, err = p.offer(cmp.Or(p.tags[version], version))
			}
			if err != nil {
				return err
			}
			return json.NewEncoder(w).Encode(answer)
		})
	})
}

// readPackument passes a package's index to work, if the lists allow its name.
func (x *exchange) readPackument(up *upstream, name, form string, work func(packument) error) error {
	ruling, err := x.rules.about(npm, name)
	if err != nil {
		return err
	}
	want := wanted{what: name, url: up.at(strings.Replace(name, "/", "%2f", 1)), accept: form}
	if form == abbreviatedJSON {
		want.accept += ", " + plainJSON + ";q=0.8"
	}
	return x.parse(up, want, func(index []byte) error {
		p := packument{name: name, ruling: ruling}
		if json.Unmarshal(index, &p.members) != nil || p.members == nil {
			return failed("the registry's index of %s cannot be read", name)
		}
		p.members.get("versions", &p.versions)
		p.members.get("dist-tags", &p.tags)
		return work(p)
	})
}

// manifest returns a version as a guest is to see it, and its tarball as the upstream has it.
func (p packument) manifest(version string) (manifest object, tarball wanted, err error) {
	var dist object
	p.versions.get(version, &manifest)
	manifest.get("dist", &dist)
	if dist == nil || !npmVersionPattern.MatchString(version) {
		return nil, wanted{}, missing("the registry does not have %s %.100s", p.name, version)
	}
	var integrity, shasum string
	dist.get("tarball", &tarball.url)
	dist.get("integrity", &integrity)
	dist.get("shasum", &shasum)
	tarball.what, tarball.digest = p.name+" "+version, newDigest("sha1", shasum)
	for listed := range strings.FieldsSeq(integrity) {
		if sum := parseDigest(listed); sum.size() > tarball.digest.size() {
			tarball.digest = sum
		}
	}
	dist.set("tarball", publicURLs[npm]+"/"+p.name+"/-/"+path.Base(p.name)+"-"+version+".tgz")
	manifest.set("dist", dist)
	return manifest, tarball, nil
}

// offer returns a version's manifest, and beside it any reason why it may not be chosen. Under
// require_hashes npm must not learn a hash from the registry: a lockfile has to bring it, or an allow list.
func (p packument) offer(version string) (object, error) {
	manifest, tarball, err := p.manifest(version)
	if err == nil {
		err = p.ruling.judge(version, tarball.digest)
	}
	if err == nil && p.ruling.requireHashes && !p.ruling.pins(tarball.digest) {
		err = refused("packages.require_hashes is set, so %s must come from a lockfile (npm ci) or have its hash in packages.allow", p.name)
	}
	return manifest, err
}

// filtered moves refused versions to policyRestrictions, which npm reads only to say why it found no other.
func (p packument) filtered() (object, error) {
	offered, restricted := map[string]object{}, map[string]object{}
	var refusal error
	var lastRefused string
	for version := range p.versions {
		switch manifest, err := p.offer(version); {
		case err == nil:
			offered[version] = manifest
		case manifest != nil:
			restricted[version] = manifest
			if refusal == nil || isBetter(version, lastRefused) {
				refusal, lastRefused = err, version
			}
		}
	}
	p.members.set("versions", offered)
	if refusal == nil {
		return p.members, nil
	}
	if len(offered) == 0 {
		return nil, refusal
	}
	p.members.set("policyRestrictions", map[string]any{"versions": restricted, "message": "Berth: " + refusal.Error()})
	if restricted[p.tags["latest"]] != nil {
		latest := ""
		for version := range offered {
			if latest == "" || isBetter(version, latest) {
				latest = version
			}
		}
		p.tags["latest"] = latest
		p.members.set("dist-tags", p.tags)
	}
	return p.members, nil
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

func (x *exchange) serveTarball(up *upstream, name, stem string) error {
	version, ok := strings.CutPrefix(stem, path.Base(name)+"-")
	if !ok {
		return errNoSuchPath
	}
	x.event.Version, x.isPackage = version, true
	var tarball wanted
	err := x.readPackument(up, name, abbreviatedJSON, func(p packument) (err error) {
		if _, tarball, err = p.manifest(version); err != nil {
			return err
		}
		return p.ruling.judge(version, tarball.digest)
	})
	if err != nil {
		return err
	}
	// A publisher may have chosen the URL, so only a hash shows that it leads to the package.
	if tarball.digest.none() {
		return failed("the registry has no hash for %s", tarball.what)
	}
	// Mirrors that pass indexes on unchanged expect this of npm too.
	if _, rest, ok := strings.Cut(tarball.url, "://"+npmHost+"/"); ok && up.base.Host != npmHost {
		tarball.url = up.at(rest)
	}
	tarball.misnamed = !strings.HasSuffix(tarball.url, "/"+stem+".tgz") || strings.ContainsAny(tarball.url, "?#")
	return x.sendFile(up, tarball)
}
