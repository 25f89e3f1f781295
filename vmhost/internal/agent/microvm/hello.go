//go:build linux

package microvm

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func (s *machine) Hello(hello guest.Hello) error {
	clockErr := setClock(hello.Now)
	seedErr := reseed(hello.Seed) // clones would otherwise share their randomness
	runtimeFolder.Do(s.makeRuntimeFolder)
	rulesErr := errors.Join(ruleOnModules(hello.Rules), ruleOnStores(hello.Rules))
	return errors.Join(clockErr, seedErr, rulesErr, s.Greet(hello, s.mountVolumes))
}

var runtimeFolder sync.Once

// makeRuntimeFolder gives the default user the folder that a login would. Without it, Podman keeps the state of
// running containers in /tmp, and refuses to work when it finds that after a restart.
func (s *machine) makeRuntimeFolder() {
	user, err := s.Account(s.DefaultUser)
	if err != nil {
		return // every command will say so
	}
	folder := fmt.Sprint("/run/user/", user.UID)
	system.Complain(folder, errors.Join(
		os.MkdirAll(folder, 0o755), os.Chmod(folder, 0o700), os.Chown(folder, int(user.UID), int(user.GID))))
}

func setClock(now time.Time) error {
	spec := unix.NsecToTimespec(now.UnixNano())
	return unix.ClockSettime(unix.CLOCK_REALTIME, &spec)
}

// CorrectClock matters most when an emulated guest has moved to a processor with another frequency.
func (*machine) CorrectClock(now time.Time) error {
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
