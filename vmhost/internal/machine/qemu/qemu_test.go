//go:build linux

package qemu_test

import (
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/vmhost/internal/machine"
	"github.com/berth-sh/berth/vmhost/internal/machine/machinetest"
	"github.com/berth-sh/berth/vmhost/internal/machine/qemu"
)

func TestDriver(t *testing.T) {
	driver, err := qemu.New(t.Context(), servers.Require(t, qemu.Program), machine.Emulated)
	if err != nil {
		t.Fatal(err)
	}
	machinetest.Run(t, driver)
}
