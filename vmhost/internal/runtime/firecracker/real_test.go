//go:build linux

package firecracker

import (
	"os"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/runtime/runtimetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// realDriver skips the test, even in CI, unless it is given Firecracker: few hosts can run it.
func realDriver(t *testing.T, jailed bool) *Driver {
	t.Helper()
	o := Options{Program: os.Getenv("BERTH_TEST_FIRECRACKER")}
	if o.Program == "" {
		t.Skip("this test needs a real Firecracker in BERTH_TEST_FIRECRACKER: see `make test-firecracker`")
	}
	if jailed {
		o.Jailer = os.Getenv("BERTH_TEST_JAILER")
		if o.Jailer == "" {
			t.Skip("this test needs root, and a real jailer in BERTH_TEST_JAILER: see `make test-firecracker`")
		}
	}
	driver, err := New(t.Context(), o)
	must(t, err)
	return driver
}

func TestRealUnjailed(t *testing.T) { runtimetest.RunMicroVM(t, realDriver(t, false)) }

func TestRealJailed(t *testing.T) { runtimetest.RunMicroVM(t, realDriver(t, true)) }
