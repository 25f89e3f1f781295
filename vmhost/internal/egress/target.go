package egress

import (
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// target is where a connection goes: a name or an address, never both.
type target struct {
	name    string
	address netip.Addr
	port    int
}

// parseTarget reports false if host is neither a name nor an address without a zone.
func parseTarget(host string, port int) (target, bool) {
	if address, err := netip.ParseAddr(host); err == nil {
		return target{address: address.Unmap(), port: port}, address.Zone() == ""
	}
	name, ok := plainName(host)
	return target{name: name, port: port}, ok
}

// parseAuthority reads the value of a Host header. The port is 443 unless given.
func parseAuthority(text string) (target, bool) {
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return parseTarget(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), 443)
	}
	port, valid := parsePort(digits)
	to, ok := parseTarget(host, port)
	return to, ok && valid
}

func parsePort(digits string) (int, bool) {
	port, err := strconv.ParseUint(digits, 10, 16)
	return int(port), err == nil && port > 0
}

func (t target) host() string {
	if t.name != "" {
		return t.name
	}
	return t.address.String()
}

func (t target) String() string { return net.JoinHostPort(t.host(), strconv.Itoa(t.port)) }

// at returns the same port of an address.
func (t target) at(address netip.Addr) target { return target{address: address, port: t.port} }

var (
	labels = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}$`)
	// Some resolvers read such names as addresses: 2130706433, 0x7f.1, 0177.0.0.1.
	endsInNumber = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// plainName returns a name in lower-case ASCII and without a final dot.
func plainName(name string) (string, bool) {
	if len(name) > maxEntryBytes {
		return "", false
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := idna.Lookup.ToASCII(name)
		if err != nil {
			return "", false
		}
		name = ascii
	}
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	return name, len(name) <= 253 && labels.MatchString(name) && !endsInNumber.MatchString(name)
}
