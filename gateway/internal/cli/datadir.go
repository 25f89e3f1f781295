package cli

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
)

const dataFlagUsage = `the data folder of "berth up" (default $BERTH_DATA, else ~/.local/share/berth)`

// DefaultDataDir is empty for a user with no home folder.
func DefaultDataDir() string {
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "berth")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, ".local", "share", "berth")
}

// ChooseDataDir returns the folder named by --data, BERTH_DATA or the default.
func ChooseDataDir(flag string) (string, error) {
	dir := cmp.Or(flag, TrimPasted(os.Getenv("BERTH_DATA")), DefaultDataDir())
	if dir == "" {
		return "", errors.New("there is no home folder to keep data in; give --data or set BERTH_DATA")
	}
	return dir, nil
}

// LocalURLFile holds the address of the last "berth up" on dir, running or not.
func LocalURLFile(dir string) string { return filepath.Join(dir, "url") }

// LocalKeyFile holds the key that signs the tokens of "berth up".
func LocalKeyFile(dir string) string { return filepath.Join(dir, "keys", "token.key") }

// LocalCertFile links to the certificate of a "berth up" that serves TLS, which client verbs then trust.
func LocalCertFile(dir string) string { return filepath.Join(dir, "gateway.crt") }
