package packages

import (
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/berth-sh/berth/protocol"
)

const (
	pypiHost        = "pypi.org"
	pypiFilesHost   = "files.pythonhosted.org"
	npmHost         = "registry.npmjs.org"
	goHost          = "proxy.golang.org"
	cratesHost      = "index.crates.io"
	cratesFilesHost = "static.crates.io"
)

var registryByHost = map[string]string{
	pypiHost: pypi, pypiFilesHost: pypi,
	npmHost: npm, "registry.yarnpkg.com": npm,
	"deb.debian.org": apt, "security.debian.org": apt, "archive.ubuntu.com": apt, "security.ubuntu.com": apt,
	goHost:     golang,
	cratesHost: crates, cratesFilesHost: crates,
}

const (
	// requestsAtOnce are served for one session. More wait their turn.
	requestsAtOnce = 16
	maxPathBytes   = 1024
)

// Options describes one session.
type Options struct {
	Tenant string
	Policy protocol.Packages
	// Limit, unless zero, bounds the bytes served over the session's whole life. Used is how many were served before.
	Limit, Used int64
	// Record takes each attempt, without tenant, session or time. It does not block.
	Record func(protocol.AuditEvent)
}

// Handler serves one session. It is an egress.Registry.
type Handler struct {
	cache   *Cache
	options Options
	rules   ruleSet
	// unreadable closes every registry, if the session's stored lists cannot be read.
	unreadable error
	slots      chan struct{}

	mu    sync.Mutex
	used  int64
	limit int64
	mode  string
}

// Open returns a handler, which needs no closing.
func (c *Cache) Open(options Options) *Handler {
	handler := &Handler{
		cache: c, options: options, used: options.Used, limit: options.Limit, mode: options.Policy.Mode,
		slots: make(chan struct{}, requestsAtOnce),
	}
	own, err := parseLists("the session's", options.Policy.Allow, options.Policy.Deny)
	if err != nil {
		handler.unreadable = protocol.ErrPackageDenied.Errorf("packages are closed: %v", err)
	}
	requireHashes := options.Policy.RequireHashes || c.config.RequireHashes
	handler.rules = ruleSet{lists: []lists{c.lists, own}, requireHashes: requireHashes}
	return handler
}

// Serves reports whether the name is a registry's, and if so why the session cannot use it.
func (c *Handler) Serves(name string) (serves bool, closed error) {
	registry, serves := registryByHost[plainHost(name)]
	if !serves {
		return false, nil
	}
	return true, c.closed(registry)
}

func (c *Handler) closed(registry string) error {
	policy := c.options.Policy
	c.mu.Lock()
	policy.Mode = c.mode
	c.mu.Unlock()
	switch {
	case c.cache.config.Mode == protocol.PackagesOffline:
		return errHostOffline
	case !c.cache.offers(c.options.Tenant, registry):
		return errNotOffered(registry)
	case policy.Mode != protocol.PackagesAllowed:
		return protocol.ErrPackageDenied.Errorf("packages are offline in this session; "+
			"to install from %s, create one with `berth create --packages allowed`", registry)
	case !opens(policy, registry):
		return protocol.ErrPackageDenied.Errorf("%s is not among this session's packages.registries (%s)",
			registry, strings.Join(policy.Registries, ", "))
	case c.unreadable != nil:
		return c.unreadable
	}
	return c.rules.checkRegistry(registry)
}

func plainHost(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

func (c *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	registry, serves := registryByHost[plainHost(r.Host)]
	if !serves {
		http.Error(w, "Berth: that name is no package registry's", http.StatusMisdirectedRequest)
		return
	}
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-r.Context().Done():
		return
	}
	x := &exchange{Handler: c, w: w, r: r, ctx: r.Context(), registry: registry}
	x.finish(x.serve())
}

// Used returns the bytes served so far, those of Options included.
func (c *Handler) Used() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.used
}

// checkRoom refuses a number of bytes that would take the session past its limit.
func (c *Handler) checkRoom(bytes int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checkTotal(c.used + bytes)
}

// SetLimit replaces that of the options.
func (c *Handler) SetLimit(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = bytes
}

// SetMode replaces that of the options' policy.
func (c *Handler) SetMode(mode string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mode = mode
}

// charge counts bytes, unless it refuses them.
func (c *Handler) charge(bytes int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkTotal(c.used + bytes); err != nil {
		return err
	}
	c.used += bytes
	return nil
}

// chargeUnsent counts bytes that were fetched for the session and that it did not take, as far as its limit goes.
func (c *Handler) chargeUnsent(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.checkTotal(c.used+bytes) != nil {
		bytes = max(0, c.limit-c.used)
	}
	c.used += bytes
}

// checkTotal needs the lock.
func (c *Handler) checkTotal(total int64) error {
	if limit := c.limit; limit > 0 && total > limit {
		const format = "that would take the session past its limit of %d MiB of packages (limits.packages_mib)"
		return refused(format, limit>>20)
	}
	return nil
}
