//go:build linux

package gvisor

import (
	"encoding/binary"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// gVisor's firewall has only the old interface of iptables, in which a table is one socket option. The layouts
// here are those of Linux's ip_tables.h, ip6_tables.h and nf_nat.h.

var native = binary.NativeEndian

// rule is one for packets that the guest sends. The zero value of to or protocol matches all.
type rule struct {
	to       netip.Prefix
	protocol uint16
	target   target
}

// target is what a rule does. Its data's length is a multiple of eight.
type target struct {
	name string
	data []byte
}

var (
	accept     = target{data: native.AppendUint64(nil, 0xffff_fffe)} // the verdict is minus one more than NF_ACCEPT
	endOfTable = target{name: "ERROR", data: append([]byte("ERROR"), make([]byte, 27)...)}
)

func (f family) redirectTo(port uint16) target {
	const hasPorts = 2 // NF_NAT_RANGE_PROTO_SPECIFIED
	// IPv4 has a list of one range. The addresses of a range stay zero.
	data, flagsAt, portsAt := make([]byte, 40), 0, 36
	if f == ipv4 {
		data, flagsAt, portsAt = data[:24], 4, 16
		native.PutUint32(data, 1)
	}
	native.PutUint32(data[flagsAt:], hasPorts)
	binary.BigEndian.PutUint16(data[portsAt:], port)
	binary.BigEndian.PutUint16(data[portsAt+2:], port)
	return target{name: "REDIRECT", data: data}
}

// reject answers that the port is unreachable.
func (f family) reject() target {
	with := uint64(4) // IP6T_ICMP6_PORT_UNREACH
	if f == ipv4 {
		with = 3 // IPT_ICMP_PORT_UNREACHABLE
	}
	return target{name: "REJECT", data: native.AppendUint64(nil, with)}
}

func (f family) encode(r rule) []byte {
	const interfaceBytes, targetHeaderBytes = 64, 32
	addressBytes := f.Own.BitLen() / 8
	entryBytes, offsetsAt := 168, 140
	if f == ipv4 {
		entryBytes, offsetsAt = 112, 88
	}
	entry := make([]byte, entryBytes+targetHeaderBytes, entryBytes+targetHeaderBytes+len(r.target.data))
	if r.to.IsValid() {
		copy(entry[addressBytes:], r.to.Addr().AsSlice())
		copy(entry[3*addressBytes:], net.CIDRMask(r.to.Bits(), f.Own.BitLen()))
	}
	protocolAt := 4*addressBytes + interfaceBytes
	native.PutUint16(entry[protocolAt:], r.protocol)
	if f == ipv6 && r.protocol != 0 {
		entry[protocolAt+3] = 1 // IP6T_F_PROTO
	}
	native.PutUint16(entry[offsetsAt:], uint16(entryBytes))
	native.PutUint16(entry[offsetsAt+2:], uint16(cap(entry)))
	native.PutUint16(entry[entryBytes:], uint16(targetHeaderBytes+len(r.target.data)))
	copy(entry[entryBytes+2:], r.target.name)
	return append(entry, r.target.data...)
}

var tableHooks = map[string][]int{
	"nat":    {unix.NF_INET_PRE_ROUTING, unix.NF_INET_LOCAL_IN, unix.NF_INET_LOCAL_OUT, unix.NF_INET_POST_ROUTING},
	"filter": {unix.NF_INET_LOCAL_IN, unix.NF_INET_FORWARD, unix.NF_INET_LOCAL_OUT},
}

// replaceTable gives a table these rules for output. It accepts whatever they do not match.
func (f family) replaceTable(name string, output []rule) error {
	const headerBytes, validAt, countAt, sizeAt, startsAt, policiesAt = 96, 32, 36, 40, 44, 64
	table := make([]byte, headerBytes)
	copy(table, name)
	var valid, count uint32
	size := func() uint32 { return uint32(len(table) - headerBytes) }
	add := func(rules ...rule) {
		for _, r := range rules {
			table = append(table, f.encode(r)...)
			count++
		}
	}
	for _, hook := range tableHooks[name] {
		valid |= 1 << hook
		native.PutUint32(table[startsAt+4*hook:], size())
		if hook == unix.NF_INET_LOCAL_OUT {
			add(output...)
		}
		native.PutUint32(table[policiesAt+4*hook:], size())
		add(rule{target: accept})
	}
	add(rule{target: endOfTable})
	native.PutUint32(table[validAt:], valid)
	native.PutUint32(table[countAt:], count)
	native.PutUint32(table[sizeAt:], size())

	fd, err := unix.Socket(int(f.Family), unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	const setReplace = 64 // IPT_SO_SET_REPLACE, and the same for IPv6
	return unix.SetsockoptString(fd, f.level, setReplace, string(table))
}
