// Package auth signs Berth's own tokens, and turns those and the tokens of
// other issuers into principals.
package auth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/text"
)

const (
	ownName = cluster.OwnIssuer // also the audience of Berth's own tokens
	// MaxTokenBytes leaves room for the 200 groups that Entra ID puts in a token, by id or by name.
	MaxTokenBytes = 32 << 10
	// notBeforeLeeway admits a new token from an issuer whose clock is ahead.
	notBeforeLeeway = 30 * time.Second
)

// Identity is who a token speaks for, and until when.
type Identity struct {
	cluster.Principal
	ExpiresAt time.Time
}

// Verifier checks tokens. It is safe for concurrent use and starts no goroutine.
type Verifier struct {
	issuers       map[string]*trustedIssuer
	legacyIssuers []string
}

// Trust is whose tokens a gateway accepts beside Berth's own, as settings.
type Trust struct {
	Issuers []Issuer `yaml:"issuers"`
	// LegacyIssuers are those whose users own the records that name no issuer.
	// The default is the only outside issuer, if there is just one.
	LegacyIssuers []string `yaml:"legacy_issuers"`
}

// Check returns the first mistake that lies between the settings.
func (t Trust) Check() error {
	for _, name := range t.LegacyIssuers {
		listed := slices.ContainsFunc(t.Issuers, func(i Issuer) bool { return i.Issuer == name })
		if !listed && name != ownName {
			return fmt.Errorf("each of legacy_issuers must be in issuers, or be %s, not %q", ownName, name)
		}
	}
	return nil
}

// legacyIssuers always includes Berth's own, whose tokens only the operator can sign.
func (t Trust) legacyIssuers() []string {
	if len(t.LegacyIssuers) == 0 && len(t.Issuers) == 1 {
		return []string{ownName, t.Issuers[0].Issuer}
	}
	return append([]string{ownName}, t.LegacyIssuers...)
}

// New returns a verifier of the tokens that [Sign] makes with any key of the ring, and of
// those of outside issuers. It reads their key files now, and their JWKS URLs when a
// token needs them, until ctx ends.
func New(ctx context.Context, key []byte, outside Trust, log *slog.Logger) (*Verifier, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	berth := Issuer{Issuer: ownName, Audience: ownName, AllowedTenants: []string{anyTenant}, AllowedScopes: knownScopes}
	own := withKey(berth, jwt.SigningMethodHS256, cluster.AcceptedKeys(key))
	v := &Verifier{issuers: map[string]*trustedIssuer{ownName: own}, legacyIssuers: outside.legacyIssuers()}
	for _, issuer := range outside.Issuers {
		trusted, err := trust(ctx, issuer, log)
		if err != nil {
			return nil, fmt.Errorf("issuer %q: %w", issuer.Issuer, err)
		}
		if v.issuers[issuer.Issuer] != nil {
			return nil, fmt.Errorf("issuer %q is listed twice", issuer.Issuer)
		}
		v.issuers[issuer.Issuer] = trusted
	}
	if len(outside.Issuers) > 1 && len(outside.LegacyIssuers) == 0 {
		log.Info("there are several outside issuers, so their users own nothing that the first release stored; " +
			"legacy_issuers changes that")
	}
	return v, nil
}

// Verify returns who token speaks for. Its error is a [*protocol.Problem] that
// quotes no part of the token: token_missing, token_invalid, token_expired, or
// forbidden when the token is genuine but allows nothing.
func (v *Verifier) Verify(ctx context.Context, token string) (Identity, error) {
	token = strings.TrimSpace(text.Decode(token))
	if token == "" {
		return Identity{}, protocol.ErrTokenMissing.Errorf(
			"send a token as Authorization: Bearer TOKEN; `berth token` prints one")
	}
	if len(token) > MaxTokenBytes {
		return Identity{}, protocol.ErrTokenInvalid.Errorf(
			"the token has %d bytes; the limit is %d", len(token), MaxTokenBytes)
	}
	issuer, err := v.issuerOf(token)
	if err != nil {
		return Identity{}, err
	}

	claims := jwt.MapClaims{}
	_, err = jwt.ParseWithClaims(token, claims,
		func(t *jwt.Token) (any, error) { return issuer.key(ctx, t) },
		jwt.WithValidMethods(issuer.algorithms),
		jwt.WithIssuer(issuer.Issuer.Issuer),
		jwt.WithExpirationRequired(),
		jwt.WithLeeway(notBeforeLeeway),
		jwt.WithStrictDecoding(),
	)
	if err != nil {
		return Identity{}, refusal(err)
	}
	if err := issuer.checkAudience(claims); err != nil {
		return Identity{}, err
	}
	// The library's leeway also covers exp, which must have none.
	expires, err := claims.GetExpirationTime()
	if err != nil || !time.Now().Before(expires.Time) {
		return Identity{}, Expired()
	}
	principal, err := issuer.principal(claims)
	if err != nil {
		return Identity{}, err
	}
	principal.OwnsLegacy = slices.Contains(v.legacyIssuers, principal.Issuer)
	return Identity{Principal: principal, ExpiresAt: expires.UTC()}, nil
}

// issuerOf returns the issuer that token claims to be from. Nothing is verified yet.
func (v *Verifier) issuerOf(token string) (*trustedIssuer, error) {
	claims := jwt.MapClaims{}
	parsed, _, err := jwt.NewParser(jwt.WithStrictDecoding()).ParseUnverified(token, claims)
	if err != nil {
		return nil, protocol.ErrTokenInvalid.Errorf("the token is not a signed JWT")
	}
	name, _ := claims["iss"].(string)
	issuer := v.issuers[name]
	switch {
	case issuer == nil:
		return nil, protocol.ErrTokenInvalid.Errorf("the token's iss claim names no issuer that this gateway trusts")
	case !slices.Contains(issuer.algorithms, parsed.Method.Alg()):
		return nil, protocol.ErrTokenInvalid.Errorf("the token's alg must be %s",
			strings.Join(issuer.algorithms, " or "))
	case parsed.Header["crit"] != nil:
		return nil, protocol.ErrTokenInvalid.Errorf("the token's crit header asks for an extension that Berth lacks")
	}
	return issuer, nil
}

// refusal rewords the library's error, which may quote the token.
func refusal(err error) *protocol.Problem {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return problem
	}
	switch {
	case errors.Is(err, jwt.ErrTokenSignatureInvalid):
		return protocol.ErrTokenInvalid.Errorf("the token's signature does not match its issuer's key")
	case errors.Is(err, jwt.ErrTokenRequiredClaimMissing):
		return protocol.ErrTokenInvalid.Errorf("the token needs an exp claim")
	case errors.Is(err, jwt.ErrTokenNotValidYet):
		return protocol.ErrTokenInvalid.Errorf("the token's nbf claim is in the future")
	case errors.Is(err, jwt.ErrTokenExpired):
		return Expired()
	case errors.Is(err, jwt.ErrInvalidType):
		return protocol.ErrTokenInvalid.Errorf("the token's exp and nbf claims must be numbers")
	}
	return protocol.ErrTokenInvalid.Errorf("the token is not a signed JWT")
}

// Expired is the refusal of a token whose time is up.
func Expired() *protocol.Problem {
	return protocol.ErrTokenExpired.Errorf("the token has expired; get a new one")
}

// FromRequest returns the bearer token of r, or else the one offered as a
// WebSocket subprotocol. It never reads the query, which ends up in logs.
func FromRequest(r *http.Request) (token string, viaSubprotocol bool) {
	scheme, token, _ := strings.Cut(strings.TrimSpace(r.Header.Get("Authorization")), " ")
	if token != "" && strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token), false
	}
	for _, offer := range Subprotocols(r) {
		if token, ok := strings.CutPrefix(offer, protocol.TokenSubprotocol); ok {
			return token, true
		}
	}
	return "", false
}

// Subprotocols returns those that a WebSocket's handshake offers.
func Subprotocols(r *http.Request) []string {
	offers := strings.Split(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","), ",")
	for i, offer := range offers {
		offers[i] = strings.TrimSpace(offer)
	}
	return offers
}
