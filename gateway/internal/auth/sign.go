package auth

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/gateway/internal/keyfile"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// Sign returns a token, signed with the first key of a ring, that a [Verifier] with
// that key reads as p. It expires after ttl, rounded down to a whole second of the
// clock. A mistake in p or ttl is an invalid_request problem.
func Sign(key []byte, p cluster.Principal, ttl time.Duration) (token string, expires time.Time, err error) {
	if ttl < time.Second {
		return "", time.Time{}, protocol.ErrInvalidRequest.Errorf("a token's ttl must be at least 1s, not %s", ttl)
	}
	now := time.Now()
	expires = now.Add(ttl).Truncate(time.Second).UTC()
	token, err = SignFor(key, p, now, expires)
	if err != nil {
		return "", time.Time{}, err
	}
	return token, expires, nil
}

// SignFor is [Sign] for given times. The same arguments give the same token.
func SignFor(key []byte, p cluster.Principal, issued, expires time.Time) (string, error) {
	if err := checkKey(key); err != nil {
		return "", err
	}
	if err := checkPrincipal(p); err != nil {
		return "", err
	}
	var scopes []string
	for _, scope := range p.Scopes {
		if !slices.Contains(scopes, string(scope)) {
			scopes = append(scopes, string(scope))
		}
	}
	claims := jwt.MapClaims{
		"iss":    ownName,
		"aud":    ownName,
		"sub":    p.Subject,
		"exp":    expires.Unix(),
		"iat":    issued.Unix(),
		"tenant": p.Tenant,
		"scope":  strings.Join(scopes, " "),
	}
	if p.Session != "" {
		claims["session"] = p.Session
	}
	if p.Issuer != "" && p.Issuer != ownName {
		claims[subjectIssuerClaim] = p.Issuer
	}
	if p.Mint != 0 {
		claims["mint"] = p.Mint
	}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(cluster.SigningKey(key))
}

func checkKey(ring []byte) error {
	for _, key := range cluster.Keys(ring) {
		if len(key) < keyfile.MinBytes {
			return fmt.Errorf("the token key has %d bytes, but needs at least %d", len(key), keyfile.MinBytes)
		}
	}
	return nil
}

func checkPrincipal(p cluster.Principal) error {
	if err := protocol.CheckName("tenant", p.Tenant); err != nil {
		return err
	}
	if err := checkScopes(p.Scopes); err != nil {
		return protocol.ErrInvalidRequest.Errorf("%v", err)
	}
	switch {
	case !validSubject(p.Subject):
		return protocol.ErrInvalidRequest.Errorf("a subject must be %s", subjectRule)
	case len(p.Scopes) == 0:
		return protocol.ErrInvalidRequest.Errorf("a token needs a scope: %s", scopeNames)
	case p.Mint < 0 || int64(p.Mint) > maxMint:
		return protocol.ErrInvalidRequest.Errorf("mint %d is out of range", p.Mint)
	case p.Session != "":
		return protocol.CheckName("session", p.Session)
	case slices.ContainsFunc(p.Scopes, needsSession):
		return protocol.ErrInvalidRequest.Errorf("the scopes attach and watch need a session")
	}
	return nil
}
