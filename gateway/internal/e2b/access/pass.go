package access

import (
	"errors"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// A Pass is a kind of token that stands in for an API key on one kind of route, for one thing.
// Its Audience keeps any other route from taking it.
type Pass struct {
	Audience string
	TTL      time.Duration
}

type passClaims struct {
	By cluster.Principal `json:"by"`
	jwt.RegisteredClaims
}

// SignPass returns a token for a thing, which ends no later than the caller's key.
func (g *Gate) SignPass(kind Pass, caller *backend.Caller, thing string) (string, error) {
	expires := time.Now().Add(min(kind.TTL, time.Until(caller.Identity.ExpiresAt)))
	claims := passClaims{caller.Identity.Principal, jwt.RegisteredClaims{
		Audience: jwt.ClaimStrings{kind.Audience}, Subject: thing, ExpiresAt: jwt.NewNumericDate(expires),
	}}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(cluster.SigningKey(g.key()))
}

// AdmitPass returns who signed a token, and for which thing. The route must use the caller for nothing else.
func (g *Gate) AdmitPass(c echo.Context, kind Pass, token string) (_ *backend.Caller, thing string, err error) {
	var claims passClaims
	keys := func(*jwt.Token) (any, error) { return cluster.AcceptedKeys(g.key()), nil }
	_, err = jwt.ParseWithClaims(token, &claims, keys, jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}),
		jwt.WithAudience(kind.Audience), jwt.WithExpirationRequired(), jwt.WithStrictDecoding())
	switch {
	case errors.Is(err, jwt.ErrTokenExpired):
		return nil, "", protocol.ErrTokenExpired.Errorf("this token has expired; ask for a new one with the API key")
	case err != nil:
		return nil, "", protocol.ErrTokenInvalid.Errorf("the token is missing, or is not one for this route")
	}
	caller, err := g.routes.AdmitIdentity(c, auth.Identity{Principal: claims.By, ExpiresAt: claims.ExpiresAt.Time})
	return caller, claims.Subject, err
}
