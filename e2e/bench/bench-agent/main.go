//go:build linux

// Command bench-agent stands in for the agent in benchmarks. As a guest's init it
// is the floor of the guest link, and anywhere else the agent as a plain process.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/creack/pty"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/agent/microvm"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func main() {
	agent.WatchIfAsked()
	run := runUnisolated
	if os.Getpid() == 1 {
		run = runBare
	}
	fmt.Fprintln(os.Stderr, "berth-agent:", run())
	os.Exit(1)
}

// runUnisolated serves one link, which is its standard input.
func runUnisolated() error {
	agent.TuneRuntime()
	if err := syscall.SetNonblock(0, true); err != nil {
		return err
	}
	// This process ends by being killed, so its folder is removed while it is open. No secret can be written there.
	folder, err := os.MkdirTemp("", "bench-agent-")
	if err != nil {
		return err
	}
	a, err := agent.New(agent.Setup{
		System: unisolated{}, Defaults: guest.Defaults{Workdir: "/"}, Workspace: folder, Secrets: folder,
	})
	_ = os.Remove(folder)
	if err != nil {
		return err
	}
	return guest.Serve(agent.Poll(os.NewFile(0, "link")), a.Handle)
}

// runBare boots the guest, and hands its serial port to a shell with nothing in between. The
// shell has the two ends of a PTY as descriptors 3 and 4. An empty line says that it is about to start.
func runBare() error {
	if err := microvm.Boot(); err != nil {
		return err
	}
	path, err := microvm.AwaitSerialPort()
	if err != nil {
		return err
	}
	port, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	// This waits for the host. Until that has come, the shell would read an end of file.
	if _, err := port.WriteString("\n"); err != nil {
		return err
	}
	shell := &exec.Cmd{
		Path: "/bin/bash", Dir: guest.Workspace, Env: []string{"PATH=" + guest.SystemPath},
		Stdin: port, Stdout: port, Stderr: os.Stderr, ExtraFiles: []*os.File{master, slave},
	}
	return errors.Join(errors.New("the shell has ended"), shell.Run())
}
