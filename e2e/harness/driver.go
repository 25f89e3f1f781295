package harness

import (
	"cmp"
	"os"
	"testing"
)

// The runtimes that BERTH_TEST_DRIVER can name.
const (
	GVisor       = "gvisor"
	EmulatedQEMU = "qemu"
	QEMUWithKVM  = "qemu-kvm"
	Firecracker  = "firecracker"
	// DefaultDriver leaves the choice to each server, as Berth's own defaults do.
	DefaultDriver = "auto"
)

const driverVariable = "BERTH_TEST_DRIVER"

// Driver returns the runtime of the servers that tests start. It is gVisor, whatever else this computer offers,
// unless BERTH_TEST_DRIVER names another or BERTH_TEST_FIRECRACKER has the path of a Firecracker.
func Driver() string {
	if named := os.Getenv(driverVariable); named != "" {
		return named
	}
	if os.Getenv("BERTH_TEST_FIRECRACKER") != "" {
		return Firecracker
	}
	return GVisor
}

// UseDriver changes [Driver] until the test ends. Servers that tests share must not be started meanwhile.
func UseDriver(t testing.TB, driver string) { t.Setenv(driverVariable, driver) }

// OnBothRuntimes runs the test on gVisor and on emulated QEMU, unless the run has named another [Driver].
// The test starts its own servers.
func OnBothRuntimes(t *testing.T, test func(*testing.T)) {
	drivers := []string{GVisor, EmulatedQEMU}
	if Driver() != GVisor {
		drivers = []string{Driver()}
	}
	for _, driver := range drivers {
		t.Run(driver, func(t *testing.T) {
			UseDriver(t, driver)
			test(t)
		})
	}
}

// driverSettings returns the variables that hold a server to [Driver].
func driverSettings(t testing.TB) []string {
	t.Helper()
	// Set-up may have put one beside berth, where a test that lets the host choose would find it.
	const noFirecracker = "BERTH_FIRECRACKER=no-firecracker"
	switch Driver() {
	case DefaultDriver:
		return []string{noFirecracker}
	case GVisor:
		return []string{"BERTH_DRIVER=gvisor", noFirecracker}
	case EmulatedQEMU:
		return []string{"BERTH_DRIVER=qemu", "BERTH_ACCELERATOR=emulated", noFirecracker}
	case QEMUWithKVM:
		return []string{"BERTH_DRIVER=qemu", "BERTH_ACCELERATOR=kvm", noFirecracker}
	case Firecracker:
		return []string{
			"BERTH_DRIVER=firecracker",
			"BERTH_FIRECRACKER=" + cmp.Or(os.Getenv("BERTH_TEST_FIRECRACKER"), "firecracker"),
			"BERTH_JAILER=" + cmp.Or(os.Getenv("BERTH_TEST_JAILER"), "none"),
		}
	}
	known := []string{GVisor, EmulatedQEMU, QEMUWithKVM, Firecracker, DefaultDriver}
	t.Fatalf("%s is one of %q, not %q", driverVariable, known, Driver())
	return nil
}
