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

// intercept returns listeners for all TCP to other hosts. A guest without a network is still of use.
func intercept() (listeners []*net.TCPListener) {
	for _, f := range []family{ipv4, ipv6} {
		listener, err := f.intercept()
		if err != nil {
			fmt.Fprintf(os.Stderr, "berth-agent: no network from %s: %v\n", f.own, err)
			continue
		}
		listeners = append(listeners, listener)
	}
	return listeners
}

func (f family) intercept() (*net.TCPListener, error) {
	kernel, err := rtnetlink.Dial(nil)
	if err != nil {
		return nil, err
	}
	defer kernel.Close()
	if err := system.AddAddress(kernel, f.own); err != nil {
		return nil, err
	}
	if err := f.redirect(); err != nil {
		return nil, fmt.Errorf("divert connections: %w", err)
	}
	err = kernel.Route.Add(&rtnetlink.RouteMessage{
		Family: f.number, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT, Type: unix.RTN_UNICAST,
		Attributes: rtnetlink.RouteAttributes{OutIface: system.LoopbackIndex},
	})
	if err != nil {
		return nil, fmt.Errorf("add the default route: %w", err)
	}
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	address := netip.AddrPortFrom(f.loopback.Addr(), agent.InterceptPort)
	listener, err := config.Listen(context.Background(), "tcp", address.String())
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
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
