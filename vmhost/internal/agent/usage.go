//go:build linux

package agent

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// measureUsage reads counters that the kernel keeps anyway.
func measureUsage(status *guest.Status) {
	status.PeakMemory = workload.number("memory.peak", "")
	// The overlay answers for its writable disk.
	var disk unix.Statfs_t
	if unix.Statfs("/", &disk) == nil {
		status.DiskUsed = int64(disk.Blocks-disk.Bfree) * disk.Bsize
	}
	const nameField, readField, writtenField, sector = 2, 5, 9, 512
	table, _ := os.ReadFile("/proc/diskstats")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > writtenField && strings.HasPrefix(fields[nameField], "vd") {
			read, _ := strconv.ParseInt(fields[readField], 10, 64)
			written, _ := strconv.ParseInt(fields[writtenField], 10, 64)
			status.DiskRead += read * sector
			status.DiskWritten += written * sector
		}
	}
}
