//go:build linux

package firecracker

import (
	"os"
	"path/filepath"
	"testing"
)

func TestBinariesAreChecked(t *testing.T) {
	prints := func(line string) string { return script(t, "echo "+line) }
	good := prints("Firecracker v1.16.1")
	for want, o := range map[string]Options{
		"its path in the setting firecracker":    {Program: filepath.Join(t.TempDir(), "missing")},
		"its path in the setting jailer":         {Program: good, Jailer: filepath.Join(t.TempDir(), "missing")},
		"--version failed":                       {Program: script(t, "exit 1")},
		"did not print a version of Firecracker": {Program: prints("Jailer v1.16.1")},
		"install v1.16.1 or later":               {Program: prints("Firecracker v1.9.9")},
		"install both from one release":          {Program: good, Jailer: prints("Jailer v1.16.0")},
	} {
		_, err := New(t.Context(), o)
		wantError(t, err, want)
	}
	later := Options{Program: prints("Firecracker v2.0.3-dev"), Jailer: prints("Jailer v2.0.3-dev")}
	driver, err := findBinaries(t.Context(), later)
	must(t, err)
	if got := driver.Platform(); got.Driver != "firecracker" || got.Version != "2.0" {
		t.Errorf("the platform is %v", got)
	}
}

func TestBinariesAreFoundOnPathAndThenBesideBerth(t *testing.T) {
	const program, jailer = "stand-in-firecracker", "stand-in-jailer" // the real ones may lie beside this test
	self, err := os.Executable()
	must(t, err)
	put := func(dir, name, line string) {
		path := filepath.Join(dir, name)
		must(t, os.Symlink(script(t, "echo "+line), path))
		t.Cleanup(func() { _ = os.Remove(path) })
	}
	wantVersion := func(want string) {
		t.Helper()
		driver, err := findBinaries(t.Context(), Options{Program: program, Jailer: jailer})
		must(t, err)
		if got := driver.Platform().Version; got != want {
			t.Errorf("found version %s, want %s", got, want)
		}
	}
	onPath := t.TempDir()
	t.Setenv("PATH", onPath)
	put(filepath.Dir(self), program, "Firecracker v1.16.1")
	put(filepath.Dir(self), jailer, "Jailer v1.16.1")
	wantVersion("1.16")
	put(onPath, program, "Firecracker v1.17.0")
	put(onPath, jailer, "Jailer v1.17.0")
	wantVersion("1.17")
}

func TestMissingKVMNamesTheFix(t *testing.T) {
	wantError(t, checkKVM(filepath.Join(t.TempDir(), "kvm")), "load kvm_intel or kvm_amd")
}
