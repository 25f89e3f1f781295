package settings

import (
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Unknown is a BERTH_ variable that nothing reads.
type Unknown struct {
	Variable string
	// Nearest is the known variable that is spelt most like it.
	Nearest string
}

// serviceLink matches the NAME=VALUE that Kubernetes sets for a service named berth, or berth-something.
var serviceLink = regexp.MustCompile(`^BERTH(_\w+)?_(SERVICE_HOST=|SERVICE_PORT(_\w+)?=|` +
	`PORT=(tcp|udp|sctp)://|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=)`)

// UnknownVariables returns the BERTH_ variables in environ that have a value, and are neither settings of the
// struct that config points to, nor among others, nor set by Kubernetes. One of others that ends in '_' is a prefix.
func UnknownVariables(config any, environ []string, others ...string) (unknown []Unknown) {
	var known, prefixes []string
	for _, s := range List(config) {
		known = append(known, s.Variable())
	}
	for _, other := range others {
		if strings.HasSuffix(other, "_") {
			prefixes = append(prefixes, other)
		} else {
			known = append(known, other)
		}
	}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		upper := strings.ToUpper(name)
		if !strings.HasPrefix(upper, "BERTH_") || strings.TrimSpace(value) == "" {
			continue
		}
		starts := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if slices.Contains(known, name) || slices.ContainsFunc(prefixes, starts) || serviceLink.MatchString(entry) {
			continue
		}
		edits := func(variable string) int { return levenshtein.ComputeDistance(upper, variable) }
		nearest := slices.MinFunc(known, func(a, b string) int { return edits(a) - edits(b) })
		unknown = append(unknown, Unknown{name, nearest})
	}
	return unknown
}
