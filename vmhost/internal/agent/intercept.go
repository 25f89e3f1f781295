//go:build linux

package agent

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
	"golang.org/x/sys/unix"
)

// The guest has no network card. TCP for which there is no other route is
// delivered over loopback, from the guest's own address, and a socket lookup
// program hands it to the agent, whatever its address and port. Other protocols
// have no route, so they fail at once.

// family is IPv4 or IPv6.
type family struct {
	number uint8
	own    netip.Addr
	// The socket option that lets a listener answer from any address.
	level, transparent int
	// Where struct bpf_sk_lookup has the two addresses.
	source, destination int16
}

var (
	ipv4 = family{unix.AF_INET, netip.MustParseAddr("198.18.0.1"), unix.SOL_IP, unix.IP_TRANSPARENT, 16, 40}
	ipv6 = family{unix.AF_INET6, netip.MustParseAddr("fdbe:4274::1"), unix.SOL_IPV6, unix.IPV6_TRANSPARENT, 20, 44}
)

const (
	// interceptPort is one that no server of the guest's will want.
	interceptPort = 1
	loopbackIndex = 1
	outsideTable  = 198
	// afterMainTable lets routes that the guest adds come first.
	afterMainTable = 40000
)

// intercept returns a listener for all TCP to the outside. A connection's local address is where it was going.
// That lasts while the attachment is open.
func (f family) intercept() (_ *net.TCPListener, attachment link.Link, err error) {
	own := f.own.AsSlice()
	err = addToKernel(unix.RTM_NEWADDR,
		unix.IfAddrmsg{Family: f.number, Prefixlen: uint8(f.own.BitLen()), Flags: unix.IFA_F_NODAD, Index: loopbackIndex},
		attribute{unix.IFA_LOCAL, own})
	if err != nil {
		return nil, nil, fmt.Errorf("add an address: %w", err)
	}
	listener, err := f.listen()
	if err != nil {
		return nil, nil, err
	}
	if attachment, err = f.attach(listener); err == nil {
		err = addToKernel(unix.RTM_NEWROUTE,
			unix.RtMsg{Family: f.number, Table: outsideTable, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL},
			attribute{unix.RTA_OIF, uint32(loopbackIndex)}, attribute{unix.RTA_PREFSRC, own})
	}
	if err == nil {
		// A rule's header has the layout of a route's.
		err = addToKernel(unix.RTM_NEWRULE,
			unix.RtMsg{Family: f.number, Table: outsideTable, Type: unix.FR_ACT_TO_TBL},
			attribute{unix.FRA_PRIORITY, uint32(afterMainTable)}, attribute{unix.FRA_IP_PROTO, uint8(unix.IPPROTO_TCP)})
	}
	if err != nil {
		_ = listener.Close()
		return nil, nil, fmt.Errorf("divert connections: %w", err)
	}
	return listener, attachment, nil
}

func (f family) listen() (*net.TCPListener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		return control(raw, func(fd int) error { return unix.SetsockoptInt(fd, f.level, f.transparent, 1) })
	}}
	config.SetMultipathTCP(false) // a socket map takes plain TCP only
	listener, err := config.Listen(context.Background(), "tcp", netip.AddrPortFrom(f.own, interceptPort).String())
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

func (f family) attach(listener *net.TCPListener) (link.Link, error) {
	sockets, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.SockMap, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	if err != nil {
		return nil, err
	}
	defer sockets.Close()
	if err := withDescriptor(listener, func(fd int) error { return sockets.Put(uint32(0), uint64(fd)) }); err != nil {
		return nil, err
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.SkLookup, AttachType: ebpf.AttachSkLookup, License: "Apache-2.0", Instructions: f.lookupProgram(sockets),
	})
	if err != nil {
		return nil, err
	}
	defer program.Close()
	namespace, err := os.Open("/proc/self/ns/net")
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
		program = append(program, asm.LoadMem(asm.R2, lookup, field, asm.Word), asm.JNE.Imm32(asm.R2, int32(value), label))
	}
	unlessOwn := func(field int16, label string) {
		for own := f.own.AsSlice(); len(own) > 0; own, field = own[4:], field+4 {
			unless(field, binary.NativeEndian.Uint32(own), label)
		}
	}
	unless(familyField, uint32(f.number), "done")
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
