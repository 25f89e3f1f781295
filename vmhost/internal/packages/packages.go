// Package packages is the pull-through cache through which guests install packages.
//
// A guest asks the public registries by their usual names, and a [Handler] answers in their place. It
// takes only a name and a version from a request. Where a file lies and what its hash is come from the
// upstream's own index, and the indexes that a guest sees name the public registries alone.
package packages

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/text"
)

const (
	pypi   = "pypi"
	npm    = "npm"
	apt    = "apt"
	golang = "go"
	crates = "crates"
)

var (
	registries = []string{pypi, npm, apt, golang, crates}
	// baseRegistries are those that a setting or a policy can open without naming them. Stored ones were written
	// with only these in mind, so the list must never grow.
	baseRegistries = []string{pypi, npm, apt}
)

const (
	defaultCacheMiB = 10 << 10
	defaultIndexTTL = time.Minute
	// parsers is how many indexes are in memory at once.
	parsers = 4
	// inspectors is how many packages are unpacked or hashed at once. That can be slow, and must hold up no index.
	inspectors = 4
)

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
type Cache struct {
	config              Config // with its defaults filled in
	lists               lists
	store               *store
	direct, proxied     *http.Transport
	parsing, inspecting chan struct{}
	// streamAfter is how long a request waits for a whole file before it starts to pass on what there is.
	// pip gives up on a silent server after 15 s.
	streamAfter time.Duration
	log         *slog.Logger
}

func New(config Config, env Environment) (*Cache, error) {
	if config.Mode == "" && env.Embedded {
		config.Mode = protocol.PackagesAllowed
	}
	config.Mode = cmp.Or(config.Mode, protocol.PackagesOffline)
	if len(config.GoFetchFrom) == 0 {
		config.GoFetchFrom = defaultGoFetchFrom
	}
	config.CacheMiB = cmp.Or(config.CacheMiB, defaultCacheMiB)
	config.IndexTTL = cmp.Or(config.IndexTTL, protocol.Duration(defaultIndexTTL))
	c := &Cache{
		config: config, streamAfter: 8 * time.Second,
		parsing: make(chan struct{}, parsers), inspecting: make(chan struct{}, inspectors),
		log: cmp.Or(env.Log, slog.New(slog.DiscardHandler)),
	}
	if err := c.prepare(env); err != nil {
		return nil, fmt.Errorf("packages: %w", err)
	}
	return c, nil
}

func (c *Cache) prepare(env Environment) (err error) {
	c.lists, err = parseLists("the operator's", c.config.Allow, c.config.Deny)
	if err != nil {
		return err
	}
	for _, upstreams := range append(slices.Collect(maps.Values(c.config.Tenants)), c.config.Upstreams) {
		for registry, upstream := range upstreams.byRegistry() {
			if err := upstream.Check(); err != nil {
				return fmt.Errorf("%s: %w", registry, err)
			}
		}
	}
	c.store = newStore(env.Dir, int64(c.config.CacheMiB)<<20, c.log)
	c.direct, c.proxied, err = newTransports(c.config.CAFile, env.Proxy)
	return err
}

// Close waits for the downloads under way to stop.
func (c *Cache) Close() {
	c.store.close()
	c.direct.CloseIdleConnections()
	c.proxied.CloseIdleConnections()
}

// ResolvePolicy returns the policy of a session that asked for that, or for nothing if nil. Its error is a problem.
func (c *Cache) ResolvePolicy(tenant string, asked *protocol.Packages) (protocol.Packages, error) {
	policy := *cmp.Or(asked, &protocol.Packages{})
	policy.Mode = cmp.Or(policy.Mode, c.config.Mode)
	policy.RequireHashes = policy.RequireHashes || c.config.RequireHashes
	for _, list := range []*[]string{&policy.Registries, &policy.Allow, &policy.Deny} {
		var trimmed []string
		for _, entry := range *list { // which a client may have taken straight from a file
			trimmed = append(trimmed, strings.TrimSpace(text.Decode(entry)))
		}
		*list = unique(trimmed)
	}
	if err := c.check(tenant, policy); err != nil {
		return protocol.Packages{}, err
	}
	return policy, nil
}

func (c *Cache) check(tenant string, policy protocol.Packages) error {
	invalid := protocol.ErrInvalidRequest
	allowed := policy.Mode == protocol.PackagesAllowed
	switch {
	case !allowed && policy.Mode != protocol.PackagesOffline:
		return invalid.Errorf(`packages.mode is %.40q: expected "offline" or "allowed"`, policy.Mode)
	case allowed && c.config.Mode == protocol.PackagesOffline:
		return errHostOffline
	case len(policy.Allow) > maxRules || len(policy.Deny) > maxRules:
		return invalid.Errorf("packages.allow and packages.deny may have %d entries each", maxRules)
	}
	for _, registry := range policy.Registries {
		if !slices.Contains(registries, registry) {
			return invalid.Errorf("packages.registries has %.40q: expected some of %s",
				registry, strings.Join(registries, ", "))
		}
		if allowed && !c.offers(tenant, registry) {
			return errNotOffered(registry)
		}
	}
	if _, err := parseLists("the session's", policy.Allow, policy.Deny); err != nil {
		return invalid.Errorf("packages: %v", err)
	}
	return nil
}

// offers reports whether the operator lets a tenant use the registry. One who mirrors all the base registries, and
// lists none, does not expect the host to reach a public one.
func (c *Cache) offers(tenant, registry string) bool {
	if len(c.config.Registries) > 0 {
		return slices.Contains(c.config.Registries, registry)
	}
	isPublic := func(registry string) bool {
		return c.config.byRegistry()[registry].URL == "" && c.config.Tenants[tenant].byRegistry()[registry].URL == ""
	}
	return !isPublic(registry) || slices.ContainsFunc(baseRegistries, isPublic)
}

var errHostOffline = protocol.ErrPackageDenied.Errorf(
	"packages are offline on this server; its operator can set packages.mode to allowed")

func errNotOffered(registry string) error {
	return protocol.ErrPackageDenied.Errorf(
		"this server does not offer %s packages; its operator can add %[1]s to packages.registries", registry)
}

// unique drops repeats, and keeps the order.
func unique(entries []string) (kept []string) {
	seen := map[string]bool{}
	for _, entry := range entries {
		if !seen[entry] {
			seen[entry] = true
			kept = append(kept, entry)
		}
	}
	return kept
}

// opens reports whether a session's own policy lets it use the registry.
func opens(policy protocol.Packages, registry string) bool {
	listed := len(policy.Registries) == 0 || slices.Contains(policy.Registries, registry)
	return policy.Mode == protocol.PackagesAllowed && listed
}

// Env returns the variables that the session's processes need for its policy to hold.
func Env(policy protocol.Packages) map[string]string {
	env := map[string]string{}
	if !opens(policy, pypi) {
		env["PIP_RETRIES"] = "0"
	}
	if !opens(policy, npm) {
		env["npm_config_fetch_retries"] = "0"
	}
	if !opens(policy, crates) {
		env["CARGO_NET_RETRY"] = "0"
	}
	if policy.RequireHashes {
		env["PIP_REQUIRE_HASHES"], env["UV_REQUIRE_HASHES"] = "1", "1"
	}
	return env
}
