package packages

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/certs"
)

var publicURLs = map[string]string{
	pypi: "https://" + pypiHost + "/simple", npm: "https://" + npmHost,
	golang: "https://" + goHost, crates: "https://" + cratesHost,
}

// publicFileHosts are the other hosts that each public registry needs. Go's proxy redirects to its large files.
var publicFileHosts = map[string][]string{
	pypiHost: {pypiFilesHost}, goHost: {sumDBHost, "storage.googleapis.com"}, cratesHost: {cratesFilesHost},
}

// An upstream is where one tenant's packages of one registry come from.
type upstream struct {
	base *url.URL // with no credentials
	// scope is part of the key of all that is fetched from it.
	scope         string
	authorization string
	fileHosts     []origin
	transport     http.RoundTripper
}

// upstream returns the tenant's own, or the operator's, or the public one at fallback.
func (c *Cache) upstream(tenant, registry, fallback string) *upstream {
	config := c.config.byRegistry()[registry]
	var owner string
	if own := c.config.Tenants[tenant].byRegistry()[registry]; !reflect.ValueOf(own).IsZero() {
		if own.URL == "" {
			// The operator's place, but never the operator's credentials.
			shared, _ := url.Parse(config.URL) // New has checked it
			shared.User = nil
			own.URL = shared.String()
			own.Direct = own.Direct || config.Direct
			own.FileHosts = slices.Concat(own.FileHosts, config.FileHosts)
		}
		config, owner = own, tenant
	}
	base, _ := url.Parse(strings.TrimRight(cmp.Or(config.URL, fallback), "/"))
	if base.User != nil {
		config.Username = base.User.Username()
		config.Password, _ = base.User.Password()
		base.User = nil
	}
	up := &upstream{base: base, transport: c.proxied}
	if config.Direct {
		up.transport = c.direct
	}
	switch {
	case config.Token != "" && registry == crates: // as cargo sends it, since only some registries want a scheme
		up.authorization = config.Token
	case config.Token != "":
		up.authorization = "Bearer " + config.Token
	case config.Username != "" || config.Password != "":
		up.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(config.Username+":"+config.Password))
	}
	for _, host := range slices.Concat(config.FileHosts, publicFileHosts[base.Host]) {
		parsed, _ := parseOrigin(host)
		up.fileHosts = append(up.fileHosts, parsed)
	}
	up.scope = keyOf(owner, registry, base.String(), up.authorization)
	return up
}

// at returns the URL of an escaped path under the upstream.
func (u *upstream) at(path string) string { return u.base.String() + "/" + path }

// RoundTrip makes one request, first or redirected. It goes only where the operator has said, whatever
// an index or a redirect names, and carries credentials only to the upstream's own origin.
func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Del("Authorization")
	r.Header.Del("Referer")
	switch to := originOf(r.URL); {
	case to == originOf(u.base):
		if u.authorization != "" {
			r.Header.Set("Authorization", u.authorization)
		}
	case !slices.ContainsFunc(u.fileHosts, to.within):
		where := r.URL.Scheme + "://" + r.URL.Host
		return nil, refused("the registry points to %.100q, which is not among the operator's file_hosts", where)
	}
	return u.transport.RoundTrip(r)
}

type origin struct{ scheme, host, port string }

func isWeb(u *url.URL) bool { return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" }

func originOf(u *url.URL) origin {
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	return origin{u.Scheme, strings.ToLower(u.Hostname()), port}
}

var hostPattern = regexp.MustCompile(`^(\*\.)?[a-z0-9_.:-]+$`)

// parseOrigin reads an entry of file_hosts.
func parseOrigin(text string) (origin, bool) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || !isWeb(u) || u.User != nil || u.Path != "" || u.RawQuery != "" {
		return origin{}, false
	}
	return originOf(u), hostPattern.MatchString(originOf(u).host)
}

func (o origin) within(pattern origin) bool {
	if suffix, wild := strings.CutPrefix(pattern.host, "*"); wild && strings.HasSuffix(o.host, suffix) {
		pattern.host = o.host
	}
	return o == pattern
}

func newTransports(caFile, proxy string) (direct, proxied *http.Transport, err error) {
	direct = &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: requestsAtOnce, IdleConnTimeout: 90 * time.Second, MaxResponseHeaderBytes: 256 << 10,
	}
	if caFile != "" {
		roots, err := certs.Roots(caFile)
		if err != nil {
			return nil, nil, fmt.Errorf("ca_file: %w", err)
		}
		direct.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	proxied = direct.Clone()
	if proxy != "" {
		parsed, err := url.Parse(proxy)
		if err != nil || parsed.Host == "" {
			return nil, nil, errors.New("the proxy must be a URL, such as http://proxy.example.com:3128")
		}
		proxied.Proxy = http.ProxyURL(parsed)
	}
	return direct, proxied, nil
}
