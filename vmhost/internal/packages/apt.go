package packages

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	aptSegment = `[A-Za-z0-9][\w.+~@-]*`
	// maxSuites is how many of an archive's suites are searched for a package, the last used first.
	maxSuites = 32
)

var (
	aptListPath    = regexp.MustCompile(`^dists/(` + aptSegment + `)/((?:` + aptSegment + `/)*` + aptSegment + `)$`)
	aptHashPath    = regexp.MustCompile(`(?:^|/)by-hash/(SHA256|SHA512)/([0-9a-f]+)$`)
	aptPackagePath = regexp.MustCompile(
		`^pool/(?:` + aptSegment + `/)*([a-z0-9][a-z0-9.+-]*)_([A-Za-z0-9.+~:-]+)_(all|amd64|i386)\.deb$`)
)

// archives are the folders under a mirror. Their usual suites are searched when a guest has lists that
// it fetched through another host.
var archives = map[string]struct{ public, usual string }{
	"debian":          {"https://deb.debian.org", "stable oldstable stable-updates oldstable-updates oldoldstable"},
	"debian-security": {"https://deb.debian.org", "stable-security oldstable-security oldoldstable-security"},
	"ubuntu":          {"https://archive.ubuntu.com", ""},
}

// An archive is one of those at one upstream.
type archive struct {
	*upstream
	name string
}

// file escapes the plus, which object stores read as a space.
func (a archive) file(path string) string {
	return a.at(a.name + "/" + strings.ReplaceAll(path, "+", "%2B"))
}

func (x *exchange) serveApt(path string) error {
	name, path, _ := strings.Cut(strings.TrimLeft(path, "/"), "/")
	if plainHost(x.r.Host) == "security.debian.org" && (name == "dists" || name == "pool") {
		name, path = "debian-security", name+"/"+path
	}
	known, ok := archives[name]
	if !ok {
		return errNoSuchPath
	}
	x.upstream = x.cache.upstream(x.options.Tenant, apt, known.public)
	a := archive{x.upstream, name}
	if m := aptPackagePath.FindStringSubmatch(path); m != nil {
		x.event.Name, x.event.Version = m[1], m[2]
		x.isPackage = true
		return x.serveDeb(a, path, m[3])
	}
	m := aptListPath.FindStringSubmatch(path)
	if m == nil {
		return errNoSuchPath
	}
	x.event.Name = name + "/" + path
	err := x.serveAptList(a, m[1], m[2])
	if isMissing(err) { // apt tries several names for each list
		return unserved(err.Error())
	}
	return err
}

// serveAptList passes a file of a suite on unchanged, so that apt can check the archive's signature.
func (x *exchange) serveAptList(a archive, suite, file string) error {
	if slices.Contains([]string{"InRelease", "Release", "Release.gpg"}, file) {
		d, err := x.fetchWhole(a.releaseFile(suite, file))
		if err != nil {
			return err
		}
		defer d.release()
		if err := x.cache.store.noteSuite(a, suite); err != nil {
			return err
		}
		return x.sendWhole(d.file, d.progress().written, "text/plain")
	}
	if m := aptHashPath.FindStringSubmatch(file); m != nil {
		sum := newDigest(m[1], m[2])
		if sum.none() {
			return errNoSuchPath
		}
		url := a.file("dists/" + suite + "/" + file)
		return x.sendFile(resource{what: "a list of " + suite, url: url, digest: sum, isList: true})
	}
	lists, err := x.readRelease(a, suite)
	if err != nil {
		return err
	}
	list, ok := lists[file]
	if !ok {
		return missing("%s has no %s", suite, file)
	}
	return x.sendFile(list)
}

func (x *exchange) serveDeb(a archive, path, architecture string) error {
	if _, err := x.rules.forPackage(apt, x.event.Name); err != nil {
		return err
	}
	deb, err := x.searchSuites(a, path, architecture)
	if err != nil {
		return err
	}
	// The list has the last word on what the file is, and knows its epoch.
	x.event.Name, x.event.Version = deb.name, deb.version
	rules, err := x.rules.forPackage(apt, deb.name)
	if err != nil {
		return err
	}
	if err := rules.check(deb.version, deb.sum); err != nil {
		return err
	}
	return x.sendFile(resource{what: deb.name + " " + deb.version, url: a.file(path), digest: deb.sum, size: deb.size})
}

// searchSuites returns the package from the first suite that lists it. One that fails hides no other.
func (x *exchange) searchSuites(a archive, path, architecture string) (deb, error) {
	var failure error = missing("%s %s is not in the archive's current lists; run 'sudo apt update'",
		x.event.Name, x.event.Version)
	for _, suite := range unique(append(x.cache.store.notedSuites(a), strings.Fields(archives[a.name].usual)...)) {
		found, err := x.findDeb(a, suite, path, architecture)
		if err == nil {
			return found, nil
		}
		if isMissing(failure) && !isMissing(err) {
			failure = err
		}
		if x.ctx.Err() != nil {
			break
		}
	}
	return deb{}, failure
}

func (s *store) suitesOf(a archive) string {
	return filepath.Join(s.dir, suitesFolder, keyOf(a.scope, a.name))
}

// noteSuite remembers that a guest uses the suite, since a package's path does not say which lists it.
func (s *store) noteSuite(a archive, suite string) error {
	dir := s.suitesOf(a)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	now := time.Now().UTC().Format(time.RFC3339)
	if err := os.WriteFile(filepath.Join(dir, suite), []byte(now), 0o600); err != nil {
		return err
	}
	if noted := s.notedSuites(a); len(noted) > maxSuites {
		return os.RemoveAll(filepath.Join(dir, noted[len(noted)-1]))
	}
	return nil
}

func (s *store) notedSuites(a archive) (suites []string) {
	files, _ := listFiles(s.suitesOf(a)) // there is no folder before the first
	for _, file := range files {
		suites = append(suites, file.Name())
	}
	return suites
}
