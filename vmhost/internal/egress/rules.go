package egress

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Rules is what one session may do.
type Rules struct {
	// A connection needs both. A nil Ceiling is no limit.
	Allow, Ceiling []string
	// Each credential's host is allowed too, within the Ceiling.
	Credentials []Credential
	// Zero is no limit. Bytes counts both directions, over the session's whole life.
	Bytes, BytesPerSecond int64
}

// Registry answers, on ports 80 and 443, for the names of package registries.
type Registry interface {
	http.Handler
	// Serves reports whether it answers for the name, and if so whether it is open.
	// A closed one says why in a problem, and is passed over if the session's rules allow the name.
	Serves(name string) (serves bool, closed error)
}

// route is the way that an allowed connection takes.
type route int

const (
	direct route = iota + 1
	brokered
	toRegistry
)

// policy is [Rules], parsed. It never changes.
type policy struct {
	allow, ceiling entries
	credentials    []credential
	spellings      [][]byte // of the credentials, to mask
	registry       Registry
}

type credential struct {
	Credential
	to target
}

func newPolicy(rules Rules, registry Registry) *policy {
	p := &policy{allow: parseEntries(rules.Allow), ceiling: parseCeiling(rules.Ceiling), registry: registry}
	for _, given := range rules.Credentials {
		if to, ok := parseAuthority(given.Host); ok {
			given.Value = strings.TrimSpace(given.Value)
			p.credentials = append(p.credentials, credential{given, to})
		}
	}
	p.spellings = spellings(p.credentials)
	return p
}

// credentialsFor returns those of the target that have not expired.
func (p *policy) credentialsFor(to target, now time.Time) (live []Credential) {
	for _, c := range p.credentials {
		if c.to == to && (c.ExpiresAt.IsZero() || now.Before(c.ExpiresAt)) {
			live = append(live, c.Credential)
		}
	}
	return live
}

// route decides on a connection. Its error is a problem.
func (p *policy) route(to target, now time.Time) (route, error) {
	serves, closed := p.registry.Serves(to.name)
	hasCredential := len(p.credentialsFor(to, now)) > 0
	within := p.ceiling.contain(to.entry())
	switch {
	case serves && closed == nil && (to.port == 80 || to.port == 443):
		return toRegistry, nil
	case serves && closed == nil:
		return 0, denied("%s is a package registry, which is served only on ports 80 and 443", to.name)
	case within && hasCredential:
		return brokered, nil
	case within && p.allow.contain(to.entry()):
		return direct, nil
	case serves:
		return 0, closed
	}
	return 0, notAllowed(to.entry(), within)
}

// listsAddress reports whether an entry other than a wildcard allows the target's address.
func (p *policy) listsAddress(to target) bool {
	return slices.ContainsFunc(p.allow, func(e entry) bool { return e.prefix.IsValid() && e.contains(to.entry()) })
}

// resolve returns nil if some port of the name has a route, and otherwise a problem.
func (p *policy) resolve(name string, now time.Time) error {
	// Ports that nothing names are all alike, so one of them stands for the rest.
	ports := []int{0, 443}
	for _, e := range slices.Concat(p.allow, p.ceiling) {
		ports = append(ports, e.port)
	}
	for _, c := range p.credentials {
		ports = append(ports, c.to.port)
	}
	slices.Sort(ports)
	within := false
	for _, port := range slices.Compact(ports) {
		to := target{name: name, port: port}
		if _, err := p.route(to, now); err == nil {
			return nil
		}
		within = within || p.ceiling.contain(to.entry())
	}
	if _, closed := p.registry.Serves(name); closed != nil {
		return closed
	}
	return notAllowed(entry{name: name}, within)
}

func denied(format string, args ...any) error {
	return protocol.ErrNetworkDenied.Errorf(format, args...)
}

func notAllowed(what entry, withinCeiling bool) error {
	if !withinCeiling {
		return denied("%s is beyond the tenant's max_network, so only the operator can allow it", what)
	}
	return denied("%s is not in this session's allow-list; "+
		"allow it with `berth create --allow %[1]s`, or with `berth update ID --allow %[1]s` while it runs", what)
}
