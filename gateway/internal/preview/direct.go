package preview

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// A direct request is sent to the gateway's own address, and names its preview in a header. It is for programs that
// cannot resolve the preview's host name. A browser must never make one, since the answer would have the API's origin:
// it cannot add a header to a navigation, and is refused the preflight that it needs for a fetch.

var errDirectInBrowser = protocol.ErrOriginNotAllowed.Errorf(
	"%s is for programs; a browser must use the preview's url", protocol.PreviewHostHeader)

// directHost returns the host name of the preview that a request for the gateway's own address asks for, if any.
func (c Config) directHost(r *http.Request) (string, error) {
	asked := strings.ToLower(strings.Join(r.Header.Values("Access-Control-Request-Headers"), ","))
	if strings.Contains(asked, strings.ToLower(protocol.PreviewHostHeader)) {
		return "", errDirectInBrowser
	}
	host := r.Header.Get(protocol.PreviewHostHeader)
	if host == "" {
		return "", nil
	}
	if r.Header.Get("Sec-Fetch-Site") != "" {
		return "", errDirectInBrowser
	}
	if _, ok := c.target(host); !ok {
		return "", protocol.ErrInvalidRequest.Errorf(
			"%s must be the host name in a preview's url, not %.80q", protocol.PreviewHostHeader, host)
	}
	return host, nil
}

// confineDirect keeps an answer from being stored or shown as the gateway's own.
func confineDirect(header http.Header) {
	header.Set("Cache-Control", "no-store")
	header.Add("Vary", protocol.PreviewHostHeader)
	header.Add("Content-Security-Policy", "sandbox")
}

// directLocation leads to a page of the preview by way of whatever address the client has used.
func directLocation(to url.URL) string {
	to.Scheme, to.Host = "", ""
	location := to.String()
	switch {
	case strings.HasPrefix(location, "//"): // would name a host
		return "/." + location
	case !strings.HasPrefix(location, "/"):
		return "/" + location
	}
	return location
}
