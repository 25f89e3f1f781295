package packages

import (
	"io"
	"regexp"
	"slices"
	"strings"
)

var (
	pythonNamePattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,198}[A-Za-z0-9])?$`)
	pythonSeparators  = regexp.MustCompile(`[-_.]+`)
	pythonFilePattern = regexp.MustCompile(
		`^([A-Za-z0-9][A-Za-z0-9._+!-]{0,250}?)\.(whl|tar\.gz|tar\.bz2|tar\.xz|tgz|tar|zip)$`)
)

// pythonName normalises a name as PEP 503 says.
func pythonName(name string) string {
	return pythonSeparators.ReplaceAllString(strings.ToLower(name), "-")
}

type release struct{ name, version string }

// releasesOf returns what a file's name may stand for. A wheel's is plain, but old source archives
// leave it open where the project ends: a-2-1.0.tar.gz.
func releasesOf(filename string) (releases []release) {
	m := pythonFilePattern.FindStringSubmatch(filename)
	if m == nil {
		return nil
	}
	parts := strings.Split(m[1], "-")
	if m[2] == "whl" {
		if len(parts) < 5 {
			return nil
		}
		parts = parts[:2]
	}
	const mostGuesses = 3
	for i := len(parts) - 1; i > 0 && len(releases) < mostGuesses; i-- {
		name := strings.Join(parts[:i], "-")
		if startsWithDigit(strings.TrimPrefix(parts[i], "v")) && pythonNamePattern.MatchString(name) {
			releases = append(releases, release{pythonName(name), strings.Join(parts[i:], "-")})
		}
	}
	return releases
}

func (x *exchange) servePyPI(path string) error {
	if plainHost(x.r.Host) == pypiFilesHost {
		return x.servePythonFile(path[strings.LastIndex(path, "/")+1:])
	}
	if m := pythonReleasePath.FindStringSubmatch(path); m != nil && pythonNamePattern.MatchString(m[1]) {
		return x.serveRelease(pythonName(m[1]), m[2])
	}
	name, ok := strings.CutPrefix(strings.TrimSuffix(path, "/"), "/simple/")
	if !ok || !pythonNamePattern.MatchString(name) {
		return errNoSuchPath
	}
	return x.serveProject(pythonName(name))
}

// readProject passes the files of a project to work, if the lists allow its name.
func (x *exchange) readProject(name string, work func(packageRules, []pythonFile) error) error {
	rules, err := x.rules.forPackage(pypi, name)
	if err != nil {
		return err
	}
	const accept = simpleJSON + ", " + simpleHTML + ";q=0.2, text/html;q=0.1"
	want := resource{what: name, url: x.upstream.at(name + "/"), located: true, accept: accept}
	return x.parse(want, func(index []byte) error {
		files, err := parseProject(name, index)
		if err != nil {
			return errUnreadable(name)
		}
		return work(rules, files)
	})
}

// serveProject marks refused files as yanked. Resolvers then pass them over, and one that is asked for
// by its exact version is still tried, so that the refusal is shown and recorded.
func (x *exchange) serveProject(name string) error {
	x.event.Name = name
	contentType, render := "text/html; charset=utf-8", renderProjectHTML
	if strings.Contains(x.r.Header.Get("Accept"), simpleJSON) {
		contentType, render = simpleJSON, renderProjectJSON
	}
	return x.sendRendered(contentType, func(w io.Writer) error {
		return x.readProject(name, func(rules packageRules, files []pythonFile) error {
			var refusal error
			offered := false
			for i, file := range files {
				if err := rules.check(file.version, file.digest); err != nil {
					refusal = err
					files[i].Yanked = "Berth: " + err.Error()
				} else {
					offered = true
				}
			}
			if !offered && refusal != nil {
				return refusal
			}
			return render(w, name, files)
		})
	})
}

// servePythonFile goes by the file's name alone, so a lockfile works whichever index it was made from.
func (x *exchange) servePythonFile(filename string) error {
	stem, isMetadata := strings.CutSuffix(filename, ".metadata")
	file, err := x.findPythonFile(stem)
	if err != nil {
		return err
	}
	if !isMetadata {
		x.isPackage = true
		return x.sendFile(file.resource())
	}
	if file.Metadata == nil {
		return unserved("the registry has no separate metadata for " + stem)
	}
	return x.sendFile(file.metadataResource())
}

// findPythonFile asks each project that the name may stand for. If none lists the file, the first failure
// that says more than "missing" is the one to tell.
func (x *exchange) findPythonFile(filename string) (found pythonFile, failure error) {
	failure = errNoSuchPath
	for n, candidate := range releasesOf(filename) {
		err := x.readProject(candidate.name, func(rules packageRules, files []pythonFile) error {
			i := slices.IndexFunc(files, func(file pythonFile) bool { return file.Filename == filename })
			if i < 0 {
				return missing("the registry does not have %s", filename)
			}
			found = files[i]
			return rules.check(found.version, found.digest)
		})
		listed := found.Filename != ""
		if listed || n == 0 || isMissing(failure) && !isMissing(err) {
			failure = err
			x.event.Name, x.event.Version = candidate.name, candidate.version
		}
		if listed {
			break
		}
	}
	return found, failure
}
