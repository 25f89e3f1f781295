//go:build linux

package main

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/qemu"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// newRuntime emulates, which works on every host: no machine runs but to make a base.
func newRuntime(ctx context.Context) (runtime.Runtime, error) {
	driver, err := qemu.New(ctx, qemu.Program, runtime.Emulated)
	if err != nil {
		return nil, err
	}
	agent, err := template.Agent()
	if err != nil {
		return nil, err
	}
	return unisolated{microvm.New(driver, agent)}, nil
}

// unisolated makes bases as its runtime does, but runs the bench-agent beside this program in place of each clone.
type unisolated struct{ runtime.Runtime }

func (unisolated) Start(context.Context, runtime.Spec, runtime.Saved) (runtime.Instance, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "link"), os.NewFile(uintptr(pair[1]), "link")
	defer theirs.Close()
	cmd := exec.Command(filepath.Join(filepath.Dir(self), "bench-agent"))
	cmd.Stdin = theirs
	process, err := vmm.Start(cmd)
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return plainProcess{process, ours}, nil
}

// plainProcess is a [runtime.Instance] that cannot be paused.
type plainProcess struct {
	*vmm.Process
	link *os.File
}

var errNoMachine = errors.New("a plain process cannot be paused")

func (p plainProcess) Dial(context.Context) (net.Conn, error) { return net.FileConn(p.link) }
func (p plainProcess) Freeze(context.Context) error           { return errNoMachine }
func (p plainProcess) Thaw(context.Context) error             { return nil }
func (p plainProcess) SaveMounts(context.Context) error       { return errNoMachine }

func (p plainProcess) Save(context.Context, runtime.PartWriter) error { return errNoMachine }

func (p plainProcess) KeepFiles(context.Context) error         { return errNoMachine }
func (p plainProcess) PrepareCheckpoint(context.Context) error { return errNoMachine }
func (p plainProcess) LimitCPU(int) error                      { return nil }
func (p plainProcess) Room() runtime.Room                      { return runtime.Room{} }

func (p plainProcess) Checkpoint(context.Context) (runtime.Checkpoint, error) {
	return nil, errNoMachine
}

func (p plainProcess) Close() error {
	p.Kill()
	return p.link.Close()
}
