package preview

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol/cluster"
)

// Config is how previews are reached.
type Config struct {
	Domain         Domain `yaml:"domain"`
	Scheme         string `yaml:"scheme" oneof:"auto http https"`
	Port           int    `yaml:"port" min:"0" max:"65535"`
	ServiceWorkers bool   `yaml:"service_workers"`
}

// DefaultConfig suits one computer: browsers and curl take every name under localhost for loopback.
func DefaultConfig() Config { return Config{Domain: "localhost", Scheme: "auto"} }

// Domain is what follows a preview's own label in its host name.
type Domain string

var domainPattern = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

func (d Domain) Check() error {
	const longest = 253 - 64 // leaves room for a label
	if !domainPattern.MatchString(d.Name()) || len(d.Name()) > longest {
		return fmt.Errorf(`expected a domain name such as "preview.example.net", `+
			`with no scheme, port or "*."; got %.200q`, string(d))
	}
	return nil
}

// Name is the domain as host names spell it.
func (d Domain) Name() string {
	return strings.Trim(strings.ToLower(strings.TrimSpace(string(d))), ".")
}

// A session's id has a '_', which a certificate's name cannot. Links spell it '-', and both are served.
var labelPattern = regexp.MustCompile(`^([0-9]+)-s[-_]([^.]*)$`)

func (c Config) hostname(session string, port int) string {
	return fmt.Sprintf("%d-%s.%s", port, cluster.SessionLabel(session), c.Domain.Name())
}

// target is the session and the port that a host name speaks of. They need not be valid.
type target struct{ session, port string }

// target reports false for a host, with or without a port, that is no preview's.
func (c Config) target(host string) (target, bool) {
	label, inDomain := strings.CutSuffix(strings.TrimSuffix(hostname(host), "."), "."+c.Domain.Name())
	if match := labelPattern.FindStringSubmatch(label); inDomain && match != nil {
		return target{session: "s_" + match[2], port: match[1]}, true
	}
	return target{}, false
}

func hostname(host string) string { return strings.ToLower((&url.URL{Host: host}).Hostname()) }

// origin returns the origin with this host name, as whoever sent r reaches it.
func (c Config) origin(r *http.Request, name string) url.URL {
	scheme, port := c.Scheme, ""
	if scheme == "auto" {
		scheme, port = frontend.SchemeOf(r), (&url.URL{Host: r.Host}).Port()
	}
	if c.Port != 0 {
		port = strconv.Itoa(c.Port)
	}
	if usual := usualPort(scheme); cmp.Or(port, usual) != usual {
		name = net.JoinHostPort(name, port)
	}
	return url.URL{Scheme: scheme, Host: name}
}

// pattern returns the origin of any preview, as whoever sent r reaches it.
func (c Config) pattern(r *http.Request) cluster.PreviewOrigin {
	origin := c.origin(r, cluster.PreviewLabel+"."+c.Domain.Name())
	return cluster.PreviewOrigin(origin.Scheme + "://" + origin.Host)
}

func usualPort(scheme string) string {
	if scheme == "https" {
		return "443"
	}
	return "80"
}
