//go:build linux

package system

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Greet does the part of [agent.System.Hello] that every guest needs.
func (s *System) Greet(hello guest.Hello, mountVolumes func([]guest.Mount) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trust(hello.Authority)
	errs := []error{s.name(hello.Hostname)}
	errs = append(errs, mountVolumes(hello.Mounts))
	errs = append(errs, s.enforce(hello.Rules))
	if hello.Processes > 0 { // only a session has a limit
		errs = append(errs, s.LimitProcesses(hello.Processes))
	}
	return errors.Join(errs...)
}

func (*System) LimitProcesses(most int) error { return Workload.Write("pids.max", strconv.Itoa(most)) }

func (s *System) enforce(rules guest.Rules) error {
	if rules.ReadOnlyRoot && s.writableRoot == nil {
		writable, err := makeRootReadOnly()
		if err != nil {
			return fmt.Errorf("make the root read-only: %w", err)
		}
		s.writableRoot = writable
	}
	if rules.NoRoot && !s.noRoot {
		if err := s.children.forbidRoot(); err != nil {
			return fmt.Errorf("drop root: %w", err)
		}
		s.noRoot = true
	}
	return nil
}

// writable returns a path at which the agent can write a file, even if the root is read-only. It needs the lock.
func (s *System) writable(path string) string {
	if s.writableRoot == nil {
		return path
	}
	return "/proc/self/fd/" + strconv.Itoa(int(s.writableRoot.Fd())) + path
}

// makeRootReadOnly returns a writable mount of the same files, which only the agent can reach.
func makeRootReadOnly() (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, err
	}
	writable := os.NewFile(uintptr(fd), "/") // the garbage collector closes it after a failure
	for _, path := range []string{guest.Workspace, "/tmp"} {
		if err := Mount(path, path, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return nil, err
		}
	}
	// Devices still take writes on a read-only mount. /dev/shm stays writable, since semaphores live there.
	for path, flags := range map[string]uintptr{
		"/": unix.MS_NOATIME, "/dev": unix.MS_NOSUID, "/run": NoSUIDOrDevices, "/run/lock": NoSUIDOrDevices,
	} {
		if err := unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|flags, ""); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return writable, nil
}
