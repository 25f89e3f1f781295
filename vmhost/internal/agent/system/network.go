//go:build linux

package system

import (
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/mdlayher/netlink"

	"github.com/jsimonetti/rtnetlink/v2"
	"golang.org/x/sys/unix"
)

// The guest's own addresses, from which its connections to other hosts come.
var (
	OwnIPv4 = netip.MustParseAddr("198.18.0.1")
	OwnIPv6 = netip.MustParseAddr("fdbe:4274::1")
)

const (
	// LoopbackIndex is that of the guest's only network interface.
	LoopbackIndex = 1
	nameServer    = "127.0.0.53"
)

func raiseLoopback() error {
	kernel, err := rtnetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer kernel.Close()
	return kernel.Link.Set(&rtnetlink.LinkMessage{Index: LoopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP})
}

// AddAddress gives the guest one of its own addresses, or reports EEXIST.
func AddAddress(kernel *rtnetlink.Conn, own netip.Addr) error {
	family := uint8(unix.AF_INET6)
	if own.Is4() {
		family = unix.AF_INET
	}
	message := &localAddress{own: own, AddressMessage: rtnetlink.AddressMessage{
		Family: family, PrefixLength: uint8(own.BitLen()), Flags: unix.IFA_F_NODAD, Index: LoopbackIndex,
	}}
	const flags = netlink.Request | netlink.Create | netlink.Excl | netlink.Acknowledge
	if _, err := kernel.Execute(message, unix.RTM_NEWADDR, flags); err != nil {
		return fmt.Errorf("add an address: %w", err)
	}
	return nil
}

// localAddress has only the one attribute. gVisor refuses those that the library always adds.
type localAddress struct {
	rtnetlink.AddressMessage
	own netip.Addr
}

func (m *localAddress) MarshalBinary() ([]byte, error) {
	header, err := m.AddressMessage.MarshalBinary()
	if err != nil {
		return nil, err
	}
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.IFA_LOCAL, Data: m.own.AsSlice()}})
	return append(header, attributes...), err
}

// ListenForDNS returns the socket that the guest's queries come to. A guest without one is still of use.
func ListenForDNS() *net.UDPConn {
	server, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(nameServer), Port: 53})
	if err == nil {
		err = putFile("/etc/resolv.conf", "nameserver "+nameServer+"\n", 0o644)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "berth-agent: no DNS: %v\n", err)
	}
	return server
}
