package policy

import (
	"errors"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

func TestLimits(t *testing.T) {
	usual := protocol.Limits{VCPUs: 2, MemoryMiB: 1024, DiskMiB: 2048, Processes: 100, OutputBytes: 2 << 20}
	policy := Policy{
		Defaults: protocol.Settings{Limits: usual},
		Most:     protocol.Limits{VCPUs: 4, MemoryMiB: 4096, DiskMiB: 8192, Processes: 200, OutputBytes: 4 << 20},
	}
	lessMemory := usual
	lessMemory.MemoryMiB = 256
	for asked, want := range map[protocol.Limits]protocol.Limits{
		{}: usual, {MemoryMiB: 256}: lessMemory, least: least, policy.Most: policy.Most,
	} {
		if got, err := policy.Limits(asked); err != nil || got != want {
			t.Errorf("asking for %+v gives %+v, %v", asked, got, err)
		}
	}
	for asked, want := range map[protocol.Limits]string{
		{VCPUs: -1}:              "limits.vcpus must be from 1 to 4, not -1",
		{VCPUs: 5, MemoryMiB: 1}: "limits.vcpus",
		{MemoryMiB: 191}:         "limits.memory_mib",
		{MemoryMiB: 4097}:        "limits.memory_mib",
		{DiskMiB: 63}:            "limits.disk_mib",
		{Processes: 201}:         "limits.processes",
		{OutputBytes: 4<<20 + 1}: "limits.output_bytes",
	} {
		_, err := policy.Limits(asked)
		if !errors.Is(err, protocol.ErrLimitExceeded) || !strings.Contains(err.Error(), want) {
			t.Errorf("asking for %+v gives %v, want %q", asked, err, want)
		}
	}
}

func TestEmulatedSessionHasOneCPUUnlessSomeoneChose(t *testing.T) {
	host := Policy{Defaults: protocol.Settings{Limits: protocol.Limits{VCPUs: 2}}, VCPUsFollowRuntime: true}
	chosen := host.With(protocol.TenantSettings{Defaults: protocol.Defaults{Limits: protocol.Limits{VCPUs: 3}}})
	for _, test := range []struct {
		policy      Policy
		accelerator string
		want        int
	}{{host, runtime.KVM, 2}, {host, runtime.Systrap, 2}, {host, runtime.Emulated, 1}, {chosen, runtime.Emulated, 3}} {
		got, err := test.policy.On(runtime.Platform{Accelerator: test.accelerator}).Limits(protocol.Limits{})
		if err != nil || got.VCPUs != test.want {
			t.Errorf("on %s it has %d (%v), want %d", test.accelerator, got.VCPUs, err, test.want)
		}
	}
}
