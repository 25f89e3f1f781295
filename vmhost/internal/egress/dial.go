package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/berth-sh/berth/protocol"
)

const (
	lookupTimeout = 10 * time.Second
	// A host behind a proxy may have no resolver that answers.
	proxiedLookupTimeout = 2 * time.Second
	dialTimeout          = 30 * time.Second // shared by the addresses tried
	maxAddresses         = 4
)

// path is how to reach a target, once checked.
type path struct {
	to      target
	hops    []target // tried in order; addresses, unless a proxy is to resolve the name
	proxied bool
}

// find resolves a target and checks its addresses. A refusal comes with the address that caused it, if one did.
func (d *Dialer) find(ctx context.Context, to target) (path, netip.Addr, error) {
	found := path{to: to, proxied: d.proxy != nil && !d.noProxy.contain(to.entry())}
	addresses, fixed := d.hosts[to.name]
	if to.name == "" {
		addresses, fixed = []netip.Addr{to.address}, true
	}
	if !fixed {
		var err error
		addresses, err = d.resolve(ctx, to.name, found.proxied)
		if err != nil && (!found.proxied || localName(to.name)) {
			const format = "%s is allowed, but the host finds no address for it"
			return path{}, netip.Addr{}, protocol.ErrUnavailable.Errorf(format, to.name)
		}
	}
	own, err := d.ownAddresses()
	if err != nil {
		d.log.Error("cannot list the host's addresses, so no guest may connect", "error", err)
		return path{}, netip.Addr{}, protocol.AsProblem(err)
	}
	var closed netip.Addr
	for _, address := range addresses {
		hop := to.at(address.WithZone("").Unmap())
		if internal(hop.address, own) && !d.opened.contain(hop.entry()) {
			closed = hop.address
		} else if len(found.hops) < maxAddresses {
			found.hops = append(found.hops, hop)
		}
	}
	needsProxy := func(hop target) bool { return !d.noProxy.contain(hop.entry()) }
	if len(found.hops) > 0 && !slices.ContainsFunc(found.hops, needsProxy) {
		found.proxied = false
	}
	// A proxy's own rules go by name. It may then pick any of the addresses.
	byName := found.proxied && !fixed
	if closed.IsValid() && (byName || len(found.hops) == 0) {
		return path{}, closed, protocol.ErrNetworkDenied.Errorf(
			"%s is at an internal address, which only the operator can open, with egress.allow_internal", to)
	}
	if byName {
		found.hops = []target{to}
	}
	return found, netip.Addr{}, nil
}

func (d *Dialer) resolve(ctx context.Context, name string, proxied bool) ([]netip.Addr, error) {
	timeout := lookupTimeout
	if proxied {
		timeout = proxiedLookupTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// The dot keeps the host's search domains from making another name of it.
	addresses, err := d.lookUp(ctx, "ip", name+".")
	if err == nil && len(addresses) == 0 {
		err = errors.New("no address")
	}
	return addresses, err
}

func (d *Dialer) ownAddresses() ([]netip.Addr, error) {
	assigned, err := d.own()
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	var own []netip.Addr
	for _, address := range assigned {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own, nil
}

// connect returns a connection to the first hop that answers, and the address last tried. Its error is a problem.
func (d *Dialer) connect(ctx context.Context, p path) (conn net.Conn, address netip.Addr, err error) {
	for _, hop := range p.hops {
		attempt, cancel := context.WithTimeout(ctx, dialTimeout/time.Duration(len(p.hops)))
		if p.proxied {
			conn, err = d.tunnel(attempt, hop)
		} else {
			conn, err = d.dial(attempt, "tcp", hop.String())
		}
		cancel()
		address = hop.address
		if err == nil {
			return conn, address, nil
		}
	}
	return nil, address, protocol.ErrUnavailable.Errorf("%s is allowed, but cannot be reached: %s", p.to, reason(err))
}

// reason says why a dial failed, without the addresses of the operator's network.
func reason(err error) string {
	if refusal, ok := errors.AsType[proxyError](err); ok {
		return string(refusal)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return "no answer"
}
