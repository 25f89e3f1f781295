//go:build linux

package microvm

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/cilium/ebpf/link"
	"github.com/jsimonetti/rtnetlink/v2"
	"github.com/jsimonetti/rtnetlink/v2/driver"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"
)

// The guest has no network card. Its interface is one end of a veth pair. The other end is its gateway, in a network
// namespace that only the agent uses. So the guest's routes and firewall are all its own, and containers need only
// the masquerading that they always set up.

const (
	threadNamespace = "/proc/thread-self/ns/net"
	// interfaceIndex is that of both ends, each in its namespace.
	interfaceIndex = 2
)

var (
	families = []family{ipv4, ipv6}
	// IPv6 is routed between these.
	guestsLinkAddress   = netip.MustParsePrefix("fe80::2/64")
	gatewaysLinkAddress = netip.MustParsePrefix("fe80::1/64")
)

// network is the sockets on which the agent serves the guest.
type network struct {
	listeners   []*net.TCPListener
	attachments []link.Link // kept from the garbage collector, which would close them
	nameServer  *net.UDPConn
	// apart means that they are not in the guest's own namespace.
	apart bool
}

// start gives the guest as much of a network as its kernel allows.
func (n *network) start() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	kernel, err := rtnetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer kernel.Close()

	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	gatewayErr := n.becomeGateway(home)
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(err) // programs that this thread starts would be in the gateway's namespace
	}
	if errors.Is(gatewayErr, unix.EOPNOTSUPP) {
		n.useLoopback(kernel)
		return nil
	}
	if gatewayErr != nil {
		return gatewayErr
	}
	n.apart = true
	if err := system.Raise(kernel, interfaceIndex); err != nil {
		return err
	}
	ipv4.complain(ipv4.Join(kernel, interfaceIndex))
	ipv6.complain(joinIPv6(kernel))
	return nil
}

// joinIPv6 puts the address on loopback, since scripts take what `hostname -I` prints for one address.
func joinIPv6(kernel *rtnetlink.Conn) error {
	if err := ipv6.AddToLoopback(kernel); err != nil {
		return err
	}
	if err := ipv6.AddAddress(kernel, interfaceIndex, guestsLinkAddress); err != nil {
		return err
	}
	return ipv6.AddRoute(kernel, interfaceIndex, netip.Prefix{}, gatewaysLinkAddress.Addr())
}

func (f family) complain(err error) { system.Complain("network from "+f.Own.String(), err) }

// becomeGateway sets up the calling thread's namespace, and leaves the guest's interface in home.
func (n *network) becomeGateway(home *os.File) error {
	kernel, err := rtnetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer kernel.Close()
	guestsEnd := &rtnetlink.LinkMessage{Index: interfaceIndex, Attributes: &rtnetlink.LinkAttributes{
		Name: system.InterfaceName, MTU: system.InterfaceMTU, Address: system.InterfaceAddress,
		NetNS: rtnetlink.NetNSForFD(uint32(home.Fd())),
	}}
	err = kernel.Link.New(&rtnetlink.LinkMessage{Index: interfaceIndex, Attributes: &rtnetlink.LinkAttributes{
		Name: "guest", MTU: system.InterfaceMTU,
		Info: &rtnetlink.LinkInfo{Kind: "veth", Data: &driver.Veth{PeerInfo: guestsEnd}},
	}})
	if err != nil {
		return fmt.Errorf("add a veth pair: %w", err)
	}
	for _, index := range []uint32{system.LoopbackIndex, interfaceIndex} {
		if err := system.Raise(kernel, index); err != nil {
			return err
		}
	}
	// What is not TCP is refused at once, however often: UDP as by a closed port, and the rest as by a router.
	setKernel(map[string]string{
		"net/ipv4/ip_forward": "1", "net/ipv4/icmp_ratelimit": "0", "net/ipv6/icmp/ratelimit": "0",
	})
	for _, f := range families {
		err := n.serve(kernel, f, interfaceIndex, netip.PrefixFrom(f.Gateway, f.Bits))
		if err == nil {
			err = f.deliverLocally(kernel, unix.IPPROTO_UDP)
		}
		f.complain(err)
	}
	ipv6.complain(ipv6.AddAddress(kernel, interfaceIndex, gatewaysLinkAddress))
	ipv6.complain(ipv6.AddRoute(kernel, interfaceIndex, netip.PrefixFrom(ipv6.Own, 128), guestsLinkAddress.Addr()))
	n.nameServer = system.ListenForDNS(ipv4.Gateway)
	return nil
}

// useLoopback is for a kernel without veth. Its guest can connect, but has no interface or default route to show.
func (n *network) useLoopback(kernel *rtnetlink.Conn) {
	for _, f := range families {
		f.complain(n.serve(kernel, f, system.LoopbackIndex, netip.PrefixFrom(f.Own, f.Own.BitLen())))
	}
	n.nameServer = system.ListenForDNS(system.LoopbackNameServer)
}

// serve gives an interface an address, and takes the guest's connections there.
func (n *network) serve(kernel *rtnetlink.Conn, f family, index uint32, address netip.Prefix) error {
	if err := f.AddAddress(kernel, index, address); err != nil {
		return err
	}
	listener, attachment, err := f.intercept(kernel, address.Addr())
	if err != nil {
		return err
	}
	n.listeners = append(n.listeners, listener)
	n.attachments = append(n.attachments, attachment)
	return nil
}
