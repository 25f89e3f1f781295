package packages

import (
	"io"
	"regexp"
	"strings"
)

var (
	pythonNamePattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,198}[A-Za-z0-9])?$`)
	pythonSeparators  = regexp.MustCompile(`[-_.]+`)
	pythonFilePattern = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9._+!-]{0,250}?)\.(whl|tar\.gz|tar\.bz2|tar\.xz|tgz|tar|zip)$`)
)

// pythonName normalises a name as PEP 503 says.
func pythonName(name string) string {
	return pythonSeparators.ReplaceAllString(strings.ToLower(name), "-")
}

// A release is a project and a version.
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
	up := x.cache.upstream(x.options.Tenant, pypi, publicURLs[pypi])
	if plainHost(x.r.Host) == pypiFilesHost {
		return x.servePythonFile(up, path[strings.LastIndex(path, "/")+1:])
	}
	name, ok := strings.CutPrefix(strings.TrimSuffix(path, "/"), "/simple/")
	if !ok || !pythonNamePattern.MatchString(name) {
		return errNoSuchPath
	}
	return x.serveProject(up, pythonName(name))
}

// readProject passes the files of a project to work, if the lists allow its name.
func (x *exchange) readProject(up *upstream, name string, work func(ruling, []pythonFile) error) error {
	ruling, err := x.rules.about(pypi, name)
	if err != nil {
		return err
	}
	want := wanted{what: name, url: up.at(name + "/"), located: true, accept: simpleJSON + ", " + simpleHTML + ";q=0.2, text/html;q=0.1"}
	return x.parse(up, want, func(index []byte) error {
		files, err := parseProject(name, index)
		if err != nil {
			return failed("the registry's index of %s cannot be read", name)
		}
		return work(ruling, files)
	})
}

// serveProject marks refused files as yanked. Resolvers then pass them over, and one that is asked for
// by its exact version is still tried, so that the refusal is shown and recorded.
func (x *exchange) serveProject(up *upstream, name string) error {
	x.event.Name = name
	contentType, render := "text/html; charset=utf-8", renderProjectHTML
	if strings.Contains(x.r.Header.Get("Accept"), simpleJSON) {
		contentType, render = simpleJSON, renderProjectJSON
	}
	return x.sendRendered(contentType, func(w io.Writer) error {
		return x.readProject(up, name, func(ruling ruling, files []pythonFile) error {
			var refusal error
			offered := false
			for i, file := range files {
				if err := ruling.judge(file.version, file.digest); err != nil {
					refusal, files[i].yanked = err, "Berth: "+err.Error()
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
func (x *exchange) servePythonFile(up *upstream, filename string) error {
	filename, isMetadata := strings.CutSuffix(filename, ".metadata")
	file, err := x.findPythonFile(up, filename)
	switch {
	case err != nil:
		return err
	case !isMetadata:
		x.isPackage = true
		return x.sendFile(up, wanted{what: filename, url: file.url.String(), digest: file.digest, size: file.size, misnamed: file.misnamed})
	case !file.hasMetadata:
		return unserved("the registry has no separate metadata for " + filename)
	}
	at := *file.url
	at.Path, at.RawPath = at.Path+".metadata", at.EscapedPath()+".metadata"
	return x.sendFile(up, wanted{what: filename + ".metadata", url: at.String(), digest: file.metadata, misnamed: file.misnamed})
}

func (x *exchange) findPythonFile(up *upstream, filename string) (found pythonFile, err error) {
	var first error
	var blamed release
	for _, candidate := range releasesOf(filename) {
		listed := false
		err := x.readProject(up, candidate.name, func(ruling ruling, files []pythonFile) error {
			for _, found = range files {
				if listed = found.filename == filename; listed {
					return ruling.judge(found.version, found.digest)
				}
			}
			return missing("the registry does not have %s", filename)
		})
		if listed || first == nil || isMissing(first) && !isMissing(err) {
			first, blamed = err, candidate
		}
		if listed {
			break
		}
	}
	x.event.Name, x.event.Version = blamed.name, blamed.version
	if blamed == (release{}) {
		return found, errNoSuchPath
	}
	return found, first
}
