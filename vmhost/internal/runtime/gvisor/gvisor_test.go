//go:build linux

package gvisor_test

import (
	"cmp"
	"os"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/runtime/runtimetest"
)

func TestRuntime(t *testing.T) {
	runtimetest.RunGVisor(t, cmp.Or(os.Getenv("BERTH_GVISOR"), "../../../../bin/gvisor"))
}
