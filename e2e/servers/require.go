// Package servers runs the real programs that tests need, on loopback, for no
// longer than the test process lives. Only tests import it.
package servers

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Require returns the path of a program on PATH or in the checkout's
// .tools/bin. Without it the test is skipped, or fails when CI is set.
func Require(t testing.TB, program string) string {
	t.Helper()
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	if root, ok := Checkout(); ok {
		if path, err := exec.LookPath(filepath.Join(root, ".tools", "bin", program)); err == nil {
			return path
		}
	}
	Lacking(t, "%s, which is neither on PATH nor in .tools/bin", program)
	return ""
}

// Lacking says what the test needs and this machine lacks. It skips the test, or fails it when CI is set.
func Lacking(t testing.TB, format string, args ...any) {
	t.Helper()
	stop := t.Skipf
	if os.Getenv("CI") != "" {
		stop = t.Fatalf
	}
	stop("this test needs "+format, args...)
}

// Checkout returns the nearest folder above the test that holds a go.mod.
func Checkout() (string, bool) {
	dir, err := os.Getwd()
	if err != nil {
		return "", false
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, true
		}
	}
	return "", false
}
