package preview

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/protocol"
)

// rewriteRequest makes the request name the origin that the guest is to see, and takes out all that is Berth's.
func (v *visit) rewriteRequest(r *httputil.ProxyRequest) {
	seen := v.originSeen()
	out, header := r.Out, r.Out.Header
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", poolName(v.link), v.query
	out.Host = seen.Host
	if strings.EqualFold(header.Get("Origin"), v.origin.String()) {
		header.Set("Origin", seen.String())
	}
	referer, err := url.Parse(header.Get("Referer"))
	header.Del("Referer")
	switch {
	case err != nil || referer.Host == "":
	case strings.EqualFold(referer.Host, v.origin.Host):
		seen.Path, seen.RawPath = referer.Path, referer.RawPath
		seen.RawQuery, _, _ = cutParameter(referer.RawQuery, protocol.PreviewParameter)
		header.Set("Referer", seen.String())
	default: // the rest of another page's address may hold a link
		header.Set("Referer", referer.Scheme+"://"+referer.Host+"/")
	}
	if !strings.EqualFold(header.Get("Upgrade"), "websocket") {
		header.Del("Upgrade")
		header.Del("Connection")
	}
	dropItems(header, "Cookie", ";", isBerthCookie)
	isToken := func(offer string) bool { return strings.HasPrefix(offer, protocol.TokenSubprotocol) }
	dropItems(header, "Sec-Websocket-Protocol", ",", isToken)
	for name, values := range header {
		// A proxy in front may have copied the whole address into a header of its own.
		if claimsAddress(name) || slices.ContainsFunc(values, func(value string) bool {
			hasLink := v.token != "" && strings.Contains(value, v.token)
			return hasLink || slices.Contains(tokenHeaders, name) && v.isBerthToken(value)
		}) {
			delete(header, name)
		}
	}
	header.Del(protocol.PreviewHostHeader)
	v.tellAddress(header)
}

// tokenHeaders are those in which some front end takes a token. A client may send one with every request.
var tokenHeaders = []string{"Authorization", "X-Api-Key", "X-Access-Token"}

func (v *visit) isBerthToken(value string) bool {
	token, err := auth.TokenOfAPIKey(value[strings.LastIndexAny(value, " \t")+1:])
	if err != nil {
		return false
	}
	if _, err := v.proxy.parse(token); !errors.Is(err, errInvalid) {
		return true
	}
	// A token that has expired, or cannot be checked just now, is not for the guest's eyes either.
	_, err = v.proxy.backend.Verify(v.request.Context(), token)
	return !errors.Is(err, protocol.ErrTokenInvalid) && !errors.Is(err, protocol.ErrTokenMissing)
}

// isBerthCookie takes "name=value". A cookie with no name is sent back as its value alone.
func isBerthCookie(pair string) bool {
	name, _, _ := strings.Cut(strings.TrimLeft(pair, "= \t"), "=")
	name = strings.TrimSpace(name)
	return strings.EqualFold(name, plainCookie) || strings.EqualFold(name, secureCookie)
}

// dropItems takes items out of a header that is a list.
func dropItems(header http.Header, name, separator string, drop func(item string) bool) {
	kept := keepItems(strings.Join(header.Values(name), separator), separator, drop)
	header.Del(name)
	if len(kept) > 0 {
		header.Set(name, strings.Join(kept, separator+" "))
	}
}

func keepItems(list, separator string, drop func(item string) bool) (kept []string) {
	for item := range strings.SplitSeq(list, separator) {
		item = strings.TrimSpace(item)
		if item != "" && !drop(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// named reports whether an item, "name" or "name=value", has one of the names.
func named(item string, names ...string) bool {
	name, _, _ := strings.Cut(item, "=")
	return slices.Contains(names, strings.ToLower(strings.TrimSpace(name)))
}

// These would let the guest act beyond its own origin, learn a later link, or
// give orders to a proxy or a cache in front of the gateway.
var barredHeaders = regexp.MustCompile(`^(Alt-Svc|Clear-Site-Data|Nel|Set-Cookie2|Strict-Transport-Security|` +
	`Surrogate-Control|X-Sendfile|X-Accel-.*|Cdn-Cache-.*|.*-Cache-Control|Edge-Control)$`)

func (v *visit) rewriteResponse(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return barredHeaders.MatchString(name) })
	header.Set("X-Accel-Buffering", "no")
	// A shared cache would serve the answer to those who have no link.
	saysWhoCaches := func(item string) bool { return named(item, "public", "private", "s-maxage") }
	caching := keepItems(strings.Join(header.Values("Cache-Control"), ","), ",", saysWhoCaches)
	header.Set("Cache-Control", strings.Join(append(caching, "private"), ", "))
	header.Add("Vary", "Sec-Fetch-Site") // nor may the browser's own cache serve it to a neighbour
	if location := header.Get("Location"); location != "" {
		header.Set("Location", v.relocate(location))
	}
	cookies := header.Values("Set-Cookie")
	header.Del("Set-Cookie")
	for _, cookie := range cookies {
		if pair, attributes, _ := strings.Cut(cookie, ";"); !isBerthCookie(pair) {
			header.Add("Set-Cookie", strings.Join(append([]string{pair}, v.confine(attributes)...), "; "))
		}
	}
	if v.direct {
		confineDirect(header)
	} else if v.byLink {
		v.setCookies(header)
	}
}

// confine returns the attributes of a guest's cookie, which is for the preview's own
// host only. In a cross-site frame, it is kept only if it is partitioned as Berth's is.
func (v *visit) confine(attributes string) []string {
	framed := v.request.Header.Get("Sec-Fetch-Storage-Access") != ""
	kept := keepItems(attributes, ";", func(item string) bool {
		return named(item, "domain") || framed && named(item, "samesite", "secure", "partitioned")
	})
	if framed {
		kept = append(kept, "Secure", "SameSite=None", "Partitioned")
	}
	return kept
}

var localNames = []string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}

// relocate points a redirect to the guest's own port at the preview. For a
// client that came by the link, and so may keep no cookies, it carries the link on.
func (v *visit) relocate(location string) string {
	to, err := url.Parse(location)
	if err != nil {
		return location
	}
	relative := to.Scheme == "" && to.Host == ""
	local := slices.Contains(localNames, hostname(to.Host)) && cmp.Or(to.Port(), usualPort(to.Scheme)) == v.target.port
	public := strings.EqualFold(to.Host, v.origin.Host)
	if !local && !public && (!relative || !v.byLink) {
		return location
	}
	to = (&url.URL{Path: v.request.URL.Path, RawPath: v.request.URL.RawPath, RawQuery: v.query}).ResolveReference(to)
	to.Scheme, to.User, to.Host = v.origin.Scheme, nil, v.origin.Host
	if v.byLink {
		to.RawQuery, _, _ = cutParameter(to.RawQuery, protocol.PreviewParameter)
		to.RawQuery = addParameter(to.RawQuery, protocol.PreviewParameter, v.token)
	}
	if v.direct {
		return directLocation(*to)
	}
	return to.String()
}
