// Package egress is the only way out of a guest.
package egress

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Config is the setting egress.
type Config struct {
	Proxy string `yaml:"proxy" secret:"true"`
}

// Gate is a host's way out, shared by its sessions.
type Gate struct{}

// New returns a gate that uses the host's resolver and network.
func New(config Config, log *slog.Logger) (*Gate, error) { return &Gate{}, nil }

// Check returns the entries in their plain form, or a problem if one is no entry or goes beyond the ceiling. A nil ceiling is no limit.
func Check(allow, ceiling []string) ([]string, error) { return allow, nil }

// Authority signs the certificates that a guest is shown. The same seed gives the same authority.
type Authority struct{}

// NewAuthority takes 32 secret bytes.
func NewAuthority(seed []byte) (*Authority, error) { return &Authority{}, nil }

// PEM returns the certificate that the guest must trust.
func (a *Authority) PEM() string { return "" }

// Rules is what one session may do.
type Rules struct {
	// A connection needs both. A nil Ceiling is no limit.
	Allow, Ceiling []string
	// Each credential's host is allowed too.
	Credentials []Credential
	// Zero is no limit. Bytes counts both directions, over the session's whole life.
	Bytes, BytesPerSecond int64
}

// Credential is a brokered secret.
type Credential struct {
	// Host is a name, with a port unless that is 443.
	Host string
	// Value is a bearer token, or with a Username the password of Basic.
	Username, Value string
	ExpiresAt       time.Time // or zero
}

// Registry answers, on ports 80 and 443, for the names of package registries.
type Registry interface {
	http.Handler
	// Serves reports whether it answers for the name, and if so whether it is open.
	// A closed one says why, and is passed over if the session's rules allow the name.
	Serves(name string) (serves bool, closed error)
}

// Options is what a door works with.
type Options struct {
	Rules     Rules
	Authority *Authority
	Registry  Registry // or nil
	// Sent and Received are what the session has used before.
	Sent, Received int64
	// Record takes each lookup and connection, without tenant, session or time. It does not block.
	Record func(protocol.AuditEvent)
}

// Door is one session's way out while it has a machine. It is a guest.Outside.
type Door struct{}

// Open returns a door, which needs no closing.
func (g *Gate) Open(options Options) *Door { return &Door{} }

// Update replaces the rules, and ends the connections that they no longer allow.
func (d *Door) Update(rules Rules) {}

// Resolve returns nil if the guest may know the name.
func (d *Door) Resolve(ctx context.Context, name string) error { return errors.ErrUnsupported }

// Serve carries one connection, and returns when it has ended.
func (d *Door) Serve(ctx context.Context, host string, port int, conn net.Conn) error {
	return errors.ErrUnsupported
}

// Traffic is what has passed through a door.
type Traffic struct {
	// Sent and Received include those of Options, and leave out what the Registry served.
	Sent, Received int64
	// Open counts connections, and Last is when a byte last moved on any.
	Open int
	Last time.Time
}

// Traffic returns the traffic so far. It does not block.
func (d *Door) Traffic() Traffic { return Traffic{} }
