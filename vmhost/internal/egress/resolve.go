package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// guestLookupTimeout is less than a guest's resolver waits. A connection asks again, with more patience.
const guestLookupTimeout = 3 * time.Second

// Resolve fails unless the guest may know the name, and only then looks it up. It returns the name's public IPv4
// addresses, or that it has only internal ones. It returns neither if only a connection can tell.
func (f *Filter) Resolve(ctx context.Context, name string) (public []netip.Addr, internal bool, err error) {
	plain, ok := plainName(name)
	if !ok {
		quoted := fmt.Sprintf("%.80q", name)
		return nil, false, f.refuse(protocol.AuditLookup, quoted, denied("%s is not a host name", quoted))
	}
	if err := f.policy.Load().resolve(plain, time.Now()); err != nil {
		return nil, false, f.refuse(protocol.AuditLookup, plain, err)
	}
	if serves, closed := f.registry.Serves(plain); serves && closed == nil {
		return nil, false, nil
	}
	addresses, err := f.dialer.addressesOf(ctx, plain)
	if err != nil {
		f.record(protocol.AuditEvent{
			Kind: protocol.AuditLookup, Name: plain, Result: protocol.ResultFailed,
			Detail: protocol.AsProblem(err).Detail,
		})
		return nil, false, f.masked(err)
	}
	return f.dialer.reveal(addresses)
}

// addressesOf fails only for a name that does not exist. Behind a proxy, that is the proxy's to say.
func (d *Dialer) addressesOf(ctx context.Context, name string) ([]netip.Addr, error) {
	if addresses, fixed := d.hosts[name]; fixed || d.proxy != nil {
		return addresses, nil
	}
	addresses, err := d.resolve(ctx, name, guestLookupTimeout)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		return nil, noAddress(name)
	}
	return addresses, nil
}

// reveal keeps the addresses of the operator's network from the guest.
func (d *Dialer) reveal(addresses []netip.Addr) (public []netip.Addr, onlyInternal bool, err error) {
	own, err := d.own()
	if err != nil {
		return nil, false, err
	}
	onlyInternal = len(addresses) > 0
	for _, address := range addresses {
		if internal(address, own) {
			continue
		}
		onlyInternal = false
		if address.Unmap().Is4() && len(public) < maxAddresses {
			public = append(public, address.Unmap())
		}
	}
	return public, onlyInternal, nil
}

// Choose returns where a connection to an address goes, which a lookup of the name gave.
// That is the name, unless only the address is allowed.
func (f *Filter) Choose(name string, address netip.Addr, port int) string {
	if !f.allows(target{name: name, port: port}) && f.allows(target{address: address, port: port}) {
		return address.String()
	}
	return name
}

func (f *Filter) allows(to target) bool {
	_, err := f.policy.Load().route(to, time.Now())
	return err == nil
}
