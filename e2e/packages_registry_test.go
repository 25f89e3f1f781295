package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

// packageMirror serves tiny packages as PyPI, npm and Debian would, and returns its URL. Each registry has
// "tool" in two versions, with a program that prints its version, "banned", and "tampered", whose file is not the one
// listed. Of Go and crates it has only enough to show the way to them.
func packageMirror(t *testing.T) string {
	// The cache outlives the test, and must not know this mirror.
	prefix := "/" + rand.Text()
	files := map[string]string{}
	anySuite := regexp.MustCompile(`^/debian[^/]*/dists/[^/]+/`)
	server := httptest.NewUnstartedServer(http.StripPrefix(prefix,
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			content, ok := files[anySuite.ReplaceAllString(r.URL.Path, "/suite/")]
			if !ok {
				http.NotFound(w, r)
				return
			}
			if strings.Contains(r.URL.Path, "/tampered") && strings.Contains(r.URL.Path, "1.0.0") {
				content = strings.Repeat("x", len(content))
			}
			fmt.Fprint(w, content)
		})))
	url := "http://" + server.Listener.Addr().String() + prefix

	files["/crates/config.json"] = `{"dl": "` + url + `/crates/files"}`
	var debs string
	for name, versions := range map[string][]string{
		"tool": {"1.0.0", "2.0.0"}, "banned": {"1.0.0"}, "tampered": {"1.0.0"},
	} {
		var manifests []string
		for _, version := range versions {
			path, wheel := fmt.Sprintf("/files/%s-%s-py3-none-any.whl", name, version), tinyWheel(t, name, version)
			files[path] = wheel
			files["/simple/"+name+"/"] += fmt.Sprintf(`<a href="../..%s#sha256=%x">file</a>`,
				path, sha256.Sum256([]byte(wheel)))

			crate := "the crate " + version
			files["/crates/files/"+name+"/"+version+"/download"] = crate
			files["/crates/"+name[:2]+"/"+name[2:4]+"/"+name] += fmt.Sprintf(
				`{"name": "%s", "vers": "%s", "cksum": "%x"}`+"\n", name, version, sha256.Sum256([]byte(crate)))
			files["/go/example.test/"+name+"/@v/list"] += "v" + version + "\n"

			manifest := fmt.Sprintf(`"name": "%s", "version": "%s", "bin": {"%[1]s-npm": "run"}`, name, version)
			if name == "tool" {
				manifest += `, "optionalDependencies": {"banned": "*", "tampered": "*"}`
			}
			tarball := tinyTarball(t, map[string]string{
				"package/package.json": "{" + manifest + "}", "package/run": "#!/bin/sh\necho " + version,
			})
			path = fmt.Sprintf("/npm/%s/-/%[1]s-%s.tgz", name, version)
			files[path] = tarball
			sum := sha512.Sum512([]byte(tarball))
			manifests = append(manifests, fmt.Sprintf(`"%s": {%s, "dist": {"tarball": "%s", "integrity": "sha512-%s"}}`,
				version, manifest, url+path, base64.StdEncoding.EncodeToString(sum[:])))
		}
		files["/npm/"+name] = fmt.Sprintf(`{"name": "%s", "dist-tags": {"latest": "%s"}, "versions": {%s}}`,
			name, versions[len(versions)-1], strings.Join(manifests, ","))

		control := fmt.Sprintf(
			"Package: %s\nVersion: 1.0.0\nArchitecture: all\nMaintainer: Berth\nDescription: for a test\n", name)
		path, deb := fmt.Sprintf("pool/main/%s_1.0.0_all.deb", name), tinyDeb(t, control, name+"-apt")
		files["/debian/"+path], files["/debian-security/"+path] = deb, deb
		debs += fmt.Sprintf("%sFilename: %s\nSize: %d\nSHA256: %x\n\n",
			control, path, len(deb), sha256.Sum256([]byte(deb)))
	}
	sum := sha256.Sum256([]byte(debs))
	files[fmt.Sprintf("/suite/main/binary-amd64/by-hash/SHA256/%x", sum)] = debs
	files["/suite/Release"] = fmt.Sprintf(
		"Date: Sat, 01 Jan 2022 00:00:00 UTC\nAcquire-By-Hash: yes\nArchitectures: amd64\nComponents: main\n"+
			"SHA256:\n %x %d main/binary-amd64/Packages\n", sum, len(debs))
	server.Start()
	t.Cleanup(server.Close)
	return url
}

func tinyWheel(t *testing.T, name, version string) string {
	var wheel bytes.Buffer
	archive, info := zip.NewWriter(&wheel), name+"-"+version+".dist-info/"
	for path, content := range map[string]string{
		name + ".py":              fmt.Sprintf("def main(): print(%q)\n", version),
		info + "METADATA":         fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", name, version),
		info + "WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "entry_points.txt": fmt.Sprintf("[console_scripts]\n%s-pypi = %[1]s:main\n", name),
		info + "RECORD":           "",
	} {
		file, err := archive.Create(path)
		Must(t, err)
		fmt.Fprint(file, content)
	}
	Must(t, archive.Close())
	return wheel.String()
}

func tinyTarball(t *testing.T, files map[string]string) string {
	var tarball bytes.Buffer
	packer := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(packer)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		Must(t, archive.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(files[path]))}))
		fmt.Fprint(archive, files[path])
	}
	Must(t, archive.Close())
	Must(t, packer.Close())
	return tarball.String()
}

func tinyDeb(t *testing.T, control, program string) string {
	deb := "!<arch>\n"
	for _, member := range [][2]string{
		{"debian-binary", "2.0\n"},
		{"control.tar.gz", tinyTarball(t, map[string]string{"./control": control})},
		{"data.tar.gz", tinyTarball(t, map[string]string{"./usr/bin/" + program: "#!/bin/sh\necho 1.0.0"})},
	} {
		size := len(member[1])
		deb += fmt.Sprintf("%-16s%-12d%-6d%-6d%-8d%-10d`\n%s%s", member[0], 0, 0, 0, 644, size, member[1],
			strings.Repeat("\n", size%2))
	}
	return deb
}
