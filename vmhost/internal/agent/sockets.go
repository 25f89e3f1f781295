//go:build linux

package agent

import (
	"bufio"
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

// eachSocket visits a protocol's sockets of both families, and leaves a family when visit returns false.
func eachSocket(protocol string, visit func(s socket, listens bool, inode string) (more bool)) {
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
			if !visit(socket{protocol, portOf(fields[1]), portOf(fields[2])}, fields[3] == "0A", fields[9]) {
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

// listeningPorts returns the lowest of the ports on which the guest's programs listen. own counts the agent's.
func listeningPorts(own int) (ports []int) {
	count, isLinux := tcpSocketCount()
	if isLinux && count == own {
		return nil
	}
	eachSocket("tcp", func(s socket, listens bool, _ string) bool {
		if listens && s.port != InterceptPort {
			ports = append(ports, s.port)
		}
		return listens || !isLinux // Linux lists them first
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
	eachSocket(s.protocol, func(row socket, _ bool, inode string) bool {
		if row.port == s.port && (s.peerPort == 0 || row.peerPort == s.peerPort) {
			links = append(links, "socket:["+inode+"]")
		}
		return true
	})
	return links
}
