//go:build linux

package agent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// hello repairs what a restore leaves stale: the clock, the randomness that
// clones would otherwise share, and the machine's name.
func (a *agent) hello(hello guest.Hello) error {
	a.mu.Lock()
	maps.DeleteFunc(a.processes, func(key guest.Key, p *process) bool {
		return p.ended() && !slices.Contains(hello.Live, key)
	})
	sealed := a.rules.ReadOnlyRoot
	a.mu.Unlock()
	a.trust.adopt(hello.Authority, sealed)
	err := errors.Join(setClock(hello.Now), reseed(hello.Seed), rename(hello.Hostname), mountVolumes(hello.Mounts), a.bind(hello.Rules))
	// Root can fill or break the folder, and that must not keep a session from waking.
	if failure := a.secrets.replace(hello.Secrets, defaultAccount); failure != nil {
		fmt.Fprintln(os.Stderr, "berth-agent: write secrets:", failure)
	}
	// Only a session has a limit.
	if hello.Processes > 0 {
		a.journal.begin(hello.Mounts)
		err = errors.Join(err, workload.write("pids.max", strconv.Itoa(hello.Processes)))
	}
	return err
}

func setClock(now time.Time) error {
	spec := unix.NsecToTimespec(now.UnixNano())
	return unix.ClockSettime(unix.CLOCK_REALTIME, &spec)
}

// correctClock undoes drift, which is fast when an emulated guest has moved to
// a processor with another frequency.
func correctClock(now time.Time) error {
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

func rename(hostname string) error {
	if current, _ := os.Hostname(); current == hostname {
		return nil
	}
	// A full or read-only disk must not keep a session from waking.
	_ = overwrite("/etc/hostname", hostname+"\n")
	_ = overwrite("/etc/hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n127.0.1.1\t"+hostname+"\n")
	return unix.Sethostname([]byte(hostname))
}
