//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// bind puts the session's rules in force. What has been taken away is never given back.
func (a *agent) bind(rules guest.Rules) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if rules.ReadOnlyRoot && !a.rules.ReadOnlyRoot {
		if err := sealRoot(); err != nil {
			return fmt.Errorf("make the root read-only: %w", err)
		}
		a.rules.ReadOnlyRoot = true
	}
	if rules.NoRoot && !a.rules.NoRoot {
		if err := a.children.forbidRoot(); err != nil {
			return fmt.Errorf("drop root: %w", err)
		}
		a.rules.NoRoot = true
	}
	a.rules.Files = rules.Files
	return nil
}

func sealRoot() error {
	for _, path := range []string{workspace, "/tmp"} {
		if err := mountAll(mount{source: path, target: path, flags: unix.MS_BIND | unix.MS_REC}); err != nil {
			return err
		}
	}
	// Devices still take writes on a read-only mount. /dev/shm stays writable, since semaphores live there.
	for _, path := range []string{"/", "/dev", "/run", "/run/lock"} {
		if err := unix.MountSetattr(unix.AT_FDCWD, path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

// forbidRoot forks every later child from a thread that can pass on no
// privilege: setuid programs do nothing, and no capability can be gained.
func (r *reaper) forbidRoot() error {
	// Inside a user namespace of its own, anyone has every capability.
	if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
		return err
	}
	tasks, done, ready := make(chan func()), make(chan struct{}), make(chan error)
	go func() {
		runtime.LockOSThread() // for good: no other goroutine may get this thread
		err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		for capability := uintptr(0); err == nil; capability++ {
			if err = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) && capability > 0 {
				err = nil // past the last one
				break
			}
		}
		ready <- err
		for err == nil {
			(<-tasks)()
			done <- struct{}{}
		}
	}()
	if err := <-ready; err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fork = func(do func()) {
		tasks <- do
		<-done
	}
	return nil
}
