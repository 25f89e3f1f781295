// Package egress is the only way out of a guest.
//
// A [Dialer] knows what the host may reach. A [Filter] holds one session to its
// rules, and gives each connection one of three routes: straight to the server,
// through the broker that adds a credential, or to the package registry.
package egress

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"github.com/berth-sh/berth/protocol/cluster/certs"
)

// Config is the setting egress. docs/reference/configuration.md describes each key.
type Config struct {
	AllowInternal []string            `yaml:"allow_internal"`
	Hosts         map[string][]string `yaml:"hosts"`
	Proxy         string              `yaml:"proxy" secret:"true"`
	NoProxy       []string            `yaml:"no_proxy"`
	CAFile        string              `yaml:"ca_file"`
}

// Check returns the first mistake in the settings. It reads no file.
func (c Config) Check() error {
	_, err := c.dialer()
	return err
}

// Dialer is a host's way out, shared by its sessions.
type Dialer struct {
	opened  entries // the internal addresses that are not closed
	hosts   map[string][]netip.Addr
	proxy   *url.URL // or nil
	noProxy entries
	roots   *x509.CertPool // or nil for the system's
	log     *slog.Logger

	lookUp func(ctx context.Context, network, name string) ([]netip.Addr, error)
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	own    func() ([]net.Addr, error)
}

// New returns a dialer that uses the host's resolver and network.
func New(config Config, log *slog.Logger) (*Dialer, error) {
	d, err := config.dialer()
	if err != nil {
		return nil, fmt.Errorf("egress: %w", err)
	}
	if config.CAFile != "" {
		d.roots, err = certs.Roots(config.CAFile)
		if err != nil {
			return nil, fmt.Errorf("egress: ca_file: %w", err)
		}
	}
	d.log = log
	filterStandardLog()
	return d, nil
}

func (c Config) dialer() (*Dialer, error) {
	d := &Dialer{
		hosts:  map[string][]netip.Addr{},
		lookUp: net.DefaultResolver.LookupNetIP, dial: new(net.Dialer).DialContext, own: net.InterfaceAddrs,
	}
	for _, text := range c.AllowInternal {
		e, err := parseEntry(text)
		if err != nil || !e.prefix.IsValid() {
			const examples = `"10.1.0.0/16" or "10.1.2.3:5432"`
			return nil, fmt.Errorf("allow_internal: %.80q is not an address or a range, such as %s", text, examples)
		}
		d.opened = append(d.opened, e)
	}
	for key, texts := range c.Hosts {
		name, ok := plainName(strings.TrimSpace(key))
		if !ok || len(texts) == 0 || d.hosts[name] != nil {
			return nil, fmt.Errorf("hosts: %.80q must be a name, given once, with an address", key)
		}
		for _, text := range texts {
			address, err := netip.ParseAddr(strings.TrimSpace(text))
			if err != nil || address.Zone() != "" {
				return nil, fmt.Errorf("hosts: %s: %.80q is not an address", name, text)
			}
			d.hosts[name] = append(d.hosts[name], address.Unmap())
		}
	}
	for _, text := range c.NoProxy {
		text = strings.TrimSpace(text)
		if strings.HasPrefix(text, ".") {
			text = "*" + text
		}
		e, err := parseEntry(text)
		if err != nil {
			return nil, fmt.Errorf("no_proxy: %w", err)
		}
		d.noProxy = append(d.noProxy, e)
	}
	if c.Proxy != "" {
		proxy, err := url.Parse(c.Proxy)
		if err != nil || proxy.Scheme != "http" && proxy.Scheme != "https" || proxy.Hostname() == "" {
			return nil, errors.New("proxy must be a URL such as http://USER:PASSWORD@proxy.example.com:3128")
		}
		d.proxy = proxy
	}
	return d, nil
}
