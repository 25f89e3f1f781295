//go:build linux

package floor

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// Machine is one bare microVM.
type Machine struct {
	base  *template.Base
	dir   string
	vm    microvm.Machine
	guest *Guest // nil until it is first spoken to
}

// Guest returns the way to the machine's agent, which the first call opens.
func (m *Machine) Guest(ctx context.Context) (*Guest, error) {
	if m.guest == nil {
		link, err := guest.Dial(ctx, m.vm, guest.Hello{Hostname: "berth"})
		if err != nil {
			return nil, err
		}
		m.guest = &Guest{link: link}
	}
	return m.guest, nil
}

// Pid returns the id of the VMM's process.
func (m *Machine) Pid() int { return m.vm.(interface{ Pid() int }).Pid() }

func (m *Machine) hangUp() {
	if m.guest != nil {
		m.guest.link.Close()
		m.guest = nil
	}
}

// Close leaves nothing of the machine.
func (m *Machine) Close() error {
	m.hangUp()
	return errors.Join(m.vm.Close(), os.RemoveAll(m.dir))
}

// Guest is a link to the agent of a bare machine.
type Guest struct {
	link    *guest.Link
	lastKey guest.Key
}

// Run returns the output of a shell command that must succeed.
func (g *Guest) Run(ctx context.Context, command string) (string, error) {
	g.lastKey++
	output, exit, err := g.link.Run(ctx, guest.Start{Key: g.lastKey, Command: command})
	if err == nil && (exit.Code != 0 || exit.Signal != "") {
		err = fmt.Errorf("%s ended with code %d and signal %q after printing %.500q", command, exit.Code, exit.Signal, output)
	}
	return string(output), err
}
