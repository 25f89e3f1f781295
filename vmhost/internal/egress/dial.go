package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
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
		timeout := lookupTimeout
		if found.proxied {
			timeout = proxiedLookupTimeout
		}
		var err error
		addresses, err = d.resolve(ctx, to.name, timeout)
		if err != nil && (!found.proxied || localName(to.name)) {
			return path{}, netip.Addr{}, noAddress(to.name)
		}
	}
	own, err := d.own()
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
		return path{}, closed, denied(
			"%s is at an internal address, which only the operator can open, with egress.allow_internal", to)
	}
	if byName {
		found.hops = []target{to}
	}
	return found, netip.Addr{}, nil
}

func noAddress(name string) error {
	return protocol.ErrUnavailable.Errorf("%s is allowed, but the host finds no address for it", name)
}

func (d *Dialer) resolve(ctx context.Context, name string, timeout time.Duration) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// The dot keeps the host's search domains from making another name of it.
	addresses, err := d.lookUp(ctx, "ip", name+".")
	if err == nil && len(addresses) == 0 {
		err = errors.New("no address")
	}
	return addresses, err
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

// Transport is for requests that the host makes to an address that a tenant has named.
// It reaches no more than a guest that may connect anywhere. The caller closes its idle connections.
func (d *Dialer) Transport() *http.Transport {
	return &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: d.roots}, TLSHandshakeTimeout: dialTimeout,
		ResponseHeaderTimeout: time.Minute, MaxResponseHeaderBytes: 256 << 10,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			to, ok := parseAuthority(address)
			if !ok {
				return nil, denied("%.80q is not a host name or a plain address with a port", address)
			}
			found, _, err := d.find(ctx, to)
			if err != nil {
				return nil, err
			}
			conn, _, err := d.connect(ctx, found)
			return conn, err
		},
	}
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

var (
	// internalRanges are IANA's special-purpose ranges that the public internet does not reach.
	internalRanges = prefixes(
		"0.0.0.0/8", "127.0.0.0/8", // this host
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", // private, and carriers' NAT
		"169.254.0.0/16", "168.63.129.16/32", // link-local with most clouds' metadata, and Azure's
		"192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", // protocols, 6to4 relays, benchmarks
		"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20", // documentation
		"224.0.0.0/3",            // multicast, reserved and broadcast
		"2001::/23", "2002::/16", // Teredo among other protocols, and 6to4
	)
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

// internal reports whether an address is anything but another host on the public internet.
func internal(address netip.Addr, own []net.Addr) bool {
	address = address.WithZone("").Unmap()
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	isOwn := func(assigned net.Addr) bool {
		prefix, err := netip.ParsePrefix(assigned.String())
		return err == nil && prefix.Addr().Unmap() == address
	}
	return !address.Is4() && !globalIPv6.Contains(address) || slices.ContainsFunc(own, isOwn) ||
		slices.ContainsFunc(internalRanges, func(p netip.Prefix) bool { return p.Contains(address) })
}
