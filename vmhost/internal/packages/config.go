package packages

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// Config is the setting packages. docs/reference/configuration.md describes each key.
type Config struct {
	Mode       string   `yaml:"mode" oneof:"offline allowed"`
	Registries []string `yaml:"registries" oneof:"pypi npm apt go crates"`

	Allow         []string `yaml:"allow"`
	Deny          []string `yaml:"deny"`
	RequireHashes bool     `yaml:"require_hashes"`

	Upstreams `yaml:",inline"`
	Tenants   map[string]Upstreams `yaml:"tenants"`
	CAFile    string               `yaml:"ca_file"`

	// These are patterns of module paths, as in GOPRIVATE.
	GoPrivate   []string `yaml:"go_private"`
	GoFetchFrom []string `yaml:"go_fetch_from"`

	// Zero is the default.
	CacheMiB int               `yaml:"cache_mib" min:"64" max:"100000000"`
	IndexTTL protocol.Duration `yaml:"index_ttl" min:"1s"`
}

// Upstreams says where each registry's packages come from.
type Upstreams struct {
	PyPI   Upstream `yaml:"pypi"`
	NPM    Upstream `yaml:"npm"`
	Apt    Upstream `yaml:"apt"`
	Go     Upstream `yaml:"go"`
	Crates Upstream `yaml:"crates"`
}

func (u Upstreams) byRegistry() map[string]Upstream {
	return map[string]Upstream{pypi: u.PyPI, npm: u.NPM, apt: u.Apt, golang: u.Go, crates: u.Crates}
}

// Upstream is a registry or a mirror of one. With no URL, it is the public one.
type Upstream struct {
	URL      string `yaml:"url" secret:"true"`
	Username string `yaml:"username"`
	Password string `yaml:"password" secret:"true"`
	Token    string `yaml:"token" secret:"true"`
	// FileHosts are the other origins to which its indexes and redirects may point.
	FileHosts []string `yaml:"file_hosts"`
	// Direct passes the proxy by.
	Direct bool `yaml:"direct"`
}

var modulePattern = regexp.MustCompile(`^[\w.~/*?\[\]^-]+$`)

// Check returns the first mistake in the lists.
func (c Config) Check() error {
	for _, pattern := range slices.Concat(c.GoPrivate, c.GoFetchFrom) {
		if _, err := path.Match(pattern, ""); err != nil || !modulePattern.MatchString(pattern) {
			return fmt.Errorf("go_private and go_fetch_from take the starts of module paths, "+
				"such as *.example.com or github.com/acme, not %.80q", pattern)
		}
	}
	_, err := parseLists("the operator's", c.Allow, c.Deny)
	return err
}

// Check returns the first mistake, without quoting a secret.
func (u Upstream) Check() error {
	basic := u.Username != "" || u.Password != ""
	if u.URL != "" {
		parsed, err := url.Parse(u.URL)
		if err != nil || !isWeb(parsed) || parsed.RawQuery != "" || parsed.Fragment != "" {
			const example = "https://mirror.example.com/simple"
			return errors.New("url must be an http or https URL with no query, such as " + example)
		}
		if parsed.User != nil && basic {
			return errors.New("give the username and password once, in url or beside it")
		}
		basic = basic || parsed.User != nil
	}
	if basic && u.Token != "" {
		return errors.New("give a token, or a username and password, not both")
	}
	for i, host := range u.FileHosts {
		if _, ok := parseOrigin(host); !ok {
			return fmt.Errorf("file_hosts[%d] must be like files.example.com, *.example.com or http://10.0.0.5:8080", i)
		}
	}
	return nil
}
