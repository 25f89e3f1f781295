//go:build linux

package gvisor_test

import (
	"cmp"
	"os"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/qemu"
	"github.com/berth-sh/berth/vmhost/internal/runtime/runtimetest"
)

func TestBesideMicroVMs(t *testing.T) {
	driver, err := qemu.New(t.Context(), servers.Require(t, qemu.Program), runtime.Emulated)
	if err != nil {
		t.Fatal(err)
	}
	runtimetest.RunBetween(t, cmp.Or(os.Getenv("BERTH_GVISOR"), "../../../../bin/gvisor"), driver)
}
