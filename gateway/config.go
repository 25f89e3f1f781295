package gateway

import (
	"fmt"
	"time"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/gateway/internal/preview"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/certs"
)

// Config is a gateway's settings.
type Config struct {
	Listen         string            `yaml:"listen"`
	AllowedOrigins []frontend.Origin `yaml:"allowed_origins"`
	Heartbeat      protocol.Duration `yaml:"heartbeat" min:"100ms" max:"10m"`
	auth.Trust     `yaml:",inline"`
	Previews       preview.Config `yaml:"previews"`

	TLS                     certs.Pair        `yaml:"tls"`
	ShutdownDelay           protocol.Duration `yaml:"shutdown_delay" max:"5m"`
	MaxConnections          int               `yaml:"max_connections" min:"2" max:"1000000"`
	MaxAnonymousConnections int               `yaml:"max_anonymous_connections" min:"1" max:"65536"`
}

// DefaultConfig listens on loopback, and takes only Berth's own tokens and its own page.
func DefaultConfig() Config {
	return Config{
		Listen: "127.0.0.1:7681", Heartbeat: protocol.Duration(20 * time.Second),
		Previews: preview.DefaultConfig(), MaxConnections: 20000, MaxAnonymousConnections: 1024,
	}
}

// Check returns the first mistake that lies between settings.
func (c Config) Check() error {
	if c.MaxConnections <= c.MaxAnonymousConnections {
		return fmt.Errorf("max_connections must be more than max_anonymous_connections, which is %d",
			c.MaxAnonymousConnections)
	}
	return nil
}
