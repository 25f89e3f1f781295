//go:build linux

package agent

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// waitingQueryBytes is room for about 2,000 queries that wait for their turn. A resolver repeats one that is lost.
const waitingQueryBytes = 1 << 20

// givenHostname matches the names that a machine has had, which its programs may remember after a fork.
var givenHostname = regexp.MustCompile(`^` + GivenHostname + `$`)

func (n *network) serveDNS(server *net.UDPConn) {
	_ = server.SetReadBuffer(waitingQueryBytes)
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
	if own, _ := os.Hostname(); strings.EqualFold(name, own) || givenHostname.MatchString(name) {
		return HostnameAddress, nil
	}
	var known guest.Resolved
	err := n.withHost(func(host *guest.Host) (err error) {
		known, err = host.Resolve(name)
		return err
	})
	if err != nil {
		return netip.Addr{}, err
	}
	return n.names.addressOf(name, known), nil
}
