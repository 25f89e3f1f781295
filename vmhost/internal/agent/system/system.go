//go:build linux

// Package system is the work of an agent that is the first process of a kernel of its own, be that Linux or gVisor.
// It keeps process trees in cgroups, reaps orphans, trusts the session's authority and puts its rules in force.
package system

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// System has the methods of [agent.System] that do not depend on the kernel.
type System struct {
	// Fixed at construction.
	DefaultUser string
	children    *reaper
	reboots     <-chan os.Signal // never read

	trustVariables atomic.Value // those that make programs trust the authority

	// A build makes one request at a time.
	Known    Known
	stepUndo []func() error // of the step's mounts

	mu        sync.Mutex // held through a hello
	authority string     // the one of Berth's that the guest believes
	hostname  string     // the one that the last hello gave
	noRoot    bool
	// writableRoot is nil unless the root has been made read-only.
	writableRoot *os.File
}

// New comes after [Prepare], once.
func New(defaults guest.Defaults) *System {
	prepareTrust()
	return &System{DefaultUser: defaults.User, children: startReaper(), reboots: offerReboot()}
}

// ReadDefaults reads the image's defaults from a folder that nothing in a session can have changed.
func ReadDefaults(folder string) (guest.Defaults, error) {
	defaults := guest.BuiltIn()
	data, err := os.ReadFile(filepath.Join(folder, guest.DefaultsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return defaults, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &defaults)
	}
	return defaults, err
}

// Account reads the files itself, since package os/user does not report shells.
func (*System) Account(user string) (guest.Account, error) {
	return guest.FindAccount(user, readPlain("/etc/passwd"), readPlain("/etc/group"))
}

func (*System) As(user guest.Account, do func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer func() { err = errors.Join(err, become(guest.Account{})) }()
	if err := become(user); err != nil {
		return err
	}
	return do()
}

// become changes whom the calling thread opens files as. The same calls in package syscall change every thread.
func become(user guest.Account) error {
	var groups []int
	for _, gid := range user.Groups {
		groups = append(groups, int(gid))
	}
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	if err := unix.Setfsgid(int(user.GID)); err != nil {
		return err
	}
	return unix.Setfsuid(int(user.UID))
}

// Spawn is [agent.System.Start] but for the child's Tree. The program's tree is in the cgroup of its key.
// reaped is told what the program and the children that it waited for have used.
func (s *System) Spawn(program agent.Program, reaped func(*syscall.Rusage)) (agent.Child, error) {
	group := CgroupOf(program.Key)
	if err := os.MkdirAll(string(group), 0o755); err != nil {
		return agent.Child{}, err
	}
	folder, err := os.Open(string(group))
	if err != nil {
		return agent.Child{}, err
	}
	defer folder.Close()
	user := program.User
	program.Attributes.Sys.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
	program.Attributes.Sys.UseCgroupFD = true
	program.Attributes.Sys.CgroupFD = int(folder.Fd())
	return s.children.spawn(program, reaped)
}

func (*System) Sync() { unix.Sync() }

// DiskUsed returns the bytes in the root's writable layer, for which the overlay answers.
func DiskUsed() int64 {
	var disk unix.Statfs_t
	_ = unix.Statfs("/", &disk) // it then stays zero
	return int64(disk.Blocks-disk.Bfree) * disk.Bsize
}
