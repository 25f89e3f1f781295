package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	keyringFile    = "keyring.gpg" // in the scratch folder
	keyringPackage = "debian-archive-keyring"
	// maxKeyringBytes bounds the unpacked package, which is under 1 MiB.
	maxKeyringBytes = 16 << 20
)

// pinnedKeys has the SHA-256 of each file of keyringPackage that holds a key of the guest's suite.
var pinnedKeys = map[string]string{
	"8dbd0029697f8c9b009eeb9a153c6536b62ca031fa0a5b4cec74e8d718fccef6": "debian-archive-trixie-automatic",
	"be1a7981908ab9010352131fcbf101a9556f6a61db76a19a1c146d31ef2d72d8": "debian-archive-trixie-security-automatic",
	"abced156a22aa8683b228299ac35c1ea51515eef900cec0e562f56716dfe3915": "debian-archive-trixie-stable",
}

// writeKeyring puts the keys that sign the guest's suite in scratch. They are
// the host's, unless its keyring is older than the suite or it has none.
func writeKeyring(ctx context.Context, host fs.FS, a archive, scratch string) error {
	keys, err := hostKeys(host)
	if err != nil {
		keys, err = fetchKeys(ctx, a, filepath.Join(scratch, "keys"))
	}
	if err != nil {
		return fmt.Errorf("fetch the keys of Debian %s: %w", suite, err)
	}
	path := filepath.Join(scratch, keyringFile)
	if err := os.WriteFile(path, keys, 0o600); err != nil {
		return err
	}
	return os.Chmod(path, 0o644) // apt reads it as another user
}

func hostKeys(host fs.FS) ([]byte, error) {
	const prefix = "usr/share/keyrings/debian-archive-"
	if _, err := fs.Stat(host, prefix+suite+"-automatic.gpg"); err != nil {
		return nil, err
	}
	return fs.ReadFile(host, prefix+"keyring.gpg")
}

// fetchKeys downloads keyringPackage into the new folder dir. Nothing can vouch
// for that package, so it is never installed, and only pinnedKeys are taken from it.
func fetchKeys(ctx context.Context, a archive, dir string) ([]byte, error) {
	if err := writeAptFolder(a, dir); err != nil {
		return nil, err
	}
	for _, args := range [][]string{{"update"}, {"download", keyringPackage}} {
		apt := command(ctx, "apt-get", args...)
		apt.Dir = dir
		apt.Env = append(apt.Env, "APT_CONFIG="+filepath.Join(dir, "apt.conf"))
		if _, err := output(apt); err != nil {
			return nil, err
		}
	}
	debs, err := fs.Glob(os.DirFS(dir), "*.deb")
	if err != nil || len(debs) != 1 {
		return nil, fmt.Errorf("apt did not download %s", keyringPackage)
	}
	unpack := command(ctx, "dpkg-deb", "--fsys-tarfile", filepath.Join(dir, debs[0]))
	files, err := unpack.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := unpack.Start(); err != nil {
		return nil, err
	}
	keys, err := pickKeys(io.LimitReader(files, maxKeyringBytes))
	_ = files.Close()
	_ = unpack.Wait() // the hashes decide, and it fails if it had more to write
	return keys, err
}

// writeAptFolder makes dir the root of an apt that shares only a's settings with the host's.
func writeAptFolder(a archive, dir string) error {
	for _, folder := range []string{
		"etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/cache/apt/archives/partial", "var/lib/apt/lists/partial",
	} {
		if err := os.MkdirAll(filepath.Join(dir, folder), 0o755); err != nil {
			return err
		}
	}
	settings := a.settings + `Dir "` + dir + `";
Dir::State::status "/dev/null";
Acquire::Languages "none";
APT::Update::Error-Mode "any";
`
	if err := os.WriteFile(filepath.Join(dir, "apt.conf"), []byte(settings), 0o600); err != nil {
		return err
	}
	sources := sourcesList(a.repositories, "trusted=yes")
	return os.WriteFile(filepath.Join(dir, "etc/apt/sources.list"), []byte(sources), 0o600)
}

// pickKeys joins the files of a tar that are among pinnedKeys, and fails unless it has them all.
func pickKeys(files io.Reader) ([]byte, error) {
	var keys []byte
	missing := maps.Clone(pinnedKeys)
	entries := tar.NewReader(files)
	for len(missing) > 0 {
		_, err := entries.Next()
		if errors.Is(err, io.EOF) {
			names := strings.Join(slices.Sorted(maps.Values(missing)), ", ")
			const lacks = "the mirror's %s lacks the true %s: install that package from a source that you trust"
			return nil, fmt.Errorf(lacks, keyringPackage, names)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", keyringPackage, err)
		}
		content, err := io.ReadAll(io.LimitReader(entries, maxKeyringBytes))
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", keyringPackage, err)
		}
		sum := fmt.Sprintf("%x", sha256.Sum256(content))
		if _, wanted := missing[sum]; wanted {
			keys = append(keys, content...)
			delete(missing, sum)
		}
	}
	return keys, nil
}
