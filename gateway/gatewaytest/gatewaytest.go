// Package gatewaytest lends the internal parts of the berth command to tests that run Berth in their own process.
// It is never part of berth.
package gatewaytest

import (
	"path/filepath"

	"github.com/berth-sh/berth/gateway/internal/cli"
	"github.com/berth-sh/berth/gateway/internal/keyfile"
	"github.com/berth-sh/berth/gateway/internal/settings"
)

// RunClient runs the client verb that this process's arguments name, and returns its exit code.
func RunClient() int { return cli.Main(cli.Root("")) }

// LoadSettings reads a YAML file, unless that is empty, and then variables in the form of [os.Environ].
func LoadSettings(into any, file string, environ []string) error {
	return settings.Load(into, settings.Sources{File: file, Environ: environ})
}

// Key returns the named key of a data folder, and makes it if there is none.
func Key(data, name string) ([]byte, error) {
	key, _, err := keyfile.LoadOrCreate(filepath.Join(data, "keys", name+".key"))
	return key, err
}
