package e2e

import (
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/floor"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
)

// benchProgram returns the path of a program that `make bench` builds from the folder bench.
func benchProgram(b *testing.B, name string) string {
	return servers.Require(b, filepath.Join(filepath.Dir(Binary(b)), "bench", name))
}

// bareMachines is the program of that name, with a base open. Its machines end with the benchmark.
type bareMachines struct {
	calls    *rpc.Client
	handover *net.UnixConn
	kill     func()
}

// bareBase opens the base of a session of a berth up, which must be a microVM.
func bareBase(b *testing.B, session Box) *bareMachines {
	like := session.Session(b, session.ID)
	request := floor.Open{
		Data: session.Data, Tenant: like.Tenant, Template: like.Template,
		Driver: like.Driver, Accelerator: like.Accelerator, Limits: like.Limits, Machines: b.TempDir(),
	}
	calls, theirCalls := socketPair(b)
	defer theirCalls.Close()
	handover, theirHandover := socketPair(b)
	defer theirHandover.Close()
	cmd := exec.Command(benchProgram(b, "bare-machines"))
	cmd.Stdin = theirCalls
	cmd.Stderr = os.Stderr
	cmd.ExtraFiles = []*os.File{theirHandover}
	Must(b, cmd.Start())
	base := &bareMachines{calls: rpc.NewClient(calls), handover: handover, kill: func() { _ = cmd.Process.Kill() }}
	b.Cleanup(func() {
		defer time.AfterFunc(Patience, base.kill).Stop()
		_ = base.calls.Close()
		Must(b, cmd.Wait())
	})
	var platform string
	base.call(b, "Open", request, &platform)
	report.AddPlatform(platform)
	return base
}

func socketPair(b *testing.B) (ours *net.UnixConn, theirs *os.File) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	Must(b, err)
	return adoptSocket(b, pair[0]), os.NewFile(uintptr(pair[1]), "socket")
}

func adoptSocket(b *testing.B, fd int) *net.UnixConn {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	Must(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.UnixConn)
}

func (m *bareMachines) call(b *testing.B, method string, request, reply any) {
	b.Helper()
	// One call may be a boot and several commands.
	defer time.AfterFunc(4*Patience, m.kill).Stop()
	Must(b, m.calls.Call("Floor."+method, request, reply))
}

func (m *bareMachines) restore(b *testing.B) (machine floor.Machine) {
	m.call(b, "Restore", struct{}{}, &machine)
	return machine
}

// run returns the milliseconds of a chore.
func (m *bareMachines) run(b *testing.B, machine floor.Machine, c chore) float64 {
	var result floor.Result
	m.call(b, "Run", floor.Run{PID: machine.PID, Command: c.command}, &result)
	return c.check(b, result)
}

func (m *bareMachines) dump(b *testing.B, machine floor.Machine) (dump floor.Dump) {
	m.call(b, "Dump", machine.PID, &dump)
	return dump
}

func (m *bareMachines) remove(b *testing.B, machine floor.Machine) {
	m.call(b, "Close", machine.PID, nil)
}

// afterBoot returns the milliseconds until a bare machine's agent answers, and then those of each chore.
func afterBoot(b *testing.B, base *bareMachines, chores ...chore) (boot float64, took []float64) {
	var commands []string
	for _, c := range chores {
		commands = append(commands, c.command)
	}
	var booted floor.Boot
	base.call(b, "Boot", commands, &booted)
	for i, c := range chores {
		took = append(took, c.check(b, booted.Results[i]))
	}
	return milliseconds(booted.Took), took
}

// link boots a machine with bench-agent as its init, and returns the host's end of its serial port.
func (m *bareMachines) link(b *testing.B) net.Conn {
	m.call(b, "Link", benchProgram(b, "bench-agent"), nil)
	control := make([]byte, syscall.CmsgSpace(4))
	_, size, _, _, err := m.handover.ReadMsgUnix(make([]byte, 1), control)
	Must(b, err)
	messages, err := syscall.ParseSocketControlMessage(control[:size])
	Must(b, err)
	fds, err := syscall.ParseUnixRights(&messages[0])
	Must(b, err)
	link := adoptSocket(b, fds[0])
	Must(b, link.SetDeadline(time.Now().Add(4*Patience)))
	return link
}
