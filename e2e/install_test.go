package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

func TestInstalledBerthFindsItsGVisor(t *testing.T) {
	root := t.TempDir()
	install := exec.CommandContext(t.Context(), "make", "-C", "..", "--old-file=setup-build", "--old-file=build",
		"install", "DESTDIR="+root, "PREFIX=/usr")
	install.Env = append(os.Environ(), "MAKEFLAGS=")
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("make install: %v: %s", err, output)
	}
	_, err := os.Stat(filepath.Join(root, "usr/lib/berth/gvisor/LICENSE"))
	Must(t, err)

	doctor := Berth(t, "doctor", "--data", t.TempDir(), "--driver", "gvisor", "BERTH_GVISOR=")
	doctor.Path = filepath.Join(root, "usr/bin/berth")
	if output, err := doctor.CombinedOutput(); err != nil {
		t.Errorf("berth doctor: %v: %s", err, output)
	}
}
