package preview

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// audience keeps a link from being taken for an API token, and an API token for a link.
const audience = "berth-preview"

// Link is what a preview's token allows.
type Link struct {
	Tenant string `json:"tenant"`
	// Issuer and Subject are who asked for it.
	Issuer  string `json:"by_issuer,omitempty"`
	Subject string `json:"by"`
	Session string `json:"session"`
	Port    int    `json:"port"`
	// PublicHost is that of the request for it.
	PublicHost bool `json:"public_host,omitempty"`
	// Host, unless empty, is what the server sees in place of localhost. No signed link has it.
	Host string `json:"-"`
	// Mint ties it to the session's minted tokens, with which it is revoked.
	Mint      int       `json:"mint"`
	ExpiresAt time.Time `json:"-"`
}

type claims struct {
	Link
	jwt.RegisteredClaims
}

// sign returns the link with addresses that suit whoever sent r.
func (p *Proxy) sign(r *http.Request, link Link) (protocol.Preview, error) {
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims{link, jwt.RegisteredClaims{
		Audience: jwt.ClaimStrings{audience}, ExpiresAt: jwt.NewNumericDate(link.ExpiresAt),
	}}).SignedString(cluster.SigningKey(p.backend.TokenKey))
	address := p.config.origin(r, p.config.hostname(link.Session, link.Port))
	address.Path, address.RawQuery = "/", protocol.PreviewParameter+"="+token
	direct := url.URL{Scheme: frontend.SchemeOf(r), Host: r.Host, Path: "/", RawQuery: address.RawQuery}
	return protocol.Preview{
		URL: address.String(), ExpiresAt: link.ExpiresAt,
		DirectURL: direct.String(), DirectHeaders: map[string]string{protocol.PreviewHostHeader: address.Hostname()},
	}, err
}

var (
	errExpired = protocol.ErrTokenExpired.Errorf("this preview's link has expired; ask for a new one")
	errInvalid = protocol.ErrTokenInvalid.Errorf("this is not a preview's link, or not the whole of one")
)

func (p *Proxy) parse(token string) (Link, error) {
	var c claims
	keys := func(*jwt.Token) (any, error) { return cluster.AcceptedKeys(p.backend.TokenKey), nil }
	_, err := jwt.ParseWithClaims(token, &c, keys, jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}),
		jwt.WithAudience(audience), jwt.WithExpirationRequired(), jwt.WithStrictDecoding())
	switch {
	case errors.Is(err, jwt.ErrTokenExpired):
		return Link{}, errExpired
	case err != nil:
		return Link{}, errInvalid
	}
	c.Link.ExpiresAt = c.RegisteredClaims.ExpiresAt.Time
	return c.Link, nil
}

// verify returns the token's link, if that is for the target.
func (p *Proxy) verify(token string, t target) (Link, error) {
	link, err := p.parse(token)
	if err == nil && (link.Session != t.session || strconv.Itoa(link.Port) != t.port) {
		return Link{}, protocol.ErrTokenInvalid.Errorf("this link is for another port or another session")
	}
	return link, err
}

// Register adds the operation that makes links.
func (p *Proxy) Register(r *frontend.Router) { r.Handle(protocol.OpCreatePreview, p.createLink) }

// createLink signs a link to one port, once the session's host agrees that the caller may use it.
func (p *Proxy) createLink(c echo.Context, caller *backend.Caller) error {
	var body protocol.PreviewRequest
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	if _, err := protocol.ParsePort(strconv.Itoa(body.Port)); err != nil {
		return err
	}
	grant, err := caller.Grant(c.Request().Context(), protocol.OpCreatePreview, c.Param("id"), body.TTL)
	if err != nil {
		return err
	}
	by := caller.Identity
	link := Link{
		Tenant: by.Tenant, Issuer: by.Issuer, Subject: by.Subject, Session: c.Param("id"), Port: body.Port,
		Mint: grant.Mint, ExpiresAt: time.Now().Add(grant.TTL).Truncate(time.Second).UTC(),
		PublicHost: body.PublicHost,
	}
	// A token that was handed out for one session cannot stretch its own time.
	if by.Session != "" && by.ExpiresAt.Before(link.ExpiresAt) {
		link.ExpiresAt = by.ExpiresAt
	}
	preview, err := p.sign(c.Request(), link)
	return frontend.Answer(c, http.StatusCreated, preview, err)
}
