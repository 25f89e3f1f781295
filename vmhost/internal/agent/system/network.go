//go:build linux

package system

import (
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/jsimonetti/rtnetlink/v2"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
)

// The guest's interface. It leads only to the agent, so its packets can be as large as those of loopback.
const (
	InterfaceName = "eth0"
	InterfaceMTU  = 65520
	LoopbackIndex = 1
)

// InterfaceAddress is a locally administered one.
var InterfaceAddress = net.HardwareAddr{0x02, 0xbe, 198, 18, 0, 1}

// Subnet is the guest's network for IPv4 or for IPv6.
type Subnet struct {
	Family       uint8
	Own, Gateway netip.Addr
	Bits         int
}

// The subnets. No connection is ever made to them from a host, so they hide no server.
var (
	IPv4 = Subnet{unix.AF_INET, agent.OwnAddress, netip.MustParseAddr("198.18.0.254"), 24}
	IPv6 = Subnet{unix.AF_INET6, netip.MustParseAddr("fdbe:4274::1"), netip.MustParseAddr("fdbe:4274::fe"), 64}
)

// LoopbackNameServer is where the agent answers queries if the gateway is not a place of its own.
var LoopbackNameServer = netip.MustParseAddr("127.0.0.53")

// Complain is all that a failure of the network leads to, since a guest without one is still of use.
func Complain(what string, err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "berth-agent: no %s: %v\n", what, err)
	}
}

func raiseLoopback() error {
	kernel, err := rtnetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer kernel.Close()
	return Raise(kernel, LoopbackIndex)
}

// Raise brings an interface up.
func Raise(kernel *rtnetlink.Conn, index uint32) error {
	return kernel.Link.Set(&rtnetlink.LinkMessage{Index: index, Flags: unix.IFF_UP, Change: unix.IFF_UP})
}

// Join gives an interface the guest's own address, and the default route.
func (s Subnet) Join(kernel *rtnetlink.Conn, index uint32) error {
	if err := s.AddAddress(kernel, index, netip.PrefixFrom(s.Own, s.Bits)); err != nil {
		return err
	}
	return s.AddRoute(kernel, index, netip.Prefix{}, s.Gateway)
}

// AddRoute adds one through an interface. The zero value of to is the default route, and that of via no gateway.
func (s Subnet) AddRoute(kernel *rtnetlink.Conn, index uint32, to netip.Prefix, via netip.Addr) error {
	err := kernel.Route.Add(&rtnetlink.RouteMessage{
		Family: s.Family, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT, Type: unix.RTN_UNICAST,
		DstLength:  uint8(max(0, to.Bits())),
		Attributes: rtnetlink.RouteAttributes{OutIface: index, Dst: to.Addr().AsSlice(), Gateway: via.AsSlice()},
	})
	if err != nil {
		return fmt.Errorf("add a route: %w", err)
	}
	return nil
}

// AddToLoopback gives loopback the guest's own address, or reports EEXIST.
func (s Subnet) AddToLoopback(kernel *rtnetlink.Conn) error {
	return s.AddAddress(kernel, LoopbackIndex, netip.PrefixFrom(s.Own, s.Own.BitLen()))
}

// AddAddress gives an interface an address of the subnet's family.
func (s Subnet) AddAddress(kernel *rtnetlink.Conn, index uint32, address netip.Prefix) error {
	message := &localAddress{own: address.Addr(), AddressMessage: rtnetlink.AddressMessage{
		Family: s.Family, PrefixLength: uint8(address.Bits()), Flags: unix.IFA_F_NODAD, Index: index,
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

// ListenForDNS returns the socket that the guest's queries come to, or nil.
func ListenForDNS(address netip.Addr) *net.UDPConn {
	server, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 53)))
	if err == nil {
		err = listNameServer(address)
	}
	Complain("DNS", err)
	return server
}
