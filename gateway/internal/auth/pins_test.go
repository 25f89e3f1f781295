package auth

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/protocol"
)

func TestAPinnedIssuerGrantsOnlyWhatItMay(t *testing.T) {
	acme := []string{"acme"}
	for name, test := range map[string]struct {
		issuer Issuer
		claims claims
		want   scopes // none is forbidden
	}{
		"its own tenant":                 {Issuer{AllowedTenants: acme}, nil, scopes{"admin"}},
		"another's":                      {Issuer{AllowedTenants: acme}, claims{"tenant": "other"}, nil},
		"operator reaches every tenant":  {Issuer{AllowedTenants: acme}, claims{"scope": "operator admin"}, scopes{"admin"}},
		"unless it is listed":            {Issuer{AllowedTenants: acme, AllowedScopes: scopes{"operator"}}, claims{"scope": "operator admin"}, scopes{"operator"}},
		"a refused scope is no default":  {Issuer{AllowedScopes: scopes{"sessions"}, DefaultScopes: scopes{"sessions"}}, nil, nil},
		"an issuer with no pins is free": {Issuer{}, claims{"tenant": "other", "scope": "operator"}, scopes{"operator"}},
	} {
		test.issuer.SecretFile = write(t, secret)
		got, err := verifier(t, test.issuer).Verify(t.Context(), must(unsigned(jwt.SigningMethodHS256, test.claims).SignedString(secret)))
		if !slices.Equal(got.Scopes, test.want) || errors.Is(err, protocol.ErrForbidden) != (test.want == nil) {
			t.Errorf("%s: got %v, %v", name, got.Scopes, err)
		}
	}
	for _, mistaken := range []Issuer{
		{AllowedTenants: []string{"a/b"}}, {AllowedTenants: acme, DefaultTenant: "other"},
		{AllowedTenants: acme, GroupScopes: map[string]scopes{"staff": {"operator"}}}, {AllowedScopes: scopes{"sessions"}, DefaultScopes: scopes{"admin"}},
	} {
		if mistaken.checkPins() == nil {
			t.Errorf("%+v passes", mistaken)
		}
	}
}

func TestTheFirstKeySignsAndAllVerify(t *testing.T) {
	ring := slices.Concat(secret, []byte("\n"), ownKey)
	accepts := func(keys, signer []byte) bool {
		token, _, _ := Sign(signer, admin, time.Hour)
		_, err := must(New(t.Context(), keys, nil)).Verify(t.Context(), token)
		return err == nil
	}
	if got := []bool{accepts(ring, ownKey), accepts(ring, secret), accepts(secret, ring), accepts(ownKey, ring)}; !slices.Equal(got, []bool{true, true, true, false}) {
		t.Errorf("got %v", got)
	}
}
