package packages

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/html"
)

// The two forms of the simple API (PEP 691).
const (
	simpleJSON = "application/vnd.pypi.simple.v1+json"
	simpleHTML = "application/vnd.pypi.simple.v1+html"
)

// A pythonFile is a wheel or a source archive.
type pythonFile struct {
	simpleFile // as a guest is to see it, with nothing of the upstream's own

	version          string
	url              *url.URL // at the upstream
	misnamed         bool     // as in resource
	digest, metadata digest
}

func (f pythonFile) resource() resource {
	return resource{what: f.Filename, url: f.url.String(), digest: f.digest, size: f.Size, misnamed: f.misnamed}
}

func (f pythonFile) metadataResource() resource {
	at := *f.url
	at.Path, at.RawPath = at.Path+".metadata", at.EscapedPath()+".metadata"
	return resource{what: f.Filename + ".metadata", url: at.String(), digest: f.metadata, misnamed: f.misnamed}
}

func (f pythonFile) isWheel() bool { return strings.HasSuffix(f.Filename, ".whl") }

// A simpleFile is a file in the JSON form. Yanked and the metadata are booleans, or say more.
type simpleFile struct {
	Filename       string            `json:"filename"`
	URL            string            `json:"url"`
	Hashes         map[string]string `json:"hashes"`
	Size           int64             `json:"size,omitempty"`
	RequiresPython string            `json:"requires-python,omitempty"`
	UploadTime     string            `json:"upload-time,omitempty"`
	Yanked         any               `json:"yanked,omitempty"`
	Metadata       any               `json:"core-metadata,omitempty"`
	// OldMetadata is only read: pip 22.3 to 23.1 fail on it.
	OldMetadata any `json:"dist-info-metadata,omitempty"`
}

// parseProject reads a located index in either form. It leaves out files that are not the project's.
func parseProject(name string, index []byte) ([]pythonFile, error) {
	location, index, _ := bytes.Cut(index, []byte("\n"))
	base, err := url.Parse(string(location))
	if err != nil {
		return nil, err
	}
	var project struct{ Files []simpleFile }
	index = bytes.TrimSpace(index)
	if !bytes.HasPrefix(index, []byte("{")) {
		project.Files, base = parseLinks(index, base)
	} else if err := json.Unmarshal(index, &project); err != nil {
		return nil, err
	}
	files := []pythonFile{}
	for _, listed := range project.Files {
		if file, ok := listed.resolve(name, base); ok {
			files = append(files, file)
		}
	}
	return files, nil
}

func (s simpleFile) resolve(project string, base *url.URL) (pythonFile, bool) {
	at, err := base.Parse(s.URL)
	if err != nil {
		return pythonFile{}, false
	}
	file := pythonFile{url: at, digest: cmp.Or(bestDigest(s.Hashes), parseDigest(at.Fragment))}
	file.simpleFile = simpleFile{
		Filename: cmp.Or(s.Filename, path.Base(at.Path)), Hashes: file.digest.hashes(),
		Size: s.Size, RequiresPython: s.RequiresPython, UploadTime: s.UploadTime,
	}
	at.Fragment = ""
	file.misnamed = path.Base(at.Path) != file.Filename
	if reason, ok := s.Yanked.(string); ok || s.Yanked == true {
		file.Yanked = cmp.Or(reason, "no reason was given")
	}
	var hasMetadata bool
	switch metadata := cmp.Or(s.Metadata, s.OldMetadata).(type) {
	case bool:
		hasMetadata = metadata
	case string:
		hasMetadata, file.metadata = metadata != "false", parseDigest(metadata)
	case map[string]any:
		sum, _ := metadata["sha256"].(string)
		hasMetadata, file.metadata = true, newDigest("sha256", sum)
	}
	if !file.metadata.none() {
		file.Metadata = file.metadata.hashes()
	} else if hasMetadata {
		file.Metadata = true
	}
	releases := releasesOf(file.Filename)
	i := slices.IndexFunc(releases, func(r release) bool { return r.name == project })
	// With no hash to check, a link under another name could fetch any page of the upstream's.
	if i < 0 || file.misnamed && (file.digest.none() || hasMetadata && file.metadata.none()) {
		return pythonFile{}, false
	}
	file.version = releases[i].version
	file.URL = file.publicURL(project)
	return file, true
}

// bestDigest prefers SHA-256, which is what Python's lockfiles hold.
func bestDigest(hashes map[string]string) (best digest) {
	for _, algorithm := range []string{"sha256", "sha512", "sha384", "sha224", "sha1", "md5"} {
		best = cmp.Or(best, newDigest(algorithm, hashes[algorithm]))
	}
	return best
}

// parseLinks reads the HTML form, which may set a base of its own.
func parseLinks(page []byte, base *url.URL) ([]simpleFile, *url.URL) {
	var files []simpleFile
	tokens := html.NewTokenizer(bytes.NewReader(page))
	for tokens.Next() != html.ErrorToken {
		token := tokens.Token()
		var file simpleFile
		for _, attribute := range token.Attr {
			switch attribute.Key {
			case "href":
				file.URL = strings.TrimSpace(attribute.Val)
			case "data-requires-python":
				file.RequiresPython = attribute.Val
			case "data-yanked":
				file.Yanked = attribute.Val
			case "data-core-metadata", "data-dist-info-metadata":
				file.Metadata = attribute.Val
			}
		}
		if token.Data == "a" && file.URL != "" {
			files = append(files, file)
		} else if token.Data == "base" {
			if rebased, err := base.Parse(file.URL); err == nil {
				base = rebased
			}
		}
	}
	return files, base
}

// pypiPath matches the folder in which PyPI keeps a file, which most mirrors keep too.
var pypiPath = regexp.MustCompile(`/([0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60})/[^/]+$`)

// publicURL returns where anyone can get the file, if PyPI has it. Where a mirror hides PyPI's own folder,
// it is the older form of URL, by Python version and project, which PyPI redirects.
func (f pythonFile) publicURL(project string) string {
	folder := "source/" + project[:1] + "/" + project
	if m := pypiPath.FindStringSubmatch(f.url.Path); m != nil {
		folder = m[1]
	} else if tags := strings.Split(f.Filename, "-"); f.isWheel() {
		folder = tags[len(tags)-3] + strings.TrimPrefix(folder, "source")
	}
	return "https://" + pypiFilesHost + "/packages/" + folder + "/" + f.Filename
}

func (d digest) hashes() map[string]string {
	if d.none() {
		return map[string]string{}
	}
	return map[string]string{d.algorithm: d.hex}
}

func renderProjectJSON(w io.Writer, name string, files []pythonFile) error {
	var versions []string
	for _, file := range files {
		versions = append(versions, file.version)
	}
	return json.NewEncoder(w).Encode(map[string]any{
		"meta": map[string]string{"api-version": "1.0"}, "name": name, "files": files, "versions": unique(versions),
	})
}

func renderProjectHTML(w io.Writer, name string, files []pythonFile) error {
	page := bufio.NewWriter(w)
	attribute := func(key string, value any) {
		if value != nil && value != "" {
			fmt.Fprintf(page, ` %s="%s"`, key, html.EscapeString(fmt.Sprint(value)))
		}
	}
	fmt.Fprintf(page, "<!DOCTYPE html>\n<html><head><title>Links for %s</title></head><body>\n", name)
	for _, file := range files {
		if !file.digest.none() {
			file.URL += "#" + file.digest.String()
		}
		if !file.metadata.none() {
			file.Metadata = file.metadata.String()
		}
		fmt.Fprint(page, "<a")
		attribute("href", file.URL)
		attribute("data-requires-python", file.RequiresPython)
		attribute("data-yanked", file.Yanked)
		attribute("data-core-metadata", file.Metadata)
		fmt.Fprintf(page, ">%s</a><br>\n", file.Filename)
	}
	fmt.Fprintln(page, "</body></html>")
	return page.Flush()
}
