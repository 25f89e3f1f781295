//go:build linux

package gvisor

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
)

// provokeResets ends the connections to other hosts that a restore has left. The firewall has forgotten them, so
// no reset of the agent's reaches their programs, and one that only reads would wait for ever. Each is sent an
// empty segment as if from its server. TCP answers that, the answer is diverted, and a reset comes back.
func provokeResets(stranded []agent.Connection) error {
	if len(stranded) == 0 {
		return nil
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for _, c := range stranded {
		err = errors.Join(err, unix.Sendto(fd, straySegment(c), 0, &unix.SockaddrInet4{Addr: c.Local.Addr().As4()}))
	}
	return err
}

// straySegment is an IPv4 packet with a SYN. It has no checksums, which loopback does not check.
func straySegment(c agent.Connection) []byte {
	const headerWords, syn = 5, 2
	packet := make([]byte, 40)
	ip, tcp := packet[:20], packet[20:]
	ip[0] = 4<<4 | headerWords
	ip[8] = 1 // the time to live
	ip[9] = unix.IPPROTO_TCP
	copy(ip[12:], c.Remote.Addr().AsSlice())
	copy(ip[16:], c.Local.Addr().AsSlice())
	binary.BigEndian.PutUint16(tcp, c.Remote.Port())
	binary.BigEndian.PutUint16(tcp[2:], c.Local.Port())
	tcp[12] = headerWords << 4
	tcp[13] = syn
	return packet
}
