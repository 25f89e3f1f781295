//go:build linux

package gvisor

import (
	"hash/fnv"
	"os"
	"strconv"
	"strings"
)

// writesMark returns a number that changes when a process starts, ends or writes to anything. gVisor does not count
// the writes to files apart from the others.
func writesMark() uint64 {
	mark := fnv.New64a()
	processes, _ := os.ReadDir("/proc")
	for _, process := range processes {
		if pid, err := strconv.Atoi(process.Name()); err != nil || pid == os.Getpid() {
			continue
		}
		_, _ = mark.Write([]byte(process.Name()))
		counts, _ := os.ReadFile("/proc/" + process.Name() + "/io") // it may have ended
		for line := range strings.Lines(string(counts)) {
			if strings.HasPrefix(line, "syscw:") {
				_, _ = mark.Write([]byte(line))
			}
		}
	}
	return mark.Sum64()
}
