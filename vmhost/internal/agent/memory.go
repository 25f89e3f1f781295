//go:build linux

package agent

import (
	"fmt"
	"os"
	"strings"
)

// memoryInUse returns the bytes that the machine uses, and beside those the bytes of its cache.
func memoryInUse() (used, cache int64) {
	table, _ := os.ReadFile("/proc/meminfo") // root may have hidden it
	field := func(name string) (kib int64) {
		_, line, _ := strings.Cut("\n"+string(table), "\n"+name+":")
		_, _ = fmt.Sscan(line, &kib)
		return kib << 10
	}
	cache = max(0, field("Cached")+field("Buffers")-field("Shmem"))
	return max(1, field("MemTotal")-field("MemFree")-cache), cache
}
