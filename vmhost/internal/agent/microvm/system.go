//go:build linux

package microvm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// system is the [agent.System] of a microVM.
type system struct {
	// Fixed at construction.
	defaultUser string
	children    *reaper
	attachments []link.Link // kept from the garbage collector, which would close them

	volumes        volumes
	trustVariables atomic.Value // those that make programs trust the authority

	mu                   sync.Mutex // held through a hello
	authority            string     // the one of Berth's that the guest believes
	readOnlyRoot, noRoot bool
}

// Run boots the guest, and serves the host with an agent. It returns only on failure.
func Run() error {
	agent.TuneRuntime()
	defaults, err := readDefaults()
	if err != nil {
		return fmt.Errorf("read the image's defaults: %w", err)
	}
	if err := Boot(); err != nil {
		return err
	}
	prepareTrust()
	s := &system{defaultUser: defaults.User, children: startReaper()}
	setup := agent.Setup{System: s, Defaults: defaults, Workspace: guest.Workspace, Secrets: guest.SecretsFolder}
	// A guest without a network is still of use.
	for _, f := range []family{ipv4, ipv6} {
		listener, attachment, err := f.intercept()
		if err != nil {
			fmt.Fprintf(os.Stderr, "berth-agent: no network from %s: %v\n", f.own, err)
			continue
		}
		s.attachments = append(s.attachments, attachment)
		setup.Intercepted = append(setup.Intercepted, listener)
	}
	setup.NameServer, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(nameServer), Port: 53})
	if err == nil {
		err = putFile("/etc/resolv.conf", "nameserver "+nameServer+"\n", 0o644)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "berth-agent: no DNS: %v\n", err)
	}
	a, err := agent.New(setup)
	if err != nil {
		return err
	}
	return listen(a.Handle)
}

// readDefaults runs while the root is still the initramfs, which nothing in a session can have changed.
func readDefaults() (guest.Defaults, error) {
	defaults := guest.BuiltIn()
	data, err := os.ReadFile("/" + guest.DefaultsFile)
	if errors.Is(err, fs.ErrNotExist) {
		return defaults, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &defaults)
	}
	return defaults, err
}

// Account reads the files itself, since package os/user does not report shells.
func (*system) Account(user string) (guest.Account, error) {
	return guest.FindAccount(user, readPlain("/etc/passwd"), readPlain("/etc/group"))
}

func (*system) As(user guest.Account, do func() error) (err error) {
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

func (s *system) Start(program agent.Program) (agent.Child, error) {
	group := cgroupOf(program.Key)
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
	return s.children.spawn(program, group)
}

func (*system) Sync() { unix.Sync() }

// Usage reads counters that the kernel keeps anyway.
func (*system) Usage() guest.Status {
	status := guest.Status{CPU: workload.CPU(), PeakMemory: workload.PeakMemory()}
	// The overlay answers for its writable disk.
	var disk unix.Statfs_t
	if unix.Statfs("/", &disk) == nil {
		status.DiskUsed = int64(disk.Blocks-disk.Bfree) * disk.Bsize
	}
	const nameField, readField, writtenField, sector = 2, 5, 9, 512
	table, _ := os.ReadFile("/proc/diskstats")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > writtenField && strings.HasPrefix(fields[nameField], "vd") {
			read, _ := strconv.ParseInt(fields[readField], 10, 64)
			written, _ := strconv.ParseInt(fields[writtenField], 10, 64)
			status.DiskRead += read * sector
			status.DiskWritten += written * sector
		}
	}
	return status
}
