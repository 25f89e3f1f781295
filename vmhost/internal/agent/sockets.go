//go:build linux

package agent

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// socketTables are those of the calling thread's network namespace.
const socketTables = "/proc/thread-self/net/"

type socket struct {
	protocol       string // "tcp" or "udp"
	port, peerPort int
}

// socketRow is a line of the kernel's table.
type socketRow struct {
	socket
	local, remote, inode string
	listens              bool
}

// eachSocket visits a protocol's sockets of both families, and leaves a family when visit returns false.
func eachSocket(protocol string, visit func(socketRow) (more bool)) {
	for _, table := range []string{protocol, protocol + "6"} {
		file, err := os.Open(socketTables + table)
		if err != nil {
			continue
		}
		for lines := bufio.NewScanner(file); lines.Scan(); {
			fields := strings.Fields(lines.Text())
			if len(fields) < 10 || fields[0] == "sl" {
				continue
			}
			ports := socket{protocol, portOf(fields[1]), portOf(fields[2])}
			row := socketRow{socket: ports, local: fields[1], remote: fields[2], inode: fields[9]}
			row.listens = fields[3] == "0A"
			if !visit(row) {
				break
			}
		}
		_ = file.Close()
	}
}

func portOf(address string) int {
	_, digits, _ := strings.Cut(address, ":")
	n, _ := strconv.ParseUint(digits, 16, 16)
	return int(n)
}

// addressOf reads one of the table's, which are words of 32 bits in the processor's order.
func addressOf(field string) netip.Addr {
	digits, _, _ := strings.Cut(field, ":")
	raw, _ := hex.DecodeString(digits)
	for at := 0; at+4 <= len(raw); at += 4 {
		binary.NativeEndian.PutUint32(raw[at:], binary.BigEndian.Uint32(raw[at:]))
	}
	address, _ := netip.AddrFromSlice(raw)
	return address.Unmap()
}

// listeningAddresses returns those to which servers on the port are bound, leaving out the wildcards.
func listeningAddresses(port int) (addresses []netip.Addr) {
	eachSocket("tcp", func(row socketRow) bool {
		if row.listens && row.port == port && !addressOf(row.local).IsUnspecified() {
			addresses = append(addresses, addressOf(row.local))
		}
		return true
	})
	return addresses
}

// Connection is the two ends of one.
type Connection struct{ Local, Remote netip.AddrPort }

// ConnectionsOut returns the TCP connections that programs have to the IPv4 addresses of other hosts.
func ConnectionsOut() (connections []Connection) {
	eachSocket("tcp", func(row socketRow) bool {
		local, remote := addressOf(row.local), addressOf(row.remote)
		if row.peerPort != 0 && local == OwnAddress && remote.Is4() && remote != local && !remote.IsLoopback() {
			connections = append(connections, Connection{
				Local:  netip.AddrPortFrom(local, uint16(row.port)),
				Remote: netip.AddrPortFrom(remote, uint16(row.peerPort)),
			})
		}
		return true
	})
	return connections
}

// listeningPorts returns the lowest of the ports on which the guest's programs listen. own counts the agent's.
func listeningPorts(own int) (ports []int) {
	count, isLinux := tcpSocketCount()
	if isLinux && count == own {
		return nil
	}
	eachSocket("tcp", func(row socketRow) bool {
		if row.listens && !slices.Contains(InterceptPorts, row.port) {
			ports = append(ports, row.port)
		}
		return row.listens || !isLinux // Linux lists them first
	})
	slices.Sort(ports)
	ports = slices.Compact(ports)
	return ports[:min(len(ports), guest.MaxPorts)]
}

var tcpInUse = regexp.MustCompile(`(?m)^TCP6?: inuse (\d+)`)

// tcpSocketCount reads two counters, where listing sockets walks a table that grows with the guest's memory.
// gVisor has no such counters.
func tcpSocketCount() (count int, counted bool) {
	for _, table := range []string{"sockstat", "sockstat6"} {
		content, _ := os.ReadFile(socketTables + table)
		if found := tcpInUse.FindSubmatch(content); found != nil {
			n, _ := strconv.Atoi(string(found[1]))
			count += n
			counted = true
		}
	}
	return count, counted
}

// links returns what a descriptor of the socket reads as in /proc. A socket with no peer port matches any.
func (s socket) links() (links []string) {
	eachSocket(s.protocol, func(row socketRow) bool {
		if row.port == s.port && (s.peerPort == 0 || row.peerPort == s.peerPort) {
			links = append(links, "socket:["+row.inode+"]")
		}
		return true
	})
	return links
}
