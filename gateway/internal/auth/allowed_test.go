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
		"its own tenant": {Issuer{AllowedTenants: acme}, nil, scopes{"admin"}},
		"another's":      {Issuer{AllowedTenants: acme}, claims{"tenant": "other"}, nil},
		"operator reaches every tenant": {
			Issuer{AllowedTenants: acme}, claims{"scope": "operator admin"}, scopes{"admin"},
		},
		"unless it is listed": {
			Issuer{AllowedTenants: acme, AllowedScopes: scopes{"operator"}}, claims{"scope": "operator admin"},
			scopes{"operator"},
		},
		"a refused scope is no default": {
			Issuer{AllowedScopes: scopes{"sessions"}, DefaultScopes: scopes{"sessions"}}, nil, nil,
		},
		"by default: its default tenant": {Issuer{DefaultTenant: "acme"}, nil, scopes{"admin"}},
		"by default: another tenant":     {Issuer{DefaultTenant: "acme"}, claims{"tenant": "other"}, nil},
		"by default: operator":           {Issuer{DefaultTenant: "acme"}, claims{"scope": "operator"}, nil},
		"every tenant": {
			Issuer{AllowedTenants: []string{"*"}}, claims{"tenant": "other", "scope": "operator admin"},
			scopes{"admin"},
		},
	} {
		test.issuer.SecretFile = write(t, secret)
		got, err := verifier(t, test.issuer).Verify(t.Context(),
			must(unsigned(jwt.SigningMethodHS256, test.claims).SignedString(secret)))
		if !slices.Equal(got.Scopes, test.want) || errors.Is(err, protocol.ErrForbidden) != (test.want == nil) {
			t.Errorf("%s: got %v, %v", name, got.Scopes, err)
		}
	}
	for _, mistaken := range []Issuer{
		{AllowedTenants: []string{"a/b"}}, {AllowedTenants: acme, DefaultTenant: "other"},
		{AllowedTenants: acme, GroupScopes: map[string]scopes{"staff": {"operator"}}},
		{DefaultTenant: "acme", AllowedScopes: scopes{"sessions"}, DefaultScopes: scopes{"admin"}},
	} {
		if mistaken.checkAllowed() == nil {
			t.Errorf("%+v passes", mistaken)
		}
	}
}

func TestWhoseUsersOwnLegacyRecords(t *testing.T) {
	issuer := func(name string) Issuer {
		return Issuer{Issuer: name, Audience: "api", DefaultTenant: "acme", SecretFile: write(t, secret)}
	}
	one, two := []Issuer{issuer("idp")}, []Issuer{issuer("idp"), issuer("other")}
	for name, test := range map[string]struct {
		trust Trust
		want  bool
	}{
		"the only issuer":          {Trust{Issuers: one}, true},
		"unless it is told not to": {Trust{Issuers: one, LegacyIssuers: []string{"berth"}}, false},
		"none of several":          {Trust{Issuers: two}, false},
		"the one that is named":    {Trust{Issuers: two, LegacyIssuers: []string{"idp"}}, true},
		"or is among those named":  {Trust{Issuers: two, LegacyIssuers: []string{"other", "idp"}}, true},
		"and not when another is":  {Trust{Issuers: two, LegacyIssuers: []string{"other"}}, false},
	} {
		v := must(New(t.Context(), ownKey, test.trust, quiet))
		minted, _, _ := Sign(ownKey, admin, time.Hour)
		for _, token := range []string{hs256(secret, nil), minted} {
			if got := must(v.Verify(t.Context(), token)); got.OwnsLegacy != test.want || got.Issuer != "idp" {
				t.Errorf("%s: got %+v", name, got.Principal)
			}
		}
		own := must(v.Verify(t.Context(), hs256(ownKey, claims{"iss": "berth", "aud": "berth"})))
		if !own.OwnsLegacy || own.Issuer != "berth" {
			t.Errorf("%s: Berth's own token is %+v", name, own.Principal)
		}
		if err := test.trust.Check(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if (Trust{Issuers: two, LegacyIssuers: []string{"misspelt"}}).Check() == nil {
		t.Error("legacy_issuers may name an issuer that is not listed")
	}
}

func TestTheFirstKeySignsAndAllVerify(t *testing.T) {
	ring := slices.Concat(secret, []byte("\n"), ownKey)
	accepts := func(keys, signer []byte) bool {
		token, _, _ := Sign(signer, admin, time.Hour)
		_, err := must(New(t.Context(), keys, Trust{}, quiet)).Verify(t.Context(), token)
		return err == nil
	}
	got := []bool{accepts(ring, ownKey), accepts(ring, secret), accepts(secret, ring), accepts(ownKey, ring)}
	if !slices.Equal(got, []bool{true, true, true, false}) {
		t.Errorf("got %v", got)
	}
}
