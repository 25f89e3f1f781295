//go:build linux && bench

package agent

import (
	"errors"
	"os"
	"syscall"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// RunUnisolated serves one link, which is its standard input, from a plain process. It carries the
// traffic of processes just as a guest does, and leaves the computer's mounts, cgroups, clock and network alone.
func RunUnisolated() error {
	tuneRuntime()
	workload = os.DevNull // no group can be found under it
	if err := syscall.SetNonblock(0, true); err != nil {
		return err
	}
	a := &agent{children: startReaper(), processes: map[guest.Key]*process{}}
	return guest.Serve(poll(os.NewFile(0, "link")), a.handleUnisolated)
}

func (a *agent) handleUnisolated(request guest.Request, stream *guest.Stream) {
	var reply guest.Reply
	var err error
	switch {
	case request.Follow != nil:
		a.follow(*request.Follow, stream)
		return
	case request.Outside != nil:
		_, _ = stream.Receive() // the host sends nothing more
		return
	case request.Hello != nil:
		reply.Version = guest.Version
	case request.Status != nil:
		reply.Status = &guest.Status{}
	case request.Start != nil:
		err = a.startUnisolated(*request.Start)
	default:
		err = errors.New("a plain process only runs programs")
	}
	_ = stream.SendJSON(guest.KindJSON, orRefusal(reply, err)) // the host has gone
}

func (a *agent) startUnisolated(request guest.Start) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	self := account{shell: "/bin/sh", credential: syscall.Credential{Uid: uint32(os.Getuid())}}
	files, err := openStdio(request, self)
	if err != nil {
		return err
	}
	defer closeAll(files.child[:]...)
	argv := commandLine(request, self)
	pid, exited, err := a.children.spawn(argv[0], argv, &syscall.ProcAttr{
		Env:   []string{"PATH=" + guest.SystemPath},
		Files: []uintptr{files.child[0].Fd(), files.child[1].Fd(), files.child[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: request.PTY != nil},
	})
	if err == nil {
		a.processes[request.Key] = runProcess(request, pid, exited, files, func(bool) {})
	}
	return err
}
