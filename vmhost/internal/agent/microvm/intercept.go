//go:build linux

package microvm

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/jsimonetti/rtnetlink/v2"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/agent/system"
)

// TCP for which there is no other route is delivered over loopback, and a socket lookup program hands it
// to the agent, whatever its address and port.

// family is IPv4 or IPv6.
type family struct {
	system.Subnet
	// The socket option that lets a listener answer from any address.
	level, transparent int
	// Where struct bpf_sk_lookup has the two addresses.
	source, destination int16
}

var (
	ipv4 = family{system.IPv4, unix.SOL_IP, unix.IP_TRANSPARENT, 16, 40}
	ipv6 = family{system.IPv6, unix.SOL_IPV6, unix.IPV6_TRANSPARENT, 20, 44}
)

const (
	egressTable = 198
	// afterMainTable lets routes that the guest adds come first.
	afterMainTable = 40000
)

// intercept returns a listener for all TCP to other hosts, in the calling thread's network namespace.
// That lasts while the attachment is open. local is an address of that namespace.
func (f family) intercept(kernel *rtnetlink.Conn, local netip.Addr) (*net.TCPListener, link.Link, error) {
	listener, fd, err := f.listen(local)
	if err != nil {
		return nil, nil, err
	}
	attachment, err := f.attach(fd)
	if err == nil {
		err = f.routeToLoopback(kernel, local)
	}
	if err != nil {
		_ = listener.Close()
		return nil, nil, fmt.Errorf("divert connections: %w", err)
	}
	return listener, attachment, nil
}

func (f family) routeToLoopback(kernel *rtnetlink.Conn, local netip.Addr) error {
	err := kernel.Route.Add(&rtnetlink.RouteMessage{
		Family: f.Family, Table: egressTable, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_HOST,
		Type:       unix.RTN_LOCAL,
		Attributes: rtnetlink.RouteAttributes{OutIface: system.LoopbackIndex, Src: local.AsSlice()},
	})
	if err != nil {
		return err
	}
	return f.deliverLocally(kernel, unix.IPPROTO_TCP)
}

// deliverLocally sends a protocol along the route to loopback.
func (f family) deliverLocally(kernel *rtnetlink.Conn, protocol uint8) error {
	return kernel.Rule.Add(&rtnetlink.RuleMessage{
		Family: f.Family, Table: egressTable, Action: unix.FR_ACT_TO_TBL,
		Attributes: &rtnetlink.RuleAttributes{Priority: new(uint32(afterMainTable)), IPProto: &protocol},
	})
}

// listen also returns the listener's descriptor, which is valid for as long as that is open.
func (f family) listen(local netip.Addr) (_ *net.TCPListener, fd int, _ error) {
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		if err := raw.Control(func(socket uintptr) { fd = int(socket) }); err != nil {
			return err
		}
		return unix.SetsockoptInt(fd, f.level, f.transparent, 1)
	}}
	config.SetMultipathTCP(false) // a socket map takes plain TCP only
	address := netip.AddrPortFrom(local, uint16(agent.InterceptPorts[0]))
	listener, err := config.Listen(context.Background(), "tcp", address.String())
	if err != nil {
		return nil, 0, err
	}
	return listener.(*net.TCPListener), fd, nil
}

func (f family) attach(listener int) (link.Link, error) {
	sockets, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.SockMap, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	if err != nil {
		return nil, err
	}
	defer sockets.Close()
	if err := sockets.Put(uint32(0), uint64(listener)); err != nil {
		return nil, err
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.SkLookup, AttachType: ebpf.AttachSkLookup, License: "Apache-2.0",
		Instructions: f.lookupProgram(sockets),
	})
	if err != nil {
		return nil, err
	}
	defer program.Close()
	namespace, err := os.Open(threadNamespace)
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	return link.AttachNetNs(int(namespace.Fd()), program)
}

// lookupProgram picks the listener for what comes from the guest's own address and
// goes to any other. Connections inside the guest come from the address that they go to, or from loopback.
func (f family) lookupProgram(sockets *ebpf.Map) asm.Instructions {
	const familyField, protocolField, pass = 8, 12, 1
	lookup, socket := asm.R6, asm.R7
	program := asm.Instructions{asm.Mov.Reg(lookup, asm.R1)}
	unless := func(field int16, value uint32, label string) {
		program = append(program, asm.LoadMem(asm.R2, lookup, field, asm.Word))
		program = append(program, asm.JNE.Imm32(asm.R2, int32(value), label))
	}
	unlessOwn := func(field int16, label string) {
		for own := f.Own.AsSlice(); len(own) > 0; own, field = own[4:], field+4 {
			unless(field, binary.NativeEndian.Uint32(own), label)
		}
	}
	unless(familyField, uint32(f.Family), "done")
	unless(protocolField, unix.IPPROTO_TCP, "done")
	unlessOwn(f.source, "done")
	unlessOwn(f.destination, "divert")
	return append(program,
		asm.Ja.Label("done"),
		asm.StoreImm(asm.RFP, -4, 0, asm.Word).WithSymbol("divert"),
		asm.LoadMapPtr(asm.R1, sockets.FD()),
		asm.Mov.Reg(asm.R2, asm.RFP),
		asm.Add.Imm(asm.R2, -4),
		asm.FnMapLookupElem.Call(),
		asm.JEq.Imm(asm.R0, 0, "done"),
		asm.Mov.Reg(socket, asm.R0),
		asm.Mov.Reg(asm.R1, lookup),
		asm.Mov.Reg(asm.R2, socket),
		asm.Mov.Imm(asm.R3, 0),
		asm.FnSkAssign.Call(),
		asm.Mov.Reg(asm.R1, socket),
		asm.FnSkRelease.Call(),
		asm.Mov.Imm(asm.R0, pass).WithSymbol("done"),
		asm.Return(),
	)
}
