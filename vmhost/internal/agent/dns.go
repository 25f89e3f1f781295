//go:build linux

package agent

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	nameServer = "127.0.0.53"
	// Stand-ins are the addresses of 198.18.0.0/15 but for its first and last 256.
	firstStandIn = 198<<24 | 18<<16 | 256
	standInCount = 1<<17 - 512
	// maxNames is far fewer, so an address lies unused for long before it stands for another name.
	maxNames = 8192
)

// standIns gives each name an address of its own, so that a connection tells which name it is for.
// The real addresses never enter the guest.
type standIns struct {
	mu        sync.Mutex
	given     uint32
	addresses map[string]netip.Addr
	names     map[netip.Addr]string
}

func standIn(serial uint32) netip.Addr {
	var address [4]byte
	binary.BigEndian.PutUint32(address[:], firstStandIn+serial%standInCount)
	return netip.AddrFrom4(address)
}

func (s *standIns) addressOf(name string) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if address, known := s.addresses[name]; known {
		return address
	}
	if s.names == nil {
		s.addresses, s.names = map[string]netip.Addr{}, map[netip.Addr]string{}
	}
	if s.given >= maxNames {
		oldest := standIn(s.given - maxNames)
		delete(s.addresses, s.names[oldest])
		delete(s.names, oldest)
	}
	address := standIn(s.given)
	s.given++
	s.addresses[name], s.names[address] = address, name
	return address
}

// nameOf returns the name that an address stands for, or else the address.
func (s *standIns) nameOf(address netip.Addr) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name, known := s.names[address]; known {
		return name
	}
	return address.String()
}

func (n *network) startDNS() error {
	server, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(nameServer), Port: 53})
	if err != nil {
		return err
	}
	go n.serveDNS(server)
	return putFile("/etc/resolv.conf", "nameserver "+nameServer+"\n", 0o644)
}

func (n *network) serveDNS(server *net.UDPConn) {
	places := make(chan struct{}, guest.MaxLookups)
	for buffer := make([]byte, 512); ; {
		size, client, err := server.ReadFromUDPAddrPort(buffer)
		if err != nil {
			continue
		}
		var parser dnsmessage.Parser
		header, headerErr := parser.Start(buffer[:size])
		question, err := parser.Question()
		if headerErr != nil || err != nil || header.Response {
			continue
		}
		places <- struct{}{}
		go func() {
			defer func() { <-places }()
			answer, err := n.answer(header, question)
			n.explain(socket{protocol: "udp", port: int(client.Port())}, err)
			if packet, err := answer.Pack(); err == nil {
				_, _ = server.WriteToUDPAddrPort(packet, client) // the client asks again
			}
		}()
	}
}

// answer has only IPv4 addresses to give, and troubles the host with no other question.
func (n *network) answer(query dnsmessage.Header, question dnsmessage.Question) (dnsmessage.Message, error) {
	answer := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: query.ID, Response: true, RecursionDesired: query.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	if question.Type != dnsmessage.TypeA || question.Class != dnsmessage.ClassINET {
		return answer, nil
	}
	address, err := n.lookUp(strings.ToLower(strings.TrimSuffix(question.Name.String(), ".")))
	if _, refused := errors.AsType[*protocol.Problem](err); refused {
		answer.RCode = dnsmessage.RCodeNameError
	} else if err != nil {
		answer.RCode = dnsmessage.RCodeServerFailure
	} else {
		answer.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: 5},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	return answer, err
}

func (n *network) lookUp(name string) (netip.Addr, error) {
	if strings.HasSuffix("."+name, ".localhost") {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil
	}
	if err := n.withHost(func(host *guest.Host) error { return host.Resolve(name) }); err != nil {
		return netip.Addr{}, err
	}
	return n.names.addressOf(name), nil
}
