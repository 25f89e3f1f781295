package e2b

import (
	"context"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"
	"golang.org/x/net/http/httpguts"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	everywhere   = "0.0.0.0/0"
	maxHostBytes = 255
)

// outbound is the part of a sandbox's network that can be changed.
type outbound struct {
	AllowOut []string `json:"allowOut"`
	DenyOut  []string `json:"denyOut"`

	Rules       map[string][]any `json:"rules,omitempty"`
	EgressProxy map[string]any   `json:"egressProxy,omitempty"`
	DNSServers  []string         `json:"dnsServers,omitempty"`
}

type network struct {
	outbound
	AllowPublicTraffic *bool  `json:"allowPublicTraffic"`
	MaskRequestHost    string `json:"maskRequestHost,omitempty"`

	ExposeLocalhostPorts *bool `json:"exposeLocalhostPorts,omitempty"`
	HTTPSPorts           []int `json:"httpsPorts,omitempty"`
}

// networkOf shows an allow-list in E2B's terms.
func networkOf(box sandbox) network {
	return network{
		outbound:           outbound{AllowOut: append([]string{}, box.Network.Allow...), DenyOut: []string{everywhere}},
		AllowPublicTraffic: new(!box.options.Private), MaskRequestHost: box.options.Host,
	}
}

func (n network) check() error {
	host := strings.ReplaceAll(n.MaskRequestHost, "${PORT}", "1")
	switch {
	case isFalse(n.ExposeLocalhostPorts):
		return wire.Unsupported("hiding ports that are bound to localhost", "set allowPublicTraffic to false")
	case len(n.HTTPSPorts) > 0:
		return wire.Unsupported("servers that speak TLS (httpsPorts)", "serve plain HTTP in the sandbox")
	case len(n.MaskRequestHost) > maxHostBytes || !httpguts.ValidHostHeader(host):
		return protocol.ErrInvalidRequest.Errorf("maskRequestHost must be a host name of up to %d bytes", maxHostBytes)
	}
	return nil
}

// egress returns the way out in Berth's terms. The internet is the operator's default, to which allowOut adds
// within the operator's ceiling. Without it, allowOut is all, and the package registries are closed too.
func (o outbound) egress(ctx context.Context, caller *backend.Caller, internet *bool) (*cluster.Egress, error) {
	switch {
	case len(o.Rules) > 0:
		return nil, wire.Unsupported("network rules", "its own API has brokered secrets, which add headers")
	case len(o.EgressProxy) > 0:
		return nil, wire.Unsupported("a proxy for one sandbox", "an operator sets one for the hosts")
	case len(o.DNSServers) > 0:
		return nil, wire.Unsupported("dnsServers", "the host looks up every name")
	}
	egress := &cluster.Egress{Packages: protocol.PackagesOffline}
	if !isFalse(internet) && !slices.Contains(o.DenyOut, everywhere) {
		var err error
		if egress, err = caller.DefaultEgress(ctx); err != nil {
			return nil, err
		}
		// At E2B allowOut wins over denyOut, so only the defaults could need an exception.
		if len(o.DenyOut) > 0 && len(egress.Allow) > 0 {
			return nil, wire.Unsupported("exceptions to its allow-list", "deny "+everywhere+", and list what to allow")
		}
	}
	for _, entry := range o.AllowOut {
		if entry == everywhere {
			entry = "*"
		}
		egress.Allow = append(egress.Allow, entry)
	}
	return egress, nil
}

func updateNetwork(c echo.Context, box sandbox) error {
	ctx := c.Request().Context()
	var body struct {
		outbound
		AllowInternetAccess *bool `json:"allow_internet_access"`
	}
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	egress, err := body.egress(ctx, box.caller, body.AllowInternetAccess)
	if err != nil {
		return err
	}
	options := box.options
	options.NoInternet = isFalse(body.AllowInternetAccess)
	change := protocol.UpdateRequest{Network: &protocol.Network{Allow: egress.Allow}, Packages: egress.Packages}
	return wire.Done(c, box.update(ctx, options, change))
}
