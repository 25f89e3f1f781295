package preview

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol/cluster"
)

// originSeen is what the guest's server is told in Host, and in the Origin and Referer of its own pages.
func (v *visit) originSeen() url.URL {
	if v.link.PublicHost {
		return v.origin
	}
	return url.URL{Scheme: "http", Host: cmp.Or(v.link.Host, "localhost:"+v.target.port)}
}

// tellAddress adds the headers from which an app learns where it is reached.
func (v *visit) tellAddress(header http.Header) {
	header.Set(cluster.PreviewOriginHeader, v.origin.String())
	if !v.link.PublicHost && !v.forwardingIsHarmless(header) {
		return
	}
	header.Set("Forwarded", fmt.Sprintf("host=%q;proto=%s", v.origin.Host, v.origin.Scheme))
	header.Set("X-Forwarded-Host", v.origin.Host)
	header.Set("X-Forwarded-Proto", v.origin.Scheme)
}

// forwardingIsHarmless reports whether a request that names localhost can also name the preview. Servers act on
// forwarded headers unasked, while others go by Host, so no Origin would suit them all:
//   - Next.js and Rails compare Origin with X-Forwarded-Host, and Sinatra does so with Referer.
//   - Rails refuses an X-Forwarded-Host that is not under localhost.
//   - uvicorn and gunicorn join X-Forwarded-Proto to Host, which gives https://localhost.
func (v *visit) forwardingIsHarmless(header http.Header) bool {
	local := v.originSeen()
	namesLocalhost := header.Get("Origin") == local.String() || strings.HasPrefix(header.Get("Referer"), local.String())
	return !namesLocalhost && v.origin.Scheme == "http" && v.proxy.config.Domain.Name() == "localhost"
}

var addressHeaders = []string{"Forwarded", "X-Real-Ip", "X-Scheme", cluster.PreviewOriginHeader}

// claimsAddress reports whether a server could take a header for a proxy's word. CGI and WSGI read '_' as '-'.
func claimsAddress(name string) bool {
	name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	return strings.HasPrefix(name, "X-Forwarded-") || slices.Contains(addressHeaders, name)
}
