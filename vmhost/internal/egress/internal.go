package egress

import (
	"net/netip"
	"slices"
)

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

func prefixes(texts ...string) []netip.Prefix {
	var list []netip.Prefix
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

// internal reports whether an address is anything but another host on the public internet.
func internal(address netip.Addr, own []netip.Addr) bool {
	address = address.WithZone("").Unmap()
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return !address.Is4() && !globalIPv6.Contains(address) || slices.Contains(own, address) ||
		slices.ContainsFunc(internalRanges, func(p netip.Prefix) bool { return p.Contains(address) })
}
