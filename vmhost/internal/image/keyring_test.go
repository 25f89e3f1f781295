package image

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
)

const (
	hostKeyring  = "usr/share/keyrings/debian-archive-keyring.gpg"
	suiteKeyFile = "usr/share/keyrings/debian-archive-trixie-automatic.gpg"
)

// keyringMirror makes an unsigned repository whose keyring package has suiteKey, between two keys of a stranger's.
func keyringMirror(t *testing.T, suiteKey string) archive {
	t.Helper()
	need(t, "apt-get", "apt")
	const control = "Package: debian-archive-keyring\nVersion: 1\nArchitecture: all\nMaintainer: none\n" +
		"Description: keys\n"
	tree, mirror := filepath.Join(t.TempDir(), "tree"), t.TempDir()
	must(t, os.CopyFS(tree, fstest.MapFS{
		"DEBIAN/control":           {Data: []byte(control)},
		hostKeyring:                {Data: []byte("a stranger's key")},
		suiteKeyFile:               {Data: []byte(suiteKey)},
		"usr/share/keyrings/z.gpg": {Data: []byte("another stranger's key")},
	}))
	must(t, os.Chmod(filepath.Join(tree, "DEBIAN"), 0o755))
	run(t, "dpkg-deb", "dpkg", "--build", tree, filepath.Join(mirror, "keys.deb"))
	deb, err := os.ReadFile(filepath.Join(mirror, "keys.deb"))
	must(t, err)
	index := fmt.Appendf(nil, "%sFilename: keys.deb\nSize: %d\nSHA256: %x\n", control, len(deb), sha256.Sum256(deb))
	must(t, os.CopyFS(mirror, fstest.MapFS{"dists/trixie/main/binary-amd64/Packages": {Data: index}}))
	return archive{repositories: []repository{{uri: "copy:" + mirror}}}
}

func TestKeyring(t *testing.T) {
	original := pinnedKeys
	defer func() { pinnedKeys = original }()
	pinnedKeys = map[string]string{fmt.Sprintf("%x", sha256.Sum256([]byte("the true key"))): "trixie-key"}
	oldHost := fstest.MapFS{hostKeyring: {Data: []byte("old keys")}}
	newHost := fstest.MapFS{hostKeyring: {Data: []byte("the host's keys")}, suiteKeyFile: {}}
	honest := keyringMirror(t, "the true key")
	absent := archive{repositories: []repository{{uri: "copy:" + t.TempDir()}}}

	for _, test := range []struct {
		name          string
		host          fstest.MapFS
		mirror        archive
		want, refusal string
	}{
		{name: "a current host fetches none", host: newHost, mirror: absent, want: "the host's keys"},
		{name: "an old host gets only the pinned", host: oldHost, mirror: honest, want: "the true key"},
		{name: "so does one with no keyring", mirror: honest, want: "the true key"},
		{name: "another key is refused", host: oldHost, mirror: keyringMirror(t, "a false key"),
			refusal: "lacks the true trixie-key"},
		{name: "a mirror without the suite", host: oldHost, mirror: absent, refusal: "Failed to fetch copy:"},
	} {
		t.Run(test.name, func(t *testing.T) {
			scratch := t.TempDir()
			err := writeKeyring(t.Context(), test.host, test.mirror, scratch)
			if test.refusal != "" {
				wantError(t, err, test.refusal)
			} else {
				must(t, err)
			}
			if got, _ := os.ReadFile(filepath.Join(scratch, keyringFile)); string(got) != test.want {
				t.Errorf("the keyring holds %q, want %q", got, test.want)
			}
		})
	}
}
