//go:build linux

package qemu_test

import (
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/qemu"
	"github.com/berth-sh/berth/vmhost/internal/runtime/runtimetest"
)

func TestDriver(t *testing.T) {
	driver, err := qemu.New(t.Context(), servers.Require(t, qemu.Program), runtime.Emulated)
	if err != nil {
		t.Fatal(err)
	}
	runtimetest.RunMicroVM(t, driver)
}
