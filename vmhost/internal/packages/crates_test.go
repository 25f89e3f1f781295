package packages

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

// publishCrate lists a crate's versions, which all need the dependency if there is one, and returns their hashes.
func (m *mirror) publishCrate(t *testing.T, name, versions, dependency string) (sums []string) {
	m.put("/crates/config.json", fmt.Sprintf(`{"dl": "%s/dl", "api": "%[1]s", "auth-required": true}`, m.URL))
	var index, deps, table string
	if dependency != "" {
		const format = `{"name": "%s", "req": ">=1", "features": [], "optional": false, "default_features": true}`
		deps, table = fmt.Sprintf(format, dependency), "[dependencies]\n"+dependency+" = '>=1'\n"
	}
	for version := range strings.FieldsSeq(versions) {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		archive := tar.NewWriter(packer)
		manifest := fmt.Sprintf("[package]\nname = '%s'\nversion = '%s'\n%s", name, version, table)
		for path, content := range map[string]string{"Cargo.toml": manifest, "src/lib.rs": ""} {
			path = name + "-" + version + "/" + path
			must(t, archive.WriteHeader(&tar.Header{Name: path, Mode: 0o644, Size: int64(len(content))}))
			fmt.Fprint(archive, content)
		}
		must(t, archive.Close())
		must(t, packer.Close())
		m.put("/dl/"+name+"/"+version+"/download", packed.String())
		sums = append(sums, sha256Of(packed.String()))
		const line = `{"name": "%s", "vers": "%s", "deps": [%s], "cksum": "%s", "features": {}, "yanked": false}` + "\n"
		index += fmt.Sprintf(line, name, version, deps, sha256Of(packed.String()))
	}
	m.put(strings.ToLower("/crates/"+cratePrefix(name)+"/"+name), index)
	return sums
}

func TestCargoFetchesWhatThePolicyAllows(t *testing.T) {
	t.Parallel()
	m := newMirror(t)
	sums := m.publishCrate(t, "Tool_Kit", "1.0.0+build.1 2.0.0", "dep")
	m.publishCrate(t, "dep", "1.0.0", "")
	m.publishCrate(t, "tampered", "1.0.0", "")
	m.put("/dl/tampered/1.0.0/download", "other")
	cache := newCache(t, m.config())
	// Where rustup installed cargo, it looks for it under the home.
	rustup := cmp.Or(os.Getenv("RUSTUP_HOME"), filepath.Join(os.Getenv("HOME"), ".rustup"))
	cargo := newClient(t, "cargo", map[string]string{
		"Cargo.toml": "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n", "src/lib.rs": "",
	}, "RUSTUP_HOME="+rustup, "RUSTUP_AUTO_INSTALL=0")

	g := guestWith(t, cache, protocol.Packages{Deny: []string{"crates:tool-kit>=2", "banned"}})
	cargo.moveTo(g)
	cargo.run(false, "add banned", "Berth: banned is denied by 'banned' in the session's packages.deny")
	cargo.run(true, "add tampered")
	cargo.run(false, "fetch", "Berth: tampered 1.0.0 does not match the registry's sha256 hash")
	cargo.run(true, "remove tampered")
	cargo.run(true, "add Tool_Kit")
	cargo.run(true, "fetch", "Downloaded Tool_Kit v1.0.0+build.1", "Downloaded dep v1.0.0")
	g.recordedAmong("crates banned refused", "crates tampered 1.0.0 failed "+m.URL+"/crates",
		"crates Tool_Kit 1.0.0+build.1 allowed "+m.URL+"/crates")
	if lock := cargo.read("Cargo.lock"); !strings.Contains(lock, sums[0]) || strings.Contains(lock, "127.0.0.1") {
		t.Errorf("the lockfile is:\n%s", lock)
	}

	cargo.moveTo(guestWith(t, cache, protocol.Packages{Deny: []string{"crates:tool_kit#sha256=" + sums[0]}}))
	cargo.run(false, "fetch --locked", "Berth: tool_kit 1.0.0+build.1 is denied by 'crates:tool_kit#sha256...'")

	g = guestWith(t, cache, protocol.Packages{RequireHashes: true})
	cargo.moveTo(g)
	cargo.run(true, "fetch --locked")
	g.recordedAmong("crates dep 1.0.0 allowed cache")
	must(t, os.Remove(filepath.Join(cargo.project, "Cargo.lock")))
	cargo.run(false, "fetch", "Tool_Kit")
}

func TestCratesComeFromWhereTheUpstreamsConfigSays(t *testing.T) {
	m, files := newMirror(t), newMirror(t)
	line := fmt.Sprintf(`{"name": "Abcd", "vers": "1.0.0", "cksum": "%s", "v": 2}`, sha256Of("crate"))
	m.put("/crates/ab/cd/abcd", "junk\n"+line+"\n"+strings.Replace(line, "Abcd", "other", 1))
	m.put("/crates/1/a", "<html>")
	m.put("/crates/config.json", `{"dl": "`+files.URL+`/{prefix}/{lowerprefix}/{crate}-{version}/{sha256-checksum}"}`)
	files.put("/Ab/cd/ab/cd/Abcd-1.0.0/"+sha256Of("crate"), "crate")
	const file = "https://static.crates.io/crates/abcd/abcd-1.0.0.crate"
	config := m.config()
	guestWith(t, newCache(t, config), protocol.Packages{}).want(403, "file_hosts", file)

	config.Tenants = map[string]Upstreams{"acme": {Crates: Upstream{Token: "acme", FileHosts: []string{files.URL}}}}
	g := newGuest(t, newCache(t, config), Options{Tenant: "acme"})
	g.want(200, "crate", file)
	if got := m.asked("config.json")[1].Header.Get("Authorization"); got != "acme" {
		t.Errorf("the token was sent as %q", got)
	}
	if index := g.want(200, `"v":2`, "https://index.crates.io/ab/cd/abcd"); strings.Count(index, "\n") != 1 {
		t.Errorf("the index is %s", index)
	}
	g.want(424, "cannot be read", "https://index.crates.io/1/a")
	g.want(404, "does not have abcd 2.0.0", "https://static.crates.io/crates/abcd/2.0.0/download")
}
