//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/berth-sh/berth/e2e/floor"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

// machine is one bare microVM.
type machine struct {
	dir     string
	vm      microvm.Machine
	link    *guest.Link // nil until it is first spoken to
	lastKey guest.Key
}

// keep holds an instance until Close, and returns the pid of its VMM.
func (f *Floor) keep(instance runtime.Instance, dir string) (pid int) {
	vm := instance.(*microvm.Instance).Machine
	pid = vm.(interface{ Pid() int }).Pid()
	f.machines[pid] = &machine{dir: dir, vm: vm}
	return pid
}

// Restore starts a clone of the base, and does not speak to it.
func (f *Floor) Restore(_ struct{}, restored *floor.Machine) error {
	began := time.Now()
	dir, err := os.MkdirTemp(f.folder, "bare-")
	if err != nil {
		return err
	}
	instance, err := f.base.Restore(f.ctx, dir, nil)
	if err != nil {
		return err
	}
	restored.PID = f.keep(instance, dir)
	err = instance.Thaw(f.ctx)
	restored.Took = time.Since(began)
	return err
}

func (f *Floor) Run(request floor.Run, result *floor.Result) (err error) {
	*result, err = f.machines[request.PID].run(f.ctx, request.Command)
	return err
}

// Close leaves nothing of a machine.
func (f *Floor) Close(pid int, _ *struct{}) error {
	m := f.machines[pid]
	delete(f.machines, pid)
	m.hangUp()
	err := m.vm.Close()
	return errors.Join(err, os.RemoveAll(m.dir))
}

func (m *machine) run(ctx context.Context, command string) (floor.Result, error) {
	began := time.Now()
	if m.link == nil {
		link, err := guest.Dial(ctx, m.vm, guest.Hello{Hostname: "berth"})
		if err != nil {
			return floor.Result{}, err
		}
		m.link = link
	}
	m.lastKey++
	output, exit, err := m.link.Run(ctx, guest.Start{Key: m.lastKey, Command: command})
	if err == nil && (exit.Code != 0 || exit.Signal != "") {
		err = fmt.Errorf("%s ended with code %d and signal %q after printing %.500q",
			command, exit.Code, exit.Signal, output)
	}
	return floor.Result{Output: string(output), Took: time.Since(began)}, err
}

func (m *machine) hangUp() {
	if m.link != nil {
		m.link.Close()
		m.link = nil
	}
}
