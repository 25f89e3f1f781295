package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
)

const dataFlagUsage = `the data folder of "berth up" (default $BERTH_DATA, else ~/.local/share/berth)`

// defaultDataDir is empty for a user with no home folder.
func defaultDataDir() string {
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "berth")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, ".local", "share", "berth")
}

// chooseDataDir returns the folder named by --data, BERTH_DATA or the default.
func chooseDataDir(flag string) (string, error) {
	dir := cmp.Or(flag, trimPasted(os.Getenv("BERTH_DATA")), defaultDataDir())
	if dir == "" {
		return "", errors.New("there is no home folder to keep data in; give --data or set BERTH_DATA")
	}
	return dir, nil
}

// localURLFile holds the address of the last "berth up" on dir, running or not.
func localURLFile(dir string) string { return filepath.Join(dir, "url") }

// localKeyFile holds the key that signs the tokens of "berth up".
func localKeyFile(dir string) string { return filepath.Join(dir, "keys", "token.key") }

// localCertFile links to the certificate of a "berth up" that serves TLS, which client verbs then trust.
func localCertFile(dir string) string { return filepath.Join(dir, "gateway.crt") }
