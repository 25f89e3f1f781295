package preview

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	// secureCookie is the one that browsers keep in a cross-site frame. They take it over
	// HTTPS and on localhost. plainCookie is for HTTP, where curl and others do not.
	plainCookie  = "berth-preview"
	secureCookie = "__Host-" + plainCookie
	// cookieGrace keeps a cookie past its link's end, so that a visitor is told of the expiry.
	cookieGrace = 24 * time.Hour

	// enterParameter marks the step that a frame takes between the link and the guest's page.
	enterParameter = "berth_enter"
)

var (
	errNoLink = protocol.ErrTokenMissing.Errorf(
		"this address needs its link; `berth preview ID PORT` prints one")
	errCookieNotKept = protocol.ErrTokenMissing.Errorf(
		"the browser did not keep this preview's cookie; open the link in a tab of its own")
	errOrigin = protocol.ErrOriginNotAllowed.Errorf("a page from another origin can use this preview only by its link")
)

// admit finds the visit's link: in the host name, in the query or else in a cookie.
func (v *visit) admit() (err error) {
	r := v.request
	if opened, err := v.admitByName(); opened || err != nil {
		return err
	}
	v.query, v.token, v.byLink = cutParameter(r.URL.RawQuery, protocol.PreviewParameter)
	if v.byLink {
		v.link, err = v.proxy.verify(v.token, v.target)
		return err
	}
	if v.direct {
		return errNoLink
	}
	var proof string
	v.query, proof, v.entering = cutParameter(v.query, enterParameter)
	err = v.findCookie()
	if v.entering && errors.Is(err, errNoLink) {
		return errCookieNotKept
	}
	if err != nil {
		return err
	}
	proves := func(key []byte) bool { return proof == v.entryProof(key) }
	keys := cluster.Keys(v.proxy.backend.TokenKey)
	if v.entering && !slices.ContainsFunc(keys, proves) || !v.entering && !v.mayUseCookie() {
		return errOrigin
	}
	return nil
}

// admitByName reports whether the host name is one that needs no link.
func (v *visit) admitByName() (opened bool, err error) {
	if v.proxy.Open == nil {
		return false, nil
	}
	open, err := v.proxy.Open(v.request, v.target.session)
	if open == nil || err != nil {
		return false, err
	}
	port, err := protocol.ParsePort(v.target.port)
	v.link = Link{
		Tenant: open.Tenant, Issuer: open.Issuer, Subject: open.Subject, Session: open.Session, Mint: open.Mint,
		Port: port, Host: strings.ReplaceAll(open.Host, "${PORT}", v.target.port), ExpiresAt: open.ExpiresAt,
	}
	v.query = v.request.URL.RawQuery
	return true, err
}

// findCookie tries every cookie of Berth's name, since a neighbour's script can add some.
func (v *visit) findCookie() error {
	var refusal error = errNoLink
	for _, cookie := range slices.Concat(v.request.CookiesNamed(secureCookie), v.request.CookiesNamed(plainCookie)) {
		link, err := v.proxy.verify(cookie.Value, v.target)
		if err == nil {
			v.link, v.token = link, cookie.Value
			return nil
		}
		if errors.Is(err, errExpired) {
			refusal = err
		}
	}
	return refusal
}

// mayUseCookie reports whether the request comes from the preview's own page, or
// from a person who opens it in a tab. A browser adds the cookie to others too.
func (v *visit) mayUseCookie() bool {
	r := v.request
	site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
	if site == "same-origin" || site == "none" {
		return true
	}
	if referer, err := url.Parse(r.Referer()); err == nil {
		if other, ok := v.proxy.config.target(referer.Host); ok && other != v.target {
			return false
		}
	}
	if site != "" {
		return r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	}
	return origin == "" || strings.EqualFold(origin, v.origin.String())
}

// navigates reports whether a browser will show the answer as a page.
func navigates(r *http.Request) bool {
	if mode := r.Header.Get("Sec-Fetch-Mode"); mode != "" {
		return mode == "navigate"
	}
	return strings.Contains(r.Header.Get("Accept"), "text/html")
}

// redirectWithCookie swaps the link for a cookie, so that the guest's page never has the token in its address.
//
// A frame's request still counts as the embedding page's after a redirect, like that
// of any page that frames the preview. So it is sent by way of a page of Berth's,
// whose own request is same-origin. Only the link leads there.
func (v *visit) redirectWithCookie(w http.ResponseWriter) {
	query := v.query
	dest := v.request.Header.Get("Sec-Fetch-Dest")
	if dest != "" && dest != "document" && v.request.Method == http.MethodGet {
		query = addParameter(query, enterParameter, v.entryProof(cluster.SigningKey(v.proxy.backend.TokenKey)))
	}
	v.setCookies(w.Header())
	w.Header().Set("Location", v.address(query))
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.WriteHeader(http.StatusTemporaryRedirect)
}

// entryProof shows that a request with the cookie began at a link. Alone, it opens nothing.
// It is the same for all links to a port, since two frames may overwrite each other's cookie.
func (v *visit) entryProof(key []byte) string {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintln(mac, enterParameter, v.link.Session, v.link.Port, v.link.Mint)
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// address returns the request's own, with another query.
func (v *visit) address(query string) string {
	address := v.origin
	address.Path, address.RawPath, address.RawQuery = v.request.URL.Path, v.request.URL.RawPath, query
	return address.String()
}

func (v *visit) setCookies(header http.Header) {
	life := time.Until(v.link.ExpiresAt) + cookieGrace
	cookie := http.Cookie{Value: v.token, Path: "/", HttpOnly: true, MaxAge: int(life.Seconds())}
	if v.origin.Scheme == "http" {
		cookie.Name, cookie.SameSite = plainCookie, http.SameSiteLaxMode
		header.Add("Set-Cookie", cookie.String())
	}
	cookie.Name, cookie.SameSite = secureCookie, http.SameSiteNoneMode
	cookie.Secure, cookie.Partitioned = true, true
	header.Add("Set-Cookie", cookie.String())
}

// cutParameter takes a parameter out of a query, and leaves the rest as it was spelled. The last value counts.
func cutParameter(query, name string) (rest, value string, found bool) {
	kept := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		key, text, _ := strings.Cut(pair, "=")
		if key == name {
			value, found = text, true
		}
		return key == name
	})
	return strings.Join(kept, "&"), value, found
}

func addParameter(query, name, value string) string {
	if query != "" {
		query += "&"
	}
	return query + name + "=" + value
}
