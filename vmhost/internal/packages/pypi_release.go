package packages

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/mail"
	"regexp"
	"slices"
	"strings"
)

const (
	// maxDescribedWheelBytes bounds a wheel that is fetched only for its metadata.
	maxDescribedWheelBytes = 32 << 20
	maxMetadataBytes       = 4 << 20
)

var (
	pythonReleasePath = regexp.MustCompile(`^/pypi/([^/]+)/([A-Za-z0-9][A-Za-z0-9._+!-]{0,250})/json/?$`)
	wheelMetadataPath = regexp.MustCompile(`^[^/]+\.dist-info/METADATA$`)
)

// A releaseInfo is the part of PyPI's JSON API that Poetry reads of a release.
type releaseInfo struct {
	Name           string `json:"name"`
	Version        string `json:"version"`
	Summary        string `json:"summary"`
	RequiresPython string `json:"requires_python"`
	// RequiresDist is null if unknown, and Poetry then reads the files itself.
	RequiresDist []string `json:"requires_dist"`
	yank
}

// A releaseFile is the same of one of its files.
type releaseFile struct {
	Filename       string            `json:"filename"`
	URL            string            `json:"url"`
	PackageType    string            `json:"packagetype"`
	Digests        map[string]string `json:"digests"`
	RequiresPython string            `json:"requires_python,omitempty"`
	Size           int64             `json:"size,omitempty"`
	UploadTime     string            `json:"upload_time_iso_8601,omitempty"`
	yank
}

type yank struct {
	Yanked bool   `json:"yanked"`
	Reason string `json:"yanked_reason,omitempty"`
}

// serveRelease answers /pypi/NAME/VERSION/json. It is made from the simple API, which every mirror has, and so names
// the same files and hashes as the index that pip sees. Refused files are yanked here too.
func (x *exchange) serveRelease(name, version string) error {
	x.event.Name, x.event.Version = name, version
	offered, withheld, err := x.readPythonRelease(name, version)
	if err != nil {
		return err
	}
	var files []releaseFile
	for _, file := range slices.Concat(offered, withheld) {
		sum, err := x.sha256Of(file)
		if err != nil {
			return err
		}
		files = append(files, file.inRelease(sum))
	}
	info := releaseInfo{Name: name, Version: version, RequiresPython: files[0].RequiresPython}
	if !slices.ContainsFunc(files, func(file releaseFile) bool { return !file.Yanked }) {
		info.yank = files[0].yank
	}
	if metadata := x.readMetadata(offered); metadata != nil {
		info.Summary = metadata.Get("Summary")
		info.RequiresPython = cmp.Or(metadata.Get("Requires-Python"), info.RequiresPython)
		info.RequiresDist = append([]string{}, metadata["Requires-Dist"]...)
	}
	return x.sendRendered(plainJSON, func(w io.Writer) error {
		return json.NewEncoder(w).Encode(map[string]any{"info": info, "urls": files})
	})
}

// readPythonRelease returns at least one file: those that the lists allow, and those that they refuse and that can be
// listed without being fetched.
func (x *exchange) readPythonRelease(name, version string) (offered, withheld []pythonFile, err error) {
	err = x.readProject(name, func(rules packageRules, files []pythonFile) error {
		var failure error = missing("the registry does not have %s %s", name, version)
		for _, file := range files {
			if !isSamePythonVersion(file.version, version) {
				continue
			}
			refusal := rules.check(file.version, file.digest)
			switch {
			case refusal == nil:
				offered = append(offered, file)
			case file.digest.algorithm == "sha256":
				file.Yanked = "Berth: " + refusal.Error()
				withheld = append(withheld, file)
			default:
				failure = refusal
			}
		}
		if len(offered)+len(withheld) == 0 {
			return failure
		}
		return nil
	})
	return offered, withheld, err
}

// isSamePythonVersion takes 1.0 for 1.0.0, but not for 1.0+cpu.
func isSamePythonVersion(a, b string) bool {
	_, localA, _ := strings.Cut(a, "+")
	_, localB, _ := strings.Cut(b, "+")
	order, ok := comparePython(a, b)
	return a == b || ok && order == 0 && pythonName(localA) == pythonName(localB)
}

func (f pythonFile) inRelease(sha256 string) releaseFile {
	file := releaseFile{
		Filename: f.Filename, URL: f.URL, PackageType: "sdist", Digests: map[string]string{"sha256": sha256},
		RequiresPython: f.RequiresPython, Size: f.Size, UploadTime: f.UploadTime,
	}
	if f.isWheel() {
		file.PackageType = "bdist_wheel"
	}
	file.Reason, file.Yanked = f.Yanked.(string)
	return file
}

// sha256Of reads the file if the index lists no such hash, since Poetry cannot do without.
func (x *exchange) sha256Of(file pythonFile) (string, error) {
	if file.digest.algorithm == "sha256" {
		return file.digest.hex, nil
	}
	sum := sha256.New()
	err := x.inspect(file.resource(), func(content *io.SectionReader) error {
		_, err := io.Copy(sum, content)
		return err
	})
	return hex.EncodeToString(sum.Sum(nil)), err
}

// readMetadata returns that of one of the wheels, or nil. A source archive's may leave dependencies out.
// Whatever fails here, the client meets again when it reads the files itself.
func (x *exchange) readMetadata(files []pythonFile) (metadata mail.Header) {
	wheel, ok := describingWheel(files)
	if !ok {
		return nil
	}
	want, read := wheel.resource(), readWheelMetadata
	if wheel.Metadata != nil {
		want = wheel.metadataResource()
		read = func(content *io.SectionReader) (mail.Header, error) { return parseMetadata(content) }
	}
	if want.size > maxDescribedWheelBytes {
		return nil
	}
	if want.size == 0 {
		want.limit = maxDescribedWheelBytes
	}
	_ = x.inspect(want, func(content *io.SectionReader) (err error) {
		metadata, err = read(content)
		return err
	})
	return metadata
}

// describingWheel prefers a wheel that is not yanked, and then one that a guest is likely to install.
func describingWheel(files []pythonFile) (best pythonFile, ok bool) {
	rank := func(file pythonFile) int {
		switch {
		case file.Yanked != nil:
			return 0
		case strings.HasSuffix(file.Filename, "py3-none-any.whl"):
			return 3
		case strings.Contains(file.Filename, "manylinux") && strings.HasSuffix(file.Filename, "x86_64.whl"):
			return 2
		}
		return 1
	}
	for _, file := range files {
		if file.isWheel() && (!ok || rank(file) > rank(best)) {
			best, ok = file, true
		}
	}
	return best, ok
}

func readWheelMetadata(wheel *io.SectionReader) (mail.Header, error) {
	archive, err := openZip(wheel)
	if err != nil {
		return nil, err
	}
	for _, file := range archive.File {
		if !wheelMetadataPath.MatchString(file.Name) {
			continue
		}
		content, err := file.Open()
		if err != nil {
			return nil, err
		}
		defer content.Close()
		return parseMetadata(content)
	}
	return nil, errors.New("the wheel has no metadata")
}

func parseMetadata(content io.Reader) (mail.Header, error) {
	limited := &io.LimitedReader{R: content, N: maxMetadataBytes}
	message, err := mail.ReadMessage(limited)
	if err != nil {
		return nil, err
	}
	if limited.N == 0 || message.Header.Get("Name") == "" {
		return nil, errors.New("the metadata is too long, or is none")
	}
	return message.Header, nil
}
