//go:build linux

package vmhost

import (
	"fmt"
	"testing"
)

func TestCandidatesAreOnlyWhatTheSettingsName(t *testing.T) {
	for settings, want := range map[[2]string]string{
		{"auto", "auto"}:            "[firecracker (kvm) qemu (kvm) qemu (emulated)]",
		{"auto", "kvm"}:             "[firecracker (kvm) qemu (kvm)]",
		{"auto", "emulated"}:        "[qemu (emulated)]",
		{"qemu", "auto"}:            "[qemu (kvm) qemu (emulated)]",
		{"qemu", "kvm"}:             "[qemu (kvm)]",
		{"firecracker", "auto"}:     "[firecracker (kvm)]",
		{"firecracker", "emulated"}: "[]",
	} {
		if got := fmt.Sprint(candidates(settings[0], settings[1])); got != want {
			t.Errorf("%v allows %s, want %s", settings, got, want)
		}
	}
}
