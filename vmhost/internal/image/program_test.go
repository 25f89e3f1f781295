package image

import (
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// need returns the path of a program. Without it the test skips, or fails under CI.
func need(t *testing.T, name, aptPackage string) string {
	t.Helper()
	path, err := findProgram(name, aptPackage)
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	must(t, err)
	return path
}

// run returns what a program prints, and fails the test if the program does.
func run(t *testing.T, name, aptPackage string, args ...string) string {
	t.Helper()
	out, err := command(t.Context(), need(t, name, aptPackage), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func TestMissingProgramNamesItsPackage(t *testing.T) {
	_, err := findProgram("berth-absent", "its-package")
	wantError(t, err, "berth-absent is not installed: run `sudo apt-get install its-package`")
}

func TestCommandsGetOnlyProxiesFromTheEnvironment(t *testing.T) {
	t.Setenv("BERTH_TOKEN", "secret")
	t.Setenv("http_proxy", "http://127.0.0.1:3142")
	env := run(t, "env", "coreutils")
	if strings.Contains(env, "BERTH_TOKEN") || !strings.Contains(env, "http_proxy=http://127.0.0.1:3142\n") {
		t.Errorf("environment:\n%s", env)
	}
}
