//go:build linux

package system

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// authorityFile is also the record of what has been added to the bundles.
	authorityFile = "/etc/ssl/berth-authority.pem"
	sudoersFile   = "/etc/sudoers.d/berth-authority"
)

var (
	// bundlePaths are where distributions keep all the authorities that they trust.
	bundlePaths = []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	}
	// anchorFolders are what bundles are made anew from.
	// The first is made if it is missing, for a package that is installed later.
	anchorFolders = []string{
		"/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors",
		"/etc/pki/trust/anchors", "/etc/ca-certificates/trust-source/anchors",
	}
)

// variablesFor serves the programs that bring a list of authorities of their own.
func variablesFor(bundle string) map[string]string {
	return map[string]string{
		"SSL_CERT_FILE": bundle, "REQUESTS_CA_BUNDLE": bundle, "CURL_CA_BUNDLE": bundle,
		"NODE_EXTRA_CA_CERTS": authorityFile,
	}
}

func (s *System) Environment() map[string]string {
	env, _ := s.trustVariables.Load().(map[string]string)
	return env
}

// prepareTrust does at the boot, and so once for all clones, whatever does not depend on the authority.
// A full disk must not keep a guest from booting or waking, so errors only leave the authority untrusted.
func prepareTrust() {
	const root = trustRoot("")
	forgotten := root.forget() == nil // that of the session in which the template was built
	names := slices.Sorted(maps.Keys(variablesFor("")))
	_ = putFile(sudoersFile, `Defaults env_keep += "`+strings.Join(names, " ")+"\"\n", 0o440)
	for _, bundle := range root.bundles() {
		_ = appendTo(bundle, "") // copies it up to the writable disk
	}
	// After a failure, these are the record of what is still to forget.
	if forgotten {
		for _, path := range root.ownFiles() {
			_ = putFile(path, "", 0o644)
		}
	}
}

// trust replaces the authority. If that fails, the next hello tries again. It needs the lock.
func (s *System) trust(authority string) {
	if authority == "" || authority == s.authority {
		return
	}
	root := trustRoot(s.writable(""))
	if root.forget() != nil {
		return
	}
	if bundle, err := root.add(strings.TrimSpace(authority) + "\n"); err == nil {
		s.authority = authority
		s.trustVariables.Store(variablesFor(bundle))
	}
}

// trustRoot is what to put before a path in order to write to it.
type trustRoot string

// bundles returns the real paths of those that exist.
func (r trustRoot) bundles() (paths []string) {
	for _, path := range bundlePaths {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		path, err := filepath.EvalSymlinks(path)
		if err == nil && !slices.Contains(paths, string(r)+path) {
			paths = append(paths, string(r)+path)
		}
	}
	return paths
}

func (r trustRoot) anchor(folder string) string { return string(r) + folder + "/berth-authority.crt" }

// ownFiles returns those that hold the authority alone, authorityFile first.
func (r trustRoot) ownFiles() []string {
	paths := []string{string(r) + authorityFile}
	for i, folder := range anchorFolders {
		if i == 0 || Exists(folder) {
			paths = append(paths, r.anchor(folder))
		}
	}
	return paths
}

// add returns the bundle that programs should use.
func (r trustRoot) add(authority string) (bundle string, err error) {
	for i, path := range r.ownFiles() {
		err = errors.Join(err, fillFile(path, authority))
		if err != nil && i == 0 {
			return "", err
		}
	}
	bundles := r.bundles()
	if len(bundles) == 0 {
		return bundlePaths[0], errors.Join(err, putFile(string(r)+bundlePaths[0], authority, 0o644))
	}
	for _, path := range bundles {
		// The bundle's last line may lack its end.
		err = errors.Join(err, appendTo(path, "\n"+authority))
	}
	return strings.TrimPrefix(bundles[0], string(r)), err
}

// forget undoes add, even after the bundles have been made anew.
func (r trustRoot) forget() (err error) {
	earlier := readPlain(authorityFile)
	if earlier == "" {
		return nil
	}
	for _, path := range r.bundles() {
		if content := readPlain(path); strings.Contains(content, earlier) {
			err = errors.Join(err, putFile(path, strings.ReplaceAll(content, earlier, ""), 0o644))
		}
	}
	for _, folder := range anchorFolders {
		if failure := os.Remove(r.anchor(folder)); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	if err != nil {
		return err
	}
	return os.Remove(string(r) + authorityFile)
}
