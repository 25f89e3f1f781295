package protocol

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"time"
)

// Network is where a session may connect to. The zero value is nowhere.
type Network struct {
	// Allow lists names ("example.com", "*.example.com"), addresses and ranges
	// ("203.0.113.0/24"), each with or without a port, or "*" for the whole public internet.
	Allow []string `json:"allow"`
}

// MaxNetworkEntries bounds [Network.Allow].
const MaxNetworkEntries = 256

// Refusal is something that a session tried and its policy refused.
type Refusal struct {
	At time.Time `json:"at"`
	// Target is a name, a host and port, or a package.
	Target string `json:"target"`
	// Detail says why, and how to allow it.
	Detail string `json:"detail"`
}

// Packages is what a session may install. In JSON, a mode alone stands for the whole.
type Packages struct {
	// Mode is "offline" or "allowed".
	Mode string `json:"mode"`
	// Registries is some of "pypi", "npm", "apt", "go" and "crates". Empty is all that the operator offers.
	Registries []string `json:"registries,omitempty"`
	// Allow, unless empty, lists the only packages that may be installed. Deny wins over it.
	// Only entries that start with "go:" or "crates:" allow anything of those two.
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
	// RequireHashes refuses what is not pinned by hash.
	RequireHashes bool `json:"require_hashes,omitempty"`
}

// The modes of [Packages].
const (
	PackagesOffline = "offline"
	PackagesAllowed = "allowed"
)

// UnmarshalJSON implements [json.Unmarshaler]. It refuses unknown fields: a misspelt deny would allow everything.
func (p *Packages) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var mode string
	if json.Unmarshal(data, &mode) == nil {
		if mode != PackagesOffline && mode != PackagesAllowed {
			return fmt.Errorf(`packages is %.40q: expected "offline", "allowed" or an object`, mode)
		}
		*p = Packages{Mode: mode}
		return nil
	}
	type fields Packages
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode((*fields)(p)); err != nil {
		return fmt.Errorf("packages: %w", err)
	}
	return nil
}

// PortSubprotocol may be offered on GET /v1/sessions/{id}/ports/{port}. A
// browser that sends its token as a subprotocol must offer it too.
const PortSubprotocol = "berth.port"

// PreviewParameter is the query parameter of a preview's link that holds its signature.
const PreviewParameter = "berth_preview"

// PreviewHostHeader sends a request for the gateway's own address to the preview with that host name.
const PreviewHostHeader = "Berth-Preview-Host"

// PreviewRequest is the body of POST /v1/sessions/{id}/previews.
type PreviewRequest struct {
	Port int `json:"port"`
	// TTL defaults to an hour.
	TTL Duration `json:"ttl,omitempty"`
	// PublicHost has the server see the preview's own address in every header, in place of localhost.
	PublicHost bool `json:"public_host,omitempty"`
}

// Preview is a link to one port of one session. Whoever has it can use that port.
type Preview struct {
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
	// DirectURL, with DirectHeaders, is the link for programs that cannot resolve the host name in URL.
	DirectURL     string            `json:"direct_url"`
	DirectHeaders map[string]string `json:"direct_headers"`
}

// ParsePort reads a TCP port, written in decimal with no sign and no leading zero.
func ParsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || text[0] == '0' {
		return 0, ErrInvalidRequest.Errorf("a port is a number from 1 to 65535, not %.40q", text)
	}
	return int(port), nil
}

// PortList is the body of GET /v1/sessions/{id}/ports: the TCP ports on which the guest listens, lowest first.
type PortList struct {
	Ports []int `json:"ports"`
}

// How long a request waits for a port unless it says, and at most.
const (
	DefaultPortWait = Duration(30 * time.Second)
	MaxPortWait     = Duration(10 * time.Minute)
)
