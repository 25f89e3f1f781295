// Package packages is the pull-through cache through which guests install packages.
package packages

import (
	"log/slog"
	"net/http"

	"github.com/berth-sh/berth/protocol"
)

// Config is the setting packages.
type Config struct {
	Mode string `yaml:"mode" oneof:"offline allowed"`
}

// Environment is what a cache is given beside its settings.
type Environment struct {
	// Dir is the cache's own folder.
	Dir string
	// Embedded is true in berth up, where the public registries are allowed unless the settings say otherwise.
	Embedded bool
	// Proxy is the URL of the operator's upstream proxy, or empty.
	Proxy string
	Log   *slog.Logger
}

// Cache is shared by a host's sessions.
type Cache struct{}

// New returns a cache.
func New(config Config, env Environment) (*Cache, error) { return &Cache{}, nil }

// Close waits for the downloads under way to stop.
func (c *Cache) Close() {}

// Settle returns the policy of a session that asks for that, or for the default if it is nil. Its error is a problem.
func (c *Cache) Settle(tenant string, asked *protocol.Packages) (protocol.Packages, error) {
	return protocol.Packages{Mode: protocol.PackagesOffline}, nil
}

// Options describes one session.
type Options struct {
	Tenant string
	Policy protocol.Packages
	// Limit, unless zero, bounds the bytes served over the session's whole life. Used is how many were served before.
	Limit, Used int64
	// Record takes each attempt, without tenant, session or time. It does not block.
	Record func(protocol.AuditEvent)
}

// Counter serves one session. It is an egress.Registry.
type Counter struct{}

// Open returns a counter, which needs no closing.
func (c *Cache) Open(options Options) *Counter { return &Counter{} }

// Serves reports whether the name is a registry's, and if so why the session cannot use it.
func (c *Counter) Serves(name string) (serves bool, closed error) { return false, nil }

func (c *Counter) ServeHTTP(w http.ResponseWriter, r *http.Request) {}

// Used returns the bytes served so far, those of Options included.
func (c *Counter) Used() int64 { return 0 }

// Env returns the variables that the session's processes need for its policy to hold.
func Env(policy protocol.Packages) map[string]string { return nil }
