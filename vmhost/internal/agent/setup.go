//go:build linux

package agent

import (
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Setup is what a kind of runtime has prepared for the agent.
type Setup struct {
	System   System
	Defaults guest.Defaults
	// Workspace is the folder whose changes are reported. Secrets is an empty one that reaches no disk.
	Workspace, Secrets string
	// Intercepted listen on [InterceptPorts], and accept the guest's TCP connections to other hosts.
	Intercepted []*net.TCPListener
	// InterceptedApart means that they are in a network namespace of their own.
	InterceptedApart bool
	// Destination returns where such a connection was going. If it is nil, that is the connection's local address.
	Destination func(*net.TCPConn) (netip.AddrPort, error)
	// NameServer, unless nil, gets the guest's DNS queries.
	NameServer *net.UDPConn
}

// InterceptPorts are ones that no server of the guest's will want.
var InterceptPorts = []int{1, 2}

var (
	// OwnAddress is that of the guest's interface.
	OwnAddress = netip.MustParseAddr("198.18.0.1")
	// HostnameAddress is where the guest's own name leads, as on Debian. On gVisor, only
	// connections over loopback are sure to outlast a restore.
	HostnameAddress = netip.MustParseAddr("127.0.1.1")
)

// GivenHostname is a pattern for the names that a hello gives.
const GivenHostname = `berth(-spare|-[2-7a-z]{6})?`

// System is the work that differs between kinds of runtime. Its methods may be called at the same time.
type System interface {
	// Hello repairs what a restore leaves stale, mounts the volumes, and puts the rules and the limit on
	// processes in force. What a rule has taken away is never given back.
	// The guest runs meanwhile, so a step that fails must not keep the others from being taken.
	Hello(hello guest.Hello) error
	// LimitProcesses changes that limit. Those that exist stay, even if they are more.
	LimitProcesses(most int) error
	// CorrectClock undoes drift from the host's time.
	CorrectClock(now time.Time) error
	// Usage returns a status that lacks only its jobs and ports.
	Usage() guest.Status
	// Sync writes what is cached to the disks.
	Sync()
	// Flush makes every disk whole by itself, just before a snapshot.
	Flush() error
	// Thawed follows a snapshot after which the guest runs on. It undoes a flush's waits, and sets the clock.
	Thawed(now time.Time) error

	// Account looks a user up as [guest.FindAccount] does.
	Account(user string) (guest.Account, error)
	// As runs do with the user's permissions on files. do must touch them from its own goroutine only.
	As(user guest.Account, do func() error) error

	// Environment returns variables that every process gets.
	Environment() map[string]string
	// Start runs a program as its user, in a process tree of its own.
	Start(program Program) (Child, error)
	// Prune frees what is kept for the trees that are not wanted, once they are empty.
	Prune(wanted func(guest.Key) bool)
}

// Program is what [System.Start] runs. The system may add to its attributes.
type Program struct {
	Key        guest.Key
	User       guest.Account
	Path       string
	Argv       []string
	Attributes *syscall.ProcAttr
}

// Child is a program that has started. Exited gets its status once.
type Child struct {
	PID    int
	Exited <-chan syscall.WaitStatus
	Tree   Tree
}

// Tree is a program and all its descendants, however they have forked or detached.
type Tree interface {
	// Members returns their pids, oldest first.
	Members() []int
	Kill()
	CPU() time.Duration
	PeakMemory() int64
	// OutOfMemory reports whether a member was killed for want of memory.
	OutOfMemory() bool
}
