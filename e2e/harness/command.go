package harness

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
)

func Binary(t testing.TB) string {
	t.Helper()
	path, err := filepath.Abs(cmp.Or(os.Getenv("BERTH_TEST_BINARY"), "../bin/berth"))
	Must(t, err)
	return servers.Require(t, path) // `make build` writes it
}

// Berth returns a command that inherits no setting of Berth's.
// Arguments of the form BERTH_X=y become its environment.
func Berth(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Binary(t))
	cmd.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "BERTH_") })
	cmd.Env = append(cmd.Env, "BERTH_POOL_SIZE=0")           // so that every machine is a session's
	cmd.Env = append(cmd.Env, "BERTH_PACKAGES_MODE=offline") // so that nothing reaches a real registry
	cmd.Env = append(cmd.Env, driverSettings(t)...)
	if os.Getenv("BERTH_TEST_SLOW") != "" {
		cmd.Env = append(cmd.Env, "BERTH_HANG_TIMEOUT=10m", "BERTH_LEASE=2m", "BERTH_DRAIN_TIMEOUT=10m",
			"BERTH_LIMITS_VCPUS=1", "BERTH_LIMITS_MEMORY_MIB=256")
	}
	for _, arg := range args {
		if strings.HasPrefix(arg, "BERTH_") {
			cmd.Env = append(cmd.Env, arg)
		} else {
			cmd.Args = append(cmd.Args, arg)
		}
	}
	return cmd
}

// Transcript collects what a process prints.
type Transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (tr *Transcript) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.Write(p)
}

func (tr *Transcript) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.String()
}

// Alive reports whether a process exists, and is no zombie.
func Alive(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && !bytes.Contains(status, []byte("State:\tZ"))
}

// ModulePath starts the import path of each of Berth's packages.
const ModulePath = "github.com/berth-sh/berth/"

// ListInCheckout returns the lines that a program prints at the top of the checkout.
func ListInCheckout(t *testing.T, program string, args ...string) []string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, _ = servers.Checkout()
	cmd.Env = append(os.Environ(), "GOOS=linux")
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' })
}
