package frontend

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// Origin is where a page that uses Berth may be served from:
// "https://app.example.com", "https://*.example.com" or "*".
type Origin string

func (o Origin) Check() error {
	if o == "*" {
		return nil
	}
	u, err := url.Parse(strings.Replace(o.bare(), "://*.", "://any.", 1))
	hasHost := err == nil && u.Scheme != "" && u.Host != "" && !strings.Contains(u.Host, "*")
	if !hasHost || *u != (url.URL{Scheme: u.Scheme, Host: u.Host}) {
		return fmt.Errorf(`expected an origin such as "https://app.example.com" or "https://*.example.com", `+
			`with no path, or "*"; got %q`, string(o))
	}
	return nil
}

// bare is the origin as a browser would send it.
func (o Origin) bare() string {
	text := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(o))), "/")
	for scheme, port := range map[string]string{"http://": "80", "https://": "443"} {
		if rest, ok := strings.CutPrefix(text, scheme); ok {
			if _, given, _ := net.SplitHostPort(rest); given == port {
				return strings.TrimSuffix(text, ":"+port)
			}
		}
	}
	return text
}

func (o Origin) allows(origin string) bool {
	pattern := o.bare()
	origin = strings.ToLower(origin)
	scheme, domain, wild := strings.Cut(pattern, "://*.")
	inDomain := wild && strings.HasPrefix(origin, scheme+"://") && strings.HasSuffix(origin, "."+domain)
	return pattern == "*" || pattern == origin || inDomain
}

// CheckOrigin refuses the pages of an origin that is not allowed. A request with no origin is not from a page.
func (r *Router) CheckOrigin(origin string) error {
	if origin == "" || slices.ContainsFunc(r.origins, func(o Origin) bool { return o.allows(origin) }) {
		return nil
	}
	return protocol.ErrOriginNotAllowed.Errorf(
		"pages from %.200q may not use this gateway; add the origin to allowed_origins", origin)
}
