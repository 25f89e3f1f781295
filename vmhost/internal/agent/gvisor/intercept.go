//go:build linux

package gvisor

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"unsafe"

	"github.com/jsimonetti/rtnetlink/v2"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/agent/system"
)

// The guest's interface is a tap device that nothing reads. Only that kind outlasts a restore, and with it the
// UDP sockets that are bound to its address.
// A firewall rule sends TCP for any other host to the agent, whatever its address and port. UDP is refused at once.

// family is IPv4 or IPv6.
type family struct {
	system.Subnet
	level    int // of its socket options
	loopback netip.Prefix
}

var (
	ipv4 = family{system.IPv4, unix.SOL_IP, netip.MustParsePrefix("127.0.0.1/8")}
	ipv6 = family{system.IPv6, unix.SOL_IPV6, netip.MustParsePrefix("::1/128")}
)

var families = []family{ipv4, ipv6}

func (f family) complain(err error) { system.Complain("network from "+f.Own.String(), err) }

// addInterface gives the guest its interface, with the IPv4 address and route.
func addInterface(kernel *rtnetlink.Conn) error {
	// The interface lasts as long as this is open.
	tap, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	request, err := unix.NewIfreq(system.InterfaceName)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(tap, unix.TUNSETIFF, request); err != nil {
		return err
	}
	made, err := net.InterfaceByName(system.InterfaceName)
	if err != nil {
		return err
	}
	index := uint32(made.Index)
	err = kernel.Link.Set(&rtnetlink.LinkMessage{
		Index: index, Flags: unix.IFF_UP, Change: unix.IFF_UP,
		Attributes: &rtnetlink.LinkAttributes{MTU: system.InterfaceMTU, Address: system.InterfaceAddress},
	})
	if err != nil {
		return err
	}
	return system.IPv4.Join(kernel, index)
}

// listenForDiverted returns the listeners that an [interceptor] sends connections to.
func listenForDiverted() (listeners []*net.TCPListener) {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	for _, f := range families {
		for _, port := range agent.InterceptPorts {
			address := netip.AddrPortFrom(f.loopback.Addr(), uint16(port))
			listener, err := config.Listen(context.Background(), "tcp", address.String())
			if err != nil {
				f.complain(err)
				continue
			}
			listeners = append(listeners, listener.(*net.TCPListener))
		}
	}
	return listeners
}

// interceptor puts back what every restore wipes: the firewall, with its memory of connections, and all on loopback.
type interceptor struct {
	mu      sync.Mutex
	kernel  *rtnetlink.Conn // stays open, since every wake needs it
	repairs int
}

func (i *interceptor) repair() {
	i.mu.Lock()
	defer i.mu.Unlock()
	err := ipv6.AddToLoopback(i.kernel)
	if errors.Is(err, unix.EEXIST) {
		return
	}
	ipv6.complain(err)
	stranded := agent.ConnectionsOut()
	// The ports take turns, so that nothing is left of the old connections at the one that gets their packets.
	i.repairs++
	port := agent.InterceptPorts[i.repairs%len(agent.InterceptPorts)]
	for _, f := range families {
		f.complain(f.redirect(uint16(port)))
	}
	ipv6.complain(ipv6.AddRoute(i.kernel, system.LoopbackIndex, netip.Prefix{}, netip.Addr{}))
	system.Complain("reset of old connections", provokeResets(stranded))
}

func (f family) redirect(port uint16) error {
	inside := []rule{
		{to: f.loopback.Masked(), target: accept},
		{to: netip.PrefixFrom(f.Own, f.Own.BitLen()), target: accept},
	}
	divert := rule{protocol: unix.IPPROTO_TCP, target: f.redirectTo(port)}
	if err := f.replaceTable("nat", append(inside, divert)); err != nil {
		return err
	}
	refuse := rule{protocol: unix.IPPROTO_UDP, target: f.reject()}
	return f.replaceTable("filter", append(inside, refuse))
}

// originalDestination returns where a connection was going before the firewall diverted it.
func originalDestination(conn *net.TCPConn) (netip.AddrPort, error) {
	const option = 80 // SO_ORIGINAL_DST, and the same for IPv6
	local := conn.LocalAddr().(*net.TCPAddr).AddrPort()
	// Where a socket address has the IP address.
	f, start, end := ipv6, 8, 24
	if local.Addr().Unmap().Is4() {
		f, start, end = ipv4, 4, 8
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	var address [unix.SizeofSockaddrInet6]byte
	size := uint32(len(address))
	var errno unix.Errno
	err = raw.Control(func(fd uintptr) {
		_, _, errno = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, uintptr(f.level), option,
			uintptr(unsafe.Pointer(&address)), uintptr(unsafe.Pointer(&size)), 0)
	})
	if errno != 0 {
		err = errno
	}
	ip, _ := netip.AddrFromSlice(address[start:end])
	if err == nil && ip.IsLoopback() {
		err = errors.New("the connection was made to the agent's own port")
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(address[2:])), err
}
