//go:build linux

package vmhost

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// oneSessionMiB is room for a session of the default size, and its output.
const oneSessionMiB = 1024 + 256

func defaultCapacityMiB() int {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // cannot fail
	return capacityMiB(int(system.Totalram*uint64(system.Unit)>>20), memoryLimitMiB(os.DirFS("/")))
}

// capacityMiB gives out twice a host's memory, since guests share their base and touch little of the rest.
// Passing a cgroup's limit can kill the vmhost with all its sessions. So under one it gives out nothing twice,
// and keeps a quarter for itself and the runtimes, as far as that leaves room for one session.
func capacityMiB(hostMiB, limitMiB int) int {
	if limitMiB >= hostMiB {
		return 2 * hostMiB
	}
	return max(limitMiB*3/4, min(limitMiB, oneSessionMiB))
}

// memoryLimitMiB returns the lowest limit of this process's cgroup and its ancestors, which is huge if none has one.
func memoryLimitMiB(root fs.FS) int {
	read := func(name string) string {
		content, _ := fs.ReadFile(root, strings.TrimPrefix(name, "/")) // what cannot be read sets no limit
		return string(content)
	}
	lowest := int64(math.MaxInt64)
	v1, v2 := ownCgroups(read("/proc/self/cgroup"))
	for line := range strings.Lines(read("/proc/self/mountinfo")) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 {
			continue
		}
		var own, file string
		switch {
		case system[0] == "cgroup2":
			own, file = v2, "memory.max"
		case system[0] == "cgroup" && namesMemory(system[2]):
			own, file = v1, "memory.limit_in_bytes"
		default:
			continue
		}
		for _, folder := range cgroupFolders(own, mount[3], mount[4]) {
			limit, err := strconv.ParseInt(strings.TrimSpace(read(path.Join(folder, file))), 10, 64)
			if err == nil {
				lowest = min(lowest, limit)
			}
		}
	}
	return int(lowest >> 20)
}

// ownCgroups returns the paths that /proc/self/cgroup gives for memory, under each version.
func ownCgroups(content string) (v1, v2 string) {
	for line := range strings.Lines(content) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, own, _ := strings.Cut(rest, ":")
		if controllers == "" {
			v2 = own
		}
		if namesMemory(controllers) {
			v1 = own
		}
	}
	return v1, v2
}

func namesMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

// cgroupFolders returns the folders of the cgroup own and its ancestors, in a mount that shows the cgroup top at point.
func cgroupFolders(own, top, point string) []string {
	below, inside := strings.CutPrefix(own+"/", strings.TrimSuffix(top, "/")+"/")
	if !inside || strings.HasPrefix(below, "../") {
		return nil
	}
	folders := []string{point}
	for name := range strings.FieldsFuncSeq(below, func(r rune) bool { return r == '/' }) {
		point = path.Join(point, name)
		folders = append(folders, point)
	}
	return folders
}
