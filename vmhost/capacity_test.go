//go:build linux

package vmhost

import (
	"testing"
	"testing/fstest"
)

func TestDefaultCapacityFollowsTheCgroup(t *testing.T) {
	const (
		hostMiB   = 16 << 10
		v2        = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
		v1        = "40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
		v1Docker  = "40 36 0:36 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
		unlimited = "9223372036854771712"
		gib1      = "1073741824"
		gib4      = "4294967296"
		gib8      = "8589934592"
	)
	type limits = map[string]string
	for name, c := range map[string]struct {
		own, mounts string
		limits      limits
		want        int
	}{
		"no cgroups":     {"", "", nil, 2 * hostMiB},
		"no limit":       {"0::/a\n", v2, limits{"a/memory.max": "max"}, 2 * hostMiB},
		"above the host": {"0::/\n", v2, limits{"memory.max": "68719476736"}, 2 * hostMiB},
		"a container":    {"0::/\n", v2, limits{"memory.max": gib8}, 6144},
		"an ancestor": {"0::/a/b/c\n", v2,
			limits{"a/memory.max": gib8, "a/b/memory.max": gib4, "a/b/c/memory.max": "max"}, 3072},
		"outside the namespace":  {"0::/../a\n", v2, limits{"memory.max": gib4}, 2 * hostMiB},
		"room for one session":   {"0::/\n", v2, limits{"memory.max": gib1}, 1024},
		"and for its output":     {"0::/\n", v2, limits{"memory.max": "1610612736"}, 1280},
		"too small for one":      {"0::/\n", v2, limits{"memory.max": "536870912"}, 512},
		"version 1 has no limit": {"4:memory:/\n", v1, limits{"memory/memory.limit_in_bytes": unlimited}, 2 * hostMiB},
		"version 1 beside 2": {"4:memory:/a/b\n1:cpu:/\n0::/\n", v1 + v2,
			limits{"memory/a/memory.limit_in_bytes": gib4, "memory/a/b/memory.limit_in_bytes": unlimited}, 3072},
		"version 1 in a container": {"4:memory:/docker/abc\n", v1Docker,
			limits{"memory/memory.limit_in_bytes": gib8}, 6144},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.own)}, "proc/self/mountinfo": {Data: []byte(c.mounts)}}
		for file, limit := range c.limits {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(limit + "\n")}
		}
		if got := capacityMiB(hostMiB, memoryLimitMiB(root)); got != c.want {
			t.Errorf("%s: %d MiB, want %d", name, got, c.want)
		}
	}
}
