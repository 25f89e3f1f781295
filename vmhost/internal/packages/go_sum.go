package packages

import (
	"archive/zip"
	"errors"
	"io"
	"slices"
	"strings"

	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb/dirhash"
	"golang.org/x/mod/sumdb/tlog"
	modzip "golang.org/x/mod/zip"
)

const (
	sumDBHost = "sum.golang.org"
	// sumDBFolder is where a Go proxy serves the checksum database.
	sumDBFolder = "sumdb/" + sumDBHost
	// maxSumDBBytes bounds each of its answers.
	maxSumDBBytes = 1 << 20
	// tileHeight is that of the only tiles that go asks for.
	tileHeight = 8
	// goHash is the algorithm of go.sum, which hashes the names and contents of files.
	goHash = "h1"
	// goToolchain is the module that holds Go itself. It is never in a go.sum.
	goToolchain = "golang.org/toolchain"
)

// goSums are the hashes of a version's two files.
type goSums struct{ zip, mod digest }

// serveSumDB passes the checksum database on unchanged, so that go can check its signature.
func (x *exchange) serveSumDB(path string) error {
	if path == "supported" {
		return x.sendText("", plainText)
	}
	if target, ok := strings.CutPrefix(path, "lookup/"); ok {
		return x.serveLookup(target)
	}
	tile, err := tlog.ParseTilePath(path)
	if isTile := err == nil && tile.H == tileHeight && tile.L >= 0; !isTile && path != "latest" {
		return errNoSuchPath
	}
	base, err := x.findSumDB()
	if err != nil {
		return err
	}
	want := resource{what: "the checksum database", url: base + path, accept: anyType, limit: maxSumDBBytes}
	err = x.sendIndex(want, binaryType)
	if isMissing(err) { // go asks for the whole tile when a part of it has gone
		return unserved(err.Error())
	}
	return err
}

func (x *exchange) serveLookup(target string) error {
	escapedName, escapedVersion, _ := strings.Cut(target, "@")
	name, err := module.UnescapePath(escapedName)
	if err != nil {
		return errNoSuchPath
	}
	version, err := module.UnescapeVersion(escapedVersion)
	if err != nil || !isVersionOf(name, version) {
		return errNoSuchPath
	}
	x.event.Version = version
	m, err := x.openModule(name)
	if err != nil {
		return err
	}
	record, err := x.lookUp(m, version)
	if err != nil {
		return err
	}
	if name != goToolchain {
		if err := m.rules.checkPinned(parseSums(record, name, version).zip, "go.sum"); err != nil {
			return err
		}
	}
	return x.sendText(string(record), plainText)
}

// findSumDB returns the start of the database's URLs. Like go, it prefers the upstream's copy.
func (x *exchange) findSumDB() (base string, err error) {
	const unsupported = "unsupported"
	base = x.upstream.at(sumDBFolder + "/")
	want := resource{
		what: "the checksum database", url: base + "supported", accept: anyType, limit: maxSumDBBytes,
		ifMissing: unsupported,
	}
	err = x.parse(want, func(answer []byte) error {
		if string(answer) != unsupported {
			return nil
		}
		if !slices.ContainsFunc(x.upstream.fileHosts, origin{"https", sumDBHost, "443"}.within) {
			return missing("the registry has no checksum database; "+
				"the operator can add %s to packages.go.file_hosts", sumDBHost)
		}
		base = "https://" + sumDBHost + "/"
		return nil
	})
	return base, err
}

// findSums returns none for a version that the checksum database lacks.
func (x *exchange) findSums(m goModule, version string) (goSums, error) {
	record, err := x.lookUp(m, version)
	if isMissing(err) {
		return goSums{}, nil
	}
	return parseSums(record, m.path, version), err
}

// lookUp returns the database's record of a version, which never changes.
func (x *exchange) lookUp(m goModule, version string) ([]byte, error) {
	if m.private {
		return nil, missing("%s is private, and so not in the checksum database; add it to GONOSUMDB", m.path)
	}
	want := resource{what: "the checksums of " + m.path + " " + version, accept: anyType, limit: maxSumDBBytes}
	want.verify = func(content *io.SectionReader) error {
		record, err := io.ReadAll(content)
		if sums := parseSums(record, m.path, version); err == nil && (sums.zip.none() || sums.mod.none()) {
			return failed("%s cannot be read", want.what)
		}
		return err
	}
	d := x.cache.store.open(want.key(x.upstream), forever)
	if d == nil {
		var err error
		want.url, err = x.lookupURL(m, version)
		if err != nil {
			return nil, err
		}
		d, err = x.fetchWhole(want)
		if err != nil {
			return nil, err
		}
	}
	defer d.release()
	return io.ReadAll(d.content())
}

// lookupURL first makes sure that the upstream has a version that must not be fetched: the database fetches any that
// it does not know.
func (x *exchange) lookupURL(m goModule, version string) (string, error) {
	base, err := x.findSumDB()
	if err != nil {
		return "", err
	}
	if m.cachedOnly {
		d, err := x.fetchWhole(m.file(version, "mod"))
		if err != nil {
			return "", err
		}
		d.release()
	}
	name, _ := module.EscapePath(m.path) // both were unescaped
	version, _ = module.EscapeVersion(version)
	return base + "lookup/" + name + "@" + version, nil
}

func parseSums(record []byte, name, version string) (sums goSums) {
	_, lines, _, _ := tlog.ParseRecord(record) // one that is malformed has no lines
	for line := range strings.Lines(string(lines)) {
		line = strings.TrimSpace(line)
		if sum, ok := strings.CutPrefix(line, name+" "+version+" "+goHash+":"); ok {
			sums.zip = newDigest(goHash, sum)
		}
		if sum, ok := strings.CutPrefix(line, name+" "+version+"/go.mod "+goHash+":"); ok {
			sums.mod = newDigest(goHash, sum)
		}
	}
	return sums
}

// withGoHash returns a resource that is checked against the sum, unless that is none.
func (x *exchange) withGoHash(want resource, sum digest, hash func(*io.SectionReader) (string, error)) resource {
	if sum.none() {
		return want
	}
	want.digest = sum
	want.verify = func(content *io.SectionReader) error {
		got, err := hash(content)
		if err != nil {
			return failed("%s cannot be checked against the registry's %s hash: %v", want.what, goHash, err)
		}
		if parseDigest(got) != sum {
			return x.cache.mismatch(x.upstream, want)
		}
		return nil
	}
	return want
}

func hashGoMod(content *io.SectionReader) (string, error) {
	return dirhash.Hash1([]string{"go.mod"}, func(string) (io.ReadCloser, error) { return io.NopCloser(content), nil })
}

// hashGoZip is [dirhash.HashZip] with the limit that go has. Package zip holds each file to its declared size.
func hashGoZip(content *io.SectionReader) (string, error) {
	archive, err := openZip(content)
	if err != nil {
		return "", err
	}
	var names []string
	files := map[string]*zip.File{}
	room := uint64(modzip.MaxZipFile)
	for _, file := range archive.File {
		if files[file.Name] != nil {
			return "", errors.New("it has two files of one name")
		}
		if file.UncompressedSize64 > room {
			return "", errors.New("it unpacks to more than go allows")
		}
		room -= file.UncompressedSize64
		names = append(names, file.Name)
		files[file.Name] = file
	}
	return dirhash.Hash1(names, func(name string) (io.ReadCloser, error) { return files[name].Open() })
}
