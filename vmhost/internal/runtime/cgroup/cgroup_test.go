//go:build linux

package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMissingControllerIsNamed(t *testing.T) {
	root := t.TempDir()
	offer := func(controllers string) {
		if err := write(root, "cgroup.controllers", controllers); err != nil {
			t.Fatal(err)
		}
	}
	offer("cpu memory\n")
	if err := (Tree{root, 2}).Check(); err == nil || !strings.Contains(err.Error(), "controller pids") {
		t.Errorf("got %v", err)
	}
	offer("cpu memory pids\n")
	if err := (Tree{root, 2}).Check(); err != nil {
		t.Error(err)
	}
	if err := (Tree{root, 1}).Check(); err == nil || !strings.Contains(err.Error(), filepath.Join(root, "cpu")) {
		t.Errorf("got %v", err)
	}
}

// Plain folders stand in for the version that the host does not have.
func TestConfineWritesEachVersionsFiles(t *testing.T) {
	const dir = "/data/machine-1"
	size := Size{VCPUs: 2, MemoryMiB: 320, CPUPercent: 50}
	for version, want := range map[int]map[string]string{
		1: {"memory.limit_in_bytes": "1073741824", "pids.max": "98", "cpu.cfs_quota_us": "50000"},
		2: {"memory.max": "1073741824", "pids.max": "98", "cpu.max": "50000"},
	} {
		tree := Tree{t.TempDir(), version}
		if err := tree.Confine(dir, size, 42); err != nil {
			t.Fatal(err)
		}
		for file, value := range want {
			controller, _, _ := strings.Cut(file, ".")
			limit, _ := os.ReadFile(filepath.Join(tree.Folder(controller, dir), file))
			members, _ := os.ReadFile(filepath.Join(tree.Folder(controller, dir), "cgroup.procs"))
			if string(limit) != value || string(members) != "42" {
				t.Errorf("version %d: %s is %q, with the members %q", version, file, limit, members)
			}
		}
	}
}

func TestAllMachinesTogetherLeaveTheHostRoom(t *testing.T) {
	tree := Tree{t.TempDir(), 2}
	parent := filepath.Join(tree.Root, Parent)
	if err := os.Mkdir(parent, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, set := range []struct{ memory, threads, want string }{
		{"max\n", "max\n", "9000 300"}, {"5000", "1000", "5000 300"},
	} {
		err := errors.Join(write(parent, "memory.max", set.memory), write(parent, "pids.max", set.threads))
		if err != nil {
			t.Fatal(err)
		}
		err = tree.limitParent(10_000, 400)
		memory, _ := os.ReadFile(filepath.Join(parent, "memory.max"))
		threads, _ := os.ReadFile(filepath.Join(parent, "pids.max"))
		if got := string(memory) + " " + string(threads); err != nil || got != set.want {
			t.Errorf("%+v: got %q, %v", set, got, err)
		}
	}
}
