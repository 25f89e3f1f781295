package egress

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/text"
)

const maxEntryBytes = 1024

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

// entry is one item of an allow-list. With neither name nor prefix it is "*".
type entry struct {
	name   string // "example.com", or ".example.com" for all below it
	prefix netip.Prefix
	port   int // or zero for any
}

// Check returns the entries in their plain form, or a problem if one is no entry or goes beyond the ceiling.
// A nil ceiling is no limit.
func Check(allow, ceiling []string) ([]string, error) {
	if len(allow) > protocol.MaxNetworkEntries {
		return nil, protocol.ErrLimitExceeded.Errorf(
			"network.allow has %d entries; the limit is %d", len(allow), protocol.MaxNetworkEntries)
	}
	most := parseCeiling(ceiling)
	plain := []string{}
	for _, text := range allow {
		e, err := parseEntry(text)
		if err != nil {
			return nil, protocol.ErrInvalidRequest.Errorf("network.allow: %v", err)
		}
		if !most.contain(e) {
			return nil, protocol.ErrLimitExceeded.Errorf(
				"network.allow: %s goes beyond the tenant's max_network, which allows %s", e, most)
		}
		if !slices.Contains(plain, e.String()) {
			plain = append(plain, e.String())
		}
	}
	return plain, nil
}

func parseEntry(given string) (entry, error) {
	given = strings.TrimSpace(text.Decode(given)) // a client may have taken it straight from a file
	if len(given) > maxEntryBytes {
		return entry{}, fmt.Errorf("%.80q... is too long", given)
	}
	if strings.Contains(given, "://") {
		// Only the host is quoted, since a URL may hold a password.
		if link, err := url.Parse(given); err == nil && link.Host != "" {
			return entry{}, fmt.Errorf("an entry is not a URL; give only the host, as in %.80q", link.Host)
		}
		return entry{}, fmt.Errorf("an entry is not a URL; give only the host, as in %q", "example.com")
	}
	if e, ok := parseHosts(given); ok {
		return e, nil
	}
	colon := max(0, strings.LastIndexByte(given, ':'))
	e, ok := parseHosts(given[:colon])
	if !ok {
		const examples = `"example.com", "*.example.com:443", "203.0.113.7", "203.0.113.0/24", "[2001:db8::1]:22"`
		return entry{}, fmt.Errorf(`%.80q is not like %s or "*"`, given, examples)
	}
	e.port, ok = parsePort(given[colon+1:])
	if !ok {
		return entry{}, fmt.Errorf("the port of %.80q must be a number from 1 to 65535, with nothing after it", given)
	}
	return e, nil
}

// parseHosts reads an entry that has no port.
func parseHosts(text string) (entry, bool) {
	if text == "*" {
		return entry{}, true
	}
	if parent, wild := strings.CutPrefix(text, "*."); wild {
		name, ok := plainName(parent)
		return entry{name: "." + name}, ok
	}
	if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
		inner, length, closed := strings.Cut(inner, "]")
		if !closed || !strings.Contains(inner, ":") || length != "" && length[0] != '/' {
			return entry{}, false
		}
		text = inner + length
	}
	if prefix, err := netip.ParsePrefix(text); err == nil {
		if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		return entry{prefix: prefix.Masked()}, true
	}
	to, ok := parseTarget(text, 0)
	return to.entry(), ok
}

// entry returns the entry that allows only t.
func (t target) entry() entry {
	if t.name != "" {
		return entry{name: t.name, port: t.port}
	}
	return entry{prefix: netip.PrefixFrom(t.address, t.address.BitLen()), port: t.port}
}

func (e entry) String() string {
	text := "*"
	switch {
	case strings.HasPrefix(e.name, "."):
		text += e.name
	case e.name != "":
		text = e.name
	case e.prefix.IsSingleIP():
		text = e.prefix.Addr().String()
	case e.prefix.IsValid():
		text = e.prefix.String()
	}
	if e.port == 0 {
		return text
	}
	if strings.Contains(text, ":") {
		text = "[" + text + "]"
	}
	return text + ":" + strconv.Itoa(e.port)
}

// contains reports whether e allows all that other does.
func (e entry) contains(other entry) bool {
	switch {
	case e.port != 0 && e.port != other.port:
		return false
	case strings.HasPrefix(e.name, "."):
		return strings.HasSuffix(other.name, e.name)
	case e.name != "":
		return other.name == e.name
	case e.prefix.IsValid():
		return e.prefix.Bits() <= other.prefix.Bits() && e.prefix.Contains(other.prefix.Addr())
	}
	return true
}

type entries []entry

// parseEntries leaves out what is no entry, which so allows nothing.
func parseEntries(texts []string) (list entries) {
	for _, text := range texts {
		if e, err := parseEntry(text); err == nil {
			list = append(list, e)
		}
	}
	return list
}

func parseCeiling(texts []string) entries {
	if texts == nil {
		return entries{{}}
	}
	return parseEntries(texts)
}

func (list entries) contain(other entry) bool {
	return slices.ContainsFunc(list, func(e entry) bool { return e.contains(other) })
}

// String names the first few.
func (list entries) String() string {
	const shown = 8
	var texts []string
	for _, e := range list[:min(shown, len(list))] {
		texts = append(texts, e.String())
	}
	if len(list) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(texts, ", "), len(list)-shown)
	}
	return cmp.Or(strings.Join(texts, ", "), "nothing")
}
