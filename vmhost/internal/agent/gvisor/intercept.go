//go:build linux

package gvisor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"github.com/jsimonetti/rtnetlink/v2"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/agent/system"
)

// The guest has no network card. Its default route leads to loopback, where a firewall rule sends TCP for any
// other host to the agent, whatever its address and port. UDP is refused at once.

// family is IPv4 or IPv6.
type family struct {
	number   uint8
	level    int // of its socket options
	own      netip.Addr
	loopback netip.Prefix
}

var (
	ipv4 = family{unix.AF_INET, unix.SOL_IP, system.OwnIPv4, netip.MustParsePrefix("127.0.0.1/8")}
	ipv6 = family{unix.AF_INET6, unix.SOL_IPV6, system.OwnIPv6, netip.MustParsePrefix("::1/128")}
)

var families = []family{ipv4, ipv6}

// complain is all that a failure of the network leads to, since a guest without one is still of use.
func (f family) complain(err error) {
	fmt.Fprintf(os.Stderr, "berth-agent: no network from %s: %v\n", f.own, err)
}

// listenForDiverted returns the listeners that [intercept] sends connections to.
func listenForDiverted() (listeners []*net.TCPListener) {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	for _, f := range families {
		address := netip.AddrPortFrom(f.loopback.Addr(), agent.InterceptPort)
		listener, err := config.Listen(context.Background(), "tcp", address.String())
		if err != nil {
			f.complain(err)
			continue
		}
		listeners = append(listeners, listener.(*net.TCPListener))
	}
	return listeners
}

// intercept adds the guest's addresses, routes and rules unless it has them. Every restore wipes them.
func intercept(kernel *rtnetlink.Conn) {
	for _, f := range families {
		err := f.intercept(kernel)
		if errors.Is(err, unix.EEXIST) {
			return
		}
		if err != nil {
			f.complain(err)
		}
	}
}

func (f family) intercept(kernel *rtnetlink.Conn) error {
	if err := system.AddAddress(kernel, f.own); err != nil {
		return err
	}
	if err := f.redirect(); err != nil {
		return fmt.Errorf("divert connections: %w", err)
	}
	return kernel.Route.Add(&rtnetlink.RouteMessage{
		Family: f.number, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT, Type: unix.RTN_UNICAST,
		Attributes: rtnetlink.RouteAttributes{OutIface: system.LoopbackIndex},
	})
}

func (f family) redirect() error {
	inside := []rule{
		{to: f.loopback.Masked(), target: accept},
		{to: netip.PrefixFrom(f.own, f.own.BitLen()), target: accept},
	}
	divert := rule{protocol: unix.IPPROTO_TCP, target: f.redirectTo(agent.InterceptPort)}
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
