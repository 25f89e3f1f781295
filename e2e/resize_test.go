package e2e

import (
	"fmt"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

// changeCaps lowers the limits of the only session on a host as it runs, and sees them bind.
func changeCaps(t *testing.T, u *Up, b Box) {
	t.Helper()
	const manyAtOnce = `python3 -Sc '
import os, time
try:
    for _ in range(30):
        if os.fork() == 0:
            time.sleep(1)
            os._exit(0)
    print("all started")
except OSError:
    print("refused")
'`
	before := b.Session(t, b.ID).Generation
	u.CLI(t, "update", b.ID, "--processes", "20", "--cpu-percent", "90")
	wantCPUQuota(t, u, "90000")
	b.Want(t, manyAtOnce, "refused")
	u.CLI(t, "update", b.ID, "--processes", "1024", "--cpu-percent", "100")
	wantCPUQuota(t, u, "100000")
	b.Want(t, manyAtOnce, "all started")
	if after := b.Session(t, b.ID).Generation; after != before {
		t.Errorf("it has gone from generation %d to %d", before, after)
	}
}

// wantSize checks what the guest sees of its machine. A kernel and a file system each keep a little for themselves.
func wantSize(t *testing.T, b Box, vcpus, memoryMiB, diskMiB int) {
	t.Helper()
	const seen = `echo $(nproc) $(awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo) ` +
		`$(( $(stat -f -c '%b * %S' /workspace) >> 20 ))`
	printed := b.Result(t, Job{Command: seen}).Stdout
	var gotVCPUs, gotMemory, gotDisk int
	Must(t, Failure(fmt.Sscan(printed, &gotVCPUs, &gotMemory, &gotDisk)))
	near := func(got, want int) bool { return got <= want && got > want*3/4 }
	if gotVCPUs != vcpus || !near(gotMemory, memoryMiB) || !near(gotDisk, diskMiB) {
		t.Errorf("the guest sees %q, want %d CPUs, %d MiB and a disk of %d", printed, vcpus, memoryMiB, diskMiB)
	}
}
