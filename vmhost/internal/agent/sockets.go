//go:build linux

package agent

import (
	"bufio"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// socketTables are those of the calling thread's network namespace.
const socketTables = "/proc/thread-self/net/"

// socket is a row of one of the kernel's tables.
type socket struct {
	protocol       string // "tcp" or "udp"
	port, peerPort int
	listening      bool
	inode          string
}

// sockets lists a protocol's sockets of both families, or only those that listen.
func sockets(protocol string, onlyListening bool) iter.Seq[socket] {
	return func(yield func(socket) bool) {
		more := true
		for _, table := range []string{protocol, protocol + "6"} {
			file, err := os.Open(socketTables + table)
			if err != nil {
				continue
			}
			for lines := bufio.NewScanner(file); more && lines.Scan(); {
				s, isRow := parseSocket(protocol, lines.Text())
				if isRow && onlyListening && !s.listening {
					break // listeners come first
				}
				more = !isRow || yield(s)
			}
			_ = file.Close()
		}
	}
}

func parseSocket(protocol, line string) (s socket, isRow bool) {
	fields := strings.Fields(line)
	if len(fields) < 10 || fields[0] == "sl" {
		return s, false
	}
	port := func(address string) int {
		_, digits, _ := strings.Cut(address, ":")
		n, _ := strconv.ParseUint(digits, 16, 16)
		return int(n)
	}
	s = socket{protocol: protocol, port: port(fields[1]), peerPort: port(fields[2]), inode: fields[9]}
	s.listening = fields[3] == "0A"
	return s, true
}

// listeningPorts returns the lowest of the ports on which the guest's programs listen. own counts the agent's.
func listeningPorts(own int) (ports []int) {
	if tcpSocketCount() == own {
		return nil
	}
	for s := range sockets("tcp", true) {
		if s.port != InterceptPort {
			ports = append(ports, s.port)
		}
	}
	slices.Sort(ports)
	ports = slices.Compact(ports)
	return ports[:min(len(ports), guest.MaxPorts)]
}

// tcpSocketCount reads two counters, where listing sockets walks a table that grows with the guest's memory.
func tcpSocketCount() (count int) {
	for _, table := range []string{"sockstat", "sockstat6"} {
		content, _ := os.ReadFile(socketTables + table)
		for line := range strings.Lines(string(content)) {
			if name, rest, _ := strings.Cut(line, ": inuse "); name == "TCP" || name == "TCP6" {
				digits, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
				n, _ := strconv.Atoi(digits)
				count += n
			}
		}
	}
	return count
}

// links returns what a descriptor of the socket reads as in /proc. A socket with no peer port matches any.
func (s socket) links() (links []string) {
	for row := range sockets(s.protocol, false) {
		if row.port == s.port && (s.peerPort == 0 || row.peerPort == s.peerPort) {
			links = append(links, "socket:["+row.inode+"]")
		}
	}
	return links
}
