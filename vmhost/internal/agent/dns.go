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
	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	// Aliases are the addresses of 198.18.0.0/15 but for its first and last 256.
	firstAlias = 198<<24 | 18<<16 | 256
	aliasCount = 1<<17 - 512
	// maxNames is far fewer, so an address lies unused for long before it stands for another name.
	maxNames = 8192
)

// aliases gives each name an address of its own, so that a connection tells which name it is for.
// The real addresses never enter the guest.
type aliases struct {
	mu        sync.Mutex
	given     uint32
	addresses map[string]netip.Addr
	names     map[netip.Addr]string
}

func newAliases() *aliases {
	return &aliases{addresses: map[string]netip.Addr{}, names: map[netip.Addr]string{}}
}

func aliasAddress(serial uint32) netip.Addr {
	var address [4]byte
	binary.BigEndian.PutUint32(address[:], firstAlias+serial%aliasCount)
	return netip.AddrFrom4(address)
}

func (s *aliases) addressOf(name string) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if address, known := s.addresses[name]; known {
		return address
	}
	if s.given >= maxNames {
		oldest := aliasAddress(s.given - maxNames)
		delete(s.addresses, s.names[oldest])
		delete(s.names, oldest)
	}
	address := aliasAddress(s.given)
	s.given++
	s.addresses[name] = address
	s.names[address] = name
	return address
}

// nameOf returns the name that an address stands for, or else the address.
func (s *aliases) nameOf(address netip.Addr) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name, known := s.names[address]; known {
		return name
	}
	return address.String()
}

func (n *network) serveDNS(server *net.UDPConn) {
	var lookups errgroup.Group
	lookups.SetLimit(guest.MaxLookups)
	buffer := make([]byte, 512)
	for {
		size, client, err := server.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue
		}
		var parser dnsmessage.Parser
		header, err := parser.Start(buffer[:size])
		if err != nil || header.Response {
			continue
		}
		question, err := parser.Question()
		if err != nil {
			continue
		}
		lookups.Go(func() error {
			answer, err := n.answer(header, question)
			n.explain(socket{protocol: "udp", port: int(client.Port())}, err)
			if packet, err := answer.Pack(); err == nil {
				_, _ = server.WriteToUDPAddrPort(packet, client) // the client asks again
			}
			return nil
		})
	}
}

// answer has only IPv4 addresses to give, and troubles the host with no other question.
func (n *network) answer(query dnsmessage.Header, question dnsmessage.Question) (dnsmessage.Message, error) {
	answer := dnsmessage.Message{Questions: []dnsmessage.Question{question}, Header: dnsmessage.Header{
		ID: query.ID, Response: true, RecursionDesired: query.RecursionDesired, RecursionAvailable: true,
	}}
	if question.Type != dnsmessage.TypeA || question.Class != dnsmessage.ClassINET {
		return answer, nil
	}
	address, err := n.lookUp(strings.ToLower(strings.TrimSuffix(question.Name.String(), ".")))
	_, refused := errors.AsType[*protocol.Problem](err)
	switch {
	case refused:
		answer.RCode = dnsmessage.RCodeNameError
	case err != nil:
		answer.RCode = dnsmessage.RCodeServerFailure
	default:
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
