//go:build linux

package microvm

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func (s *system) Hello(hello guest.Hello) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trust(hello.Authority)
	errs := []error{setClock(hello.Now)}
	errs = append(errs, reseed(hello.Seed)) // clones would otherwise share their randomness
	errs = append(errs, setHostname(hello.Hostname))
	errs = append(errs, s.mountVolumes(hello.Mounts))
	errs = append(errs, s.enforce(hello.Rules))
	if hello.Processes > 0 { // only a session has a limit
		errs = append(errs, workload.write("pids.max", strconv.Itoa(hello.Processes)))
	}
	return errors.Join(errs...)
}

func setClock(now time.Time) error {
	spec := unix.NsecToTimespec(now.UnixNano())
	return unix.ClockSettime(unix.CLOCK_REALTIME, &spec)
}

// CorrectClock matters most when an emulated guest has moved to a processor with another frequency.
func (*system) CorrectClock(now time.Time) error {
	if time.Since(now).Abs() < time.Second {
		return nil
	}
	return setClock(now)
}

// reseed mixes seed into the kernel's pool, and makes the generator draw on it at once.
func reseed(seed []byte) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	if _, err := random.Write(seed); err != nil {
		return err
	}
	fd := int(random.Fd())
	// Without credit, a generator that has never been seeded refuses to reseed.
	if err := unix.IoctlSetPointerInt(fd, unix.RNDADDTOENTCNT, len(seed)*8); err != nil {
		return fmt.Errorf("credit the seed: %w", err)
	}
	if err := unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0); err != nil {
		return fmt.Errorf("reseed: %w", err)
	}
	return nil
}

func setHostname(hostname string) error {
	if current, _ := os.Hostname(); current == hostname {
		return nil
	}
	// A full or read-only disk must not keep a session from waking.
	_ = overwrite("/etc/hostname", hostname+"\n")
	_ = overwrite("/etc/hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n127.0.1.1\t"+hostname+"\n")
	return unix.Sethostname([]byte(hostname))
}

func (s *system) enforce(rules guest.Rules) error {
	if rules.ReadOnlyRoot && !s.readOnlyRoot {
		if err := makeRootReadOnly(); err != nil {
			return fmt.Errorf("make the root read-only: %w", err)
		}
		s.readOnlyRoot = true
	}
	if rules.NoRoot && !s.noRoot {
		if err := s.children.forbidRoot(); err != nil {
			return fmt.Errorf("drop root: %w", err)
		}
		s.noRoot = true
	}
	return nil
}

func makeRootReadOnly() error {
	for _, path := range []string{guest.Workspace, "/tmp"} {
		if err := mountAll(mount{source: path, target: path, flags: unix.MS_BIND | unix.MS_REC}); err != nil {
			return err
		}
	}
	// Devices still take writes on a read-only mount. /dev/shm stays writable, since semaphores live there.
	readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	for _, path := range []string{"/", "/dev", "/run", "/run/lock"} {
		if err := unix.MountSetattr(unix.AT_FDCWD, path, 0, readOnly); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}
