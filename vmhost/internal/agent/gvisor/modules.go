//go:build linux

package gvisor

import (
	"os"

	"github.com/berth-sh/berth/vmhost/internal/agent/modprobe"
)

// explainModules has kmod's modprobe say what to ask for instead, whichever module it is given.
func explainModules() error {
	const folder = "/run/modprobe.d"
	const rules = "alias * berth_needs_microvm\n" +
		"install berth_needs_microvm echo 'berth: " + modprobe.NotOnGVisor + "' >&2; exit 1\n"
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	return os.WriteFile(folder+"/berth.conf", []byte(rules), 0o644)
}
