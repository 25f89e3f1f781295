package auth

import (
	"encoding/base64"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"go.uber.org/goleak"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	claims = jwt.MapClaims
	scopes = []protocol.Scope
)

var (
	ownKey = []byte("berth-key-0123456789abcdef012345")
	secret = []byte("other-key-0123456789abcdef012345")
	admin  = cluster.Principal{
		Tenant: "acme", Owner: cluster.Owner{Issuer: "idp", Subject: "user-1"}, OwnsLegacy: true,
		Scopes: scopes{"admin"},
	}
	quiet = slog.New(slog.DiscardHandler)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// verifier trusts issuer under the name idp, for the audience api and, unless it has tenants, the tenant acme.
func verifier(t *testing.T, issuer Issuer) *Verifier {
	t.Helper()
	issuer.Issuer, issuer.Audience = "idp", "api"
	if issuer.DefaultTenant == "" && issuer.AllowedTenants == nil {
		issuer.AllowedTenants = []string{"acme"}
	}
	v, err := New(t.Context(), ownKey, Trust{Issuers: []Issuer{issuer}}, quiet)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// unsigned returns idp's token for admin with changes applied; nil removes a claim.
func unsigned(method jwt.SigningMethod, changes claims) *jwt.Token {
	all := claims{
		"iss": "idp", "aud": "api", "exp": time.Now().Add(time.Hour).Unix(),
		"sub": "user-1", "tenant": "acme", "scope": "admin",
	}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	return jwt.NewWithClaims(method, all)
}

func hs256(key []byte, changes claims) string {
	return must(unsigned(jwt.SigningMethodHS256, changes).SignedString(key))
}

func accepts(t *testing.T, v *Verifier, token string, want cluster.Principal) {
	t.Helper()
	if got, err := v.Verify(t.Context(), token); err != nil || !reflect.DeepEqual(got.Principal, want) {
		t.Errorf("got %+v, %v; want %+v", got.Principal, err, want)
	}
}

func refuses(t *testing.T, v *Verifier, token string, code protocol.Code, why string) {
	t.Helper()
	identity, err := v.Verify(t.Context(), token)
	problem, ok := errors.AsType[*protocol.Problem](err)
	if !ok || problem.Code != code || !strings.Contains(problem.Detail, why) {
		t.Fatalf("got %v; want %s saying %q", err, code, why)
	}
	if !reflect.DeepEqual(identity, Identity{}) {
		t.Errorf("a refusal came with %+v", identity)
	}
	for _, part := range append(strings.Split(token, "."), "canary") {
		if len(part) > 5 && strings.Contains(problem.Detail, part) {
			t.Errorf("%q quotes the token", problem.Detail)
		}
	}
}

func TestRefusals(t *testing.T) {
	v := verifier(t, Issuer{SecretFile: write(t, secret)})
	with := func(changes claims) string { return hs256(secret, changes) }
	good := strings.Split(with(nil), ".")
	forged := strings.Split(with(claims{"tenant": "other"}), ".")
	critical := unsigned(jwt.SigningMethodHS256, nil)
	critical.Header["crit"] = []string{"canary"}
	unknownAlg := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"canary"}`))
	past, future := time.Now().Add(-time.Hour).Unix(), time.Now().Add(time.Hour).Unix()
	const invalid = protocol.ErrTokenInvalid

	for _, c := range []struct {
		name, token string
		code        protocol.Code
		why         string
	}{
		{"missing", "", protocol.ErrTokenMissing, "Bearer"},
		{"only space", " \r\n", protocol.ErrTokenMissing, "Bearer"},
		{"not a JWT", "canary", invalid, "not a signed JWT"},
		{"too long", with(claims{"pad": strings.Repeat("x", 32<<10)}), invalid, "the limit is 32768"},
		{"expired", with(claims{"exp": past}), protocol.ErrTokenExpired, "expired"},
		{"expired and forged", hs256(ownKey, claims{"exp": past}), invalid, "signature"},
		{"no exp", with(claims{"exp": nil}), invalid, "needs an exp"},
		{"exp as text", with(claims{"exp": "canary"}), invalid, "must be numbers"},
		{"not valid yet", with(claims{"nbf": future}), invalid, "nbf"},
		{
			"alg none", must(unsigned(jwt.SigningMethodNone, nil).SignedString(jwt.UnsafeAllowNoneSignatureType)),
			invalid, "alg must be HS256",
		},
		{"another alg", must(unsigned(jwt.SigningMethodHS512, nil).SignedString(secret)), invalid, "alg must be HS256"},
		{"unknown alg", unknownAlg + "." + good[1] + "." + good[2], invalid, "not a signed JWT"},
		{"critical extension", must(critical.SignedString(secret)), invalid, "crit"},
		{"no signature", good[0] + "." + good[1] + ".", invalid, "signature"},
		{"changed claims", good[0] + "." + forged[1] + "." + good[2], invalid, "signature"},
		{"wrong key", hs256(ownKey, nil), invalid, "signature"},
		{"empty key", hs256([]byte{}, nil), invalid, "signature"},
		{"posing as Berth", with(claims{"iss": "berth", "aud": "berth"}), invalid, "signature"},
		{"wrong audience", with(claims{"aud": "canary"}), invalid, `must include "api"`},
		{"Berth's key for another audience", hs256(ownKey, claims{"iss": "berth"}), invalid, `must include "berth"`},
		{"no audience", with(claims{"aud": nil}), invalid, "aud"},
		{"wrong issuer", with(claims{"iss": "canary"}), invalid, "iss"},
		{"no issuer", with(claims{"iss": nil}), invalid, "iss"},
		{"no subject", with(claims{"sub": nil}), invalid, "sub claim"},
		{"long subject", with(claims{"sub": strings.Repeat("x", 257)}), invalid, "256 bytes"},
		{"subject of two lines", with(claims{"sub": "canary\nx"}), invalid, "control characters"},
		{"no tenant", with(claims{"tenant": nil}), invalid, "tenant claim"},
		{"tenant as a path", with(claims{"tenant": "../canary"}), invalid, "tenant claim"},
		{"session as a number", with(claims{"session": 7}), invalid, "session claim"},
		{"session as a path", with(claims{"session": "canary/x"}), invalid, "session claim"},
		{"scope as a number", with(claims{"scope": []any{"admin", 7}}), invalid, "list of strings"},
		{"fractional mint", hs256(ownKey, claims{"iss": "berth", "aud": "berth", "mint": 1.5}), invalid, "mint"},
		{"no scope", with(claims{"scope": nil}), protocol.ErrForbidden, "scope claim"},
		{"only foreign scopes", with(claims{"scope": "openid canary"}), protocol.ErrForbidden, "scope claim"},
		{"attach to nothing", with(claims{"scope": "attach"}), protocol.ErrForbidden, "need a session"},
		{"watch nothing", with(claims{"scope": "watch"}), protocol.ErrForbidden, "need a session"},
	} {
		t.Run(c.name, func(t *testing.T) { refuses(t, v, c.token, c.code, c.why) })
	}
}

func TestSignedTokenReadsBackUntilItsLastMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := must(New(t.Context(), ownKey, Trust{}, quiet))
		p := cluster.Principal{
			Tenant: "acme", Owner: cluster.Owner{Issuer: "idp", Subject: "idp|é <b>"},
			Scopes: scopes{"attach", "watch"}, Session: "s_4k2", Mint: 3,
		}
		token, expires, err := Sign(ownKey, p, time.Minute+time.Millisecond)
		if err != nil || time.Until(expires) != time.Minute {
			t.Fatalf("expires in %v, %v", time.Until(expires), err)
		}
		if identity := must(v.Verify(t.Context(), token)); !identity.ExpiresAt.Equal(expires) {
			t.Errorf("expires at %v, not %v", identity.ExpiresAt, expires)
		}
		time.Sleep(time.Minute - time.Nanosecond)
		accepts(t, v, "\ufeff  "+token+"\r\n", p)
		time.Sleep(time.Nanosecond)
		refuses(t, v, token, protocol.ErrTokenExpired, "expired")
	})
}

func TestSignRefusals(t *testing.T) {
	for why, change := range map[string]func(*cluster.Principal){
		"tenant":         func(p *cluster.Principal) { p.Tenant = "a/b" },
		"subject":        func(p *cluster.Principal) { p.Subject = "\xff" },
		"needs a scope":  func(p *cluster.Principal) { p.Scopes = nil },
		`scope "root"`:   func(p *cluster.Principal) { p.Scopes = scopes{"root"} },
		"need a session": func(p *cluster.Principal) { p.Scopes = scopes{"watch"} },
		`session "a b"`:  func(p *cluster.Principal) { p.Session = "a b" },
		"mint":           func(p *cluster.Principal) { p.Mint = -1 },
	} {
		p := admin
		change(&p)
		_, _, err := Sign(ownKey, p, time.Hour)
		if !errors.Is(err, protocol.ErrInvalidRequest) || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v; want %q", err, why)
		}
	}
	if _, _, err := Sign(ownKey, admin, 0); !errors.Is(err, protocol.ErrInvalidRequest) {
		t.Errorf("no ttl: %v", err)
	}
	if _, _, err := Sign(ownKey[:31], admin, time.Hour); err == nil {
		t.Error("signed with a short key")
	}
}

func TestClaimsOfAnIdentityProvider(t *testing.T) {
	v := verifier(t, Issuer{
		SecretFile: write(t, secret),
		Claims: ClaimNames{
			Tenant: "https://example.com/org", Scope: "scp", Subject: "email", Session: "box", Groups: "realm.roles",
		},
		DefaultTenant:  "fallback",
		AllowedTenants: []string{"fallback", "acme"},
		AllowedScopes:  knownScopes,
		DefaultScopes:  scopes{"sessions"},
		GroupScopes:    map[string]scopes{"Site Ops": {"operator", "admin"}},
	})
	with := func(changes claims) string {
		changes["email"] = "a@example.com"
		return hs256(secret, changes)
	}
	roles := func(value any) claims { return claims{"roles": value} }
	for _, c := range []struct {
		name            string
		claims          claims
		tenant, session string
		scopes          scopes
	}{
		{"defaults", claims{"scp": "openid"}, "fallback", "", scopes{"sessions"}},
		{"own tenant", claims{"https://example.com/org": "acme"}, "acme", "", scopes{"sessions"}},
		{"scope string", claims{"scp": "openid  admin operator admin"}, "fallback", "", scopes{"admin", "operator"}},
		{"scope list", claims{"scp": []string{"openid", "admin"}}, "fallback", "", scopes{"admin"}},
		{"narrow token stays narrow", claims{"scp": "watch", "box": "s_1"}, "fallback", "s_1", scopes{"watch"}},
		{"attach is dropped without a session", claims{"scp": "attach admin"}, "fallback", "", scopes{"admin"}},
		{
			"groups add", claims{"scp": "admin", "realm": roles([]string{"x", "Site Ops"})}, "fallback", "",
			scopes{"admin", "operator"},
		},
		{"one group", claims{"realm": roles("Site Ops")}, "fallback", "", scopes{"operator", "admin"}},
		{
			"Berth's own claims are ignored", claims{"mint": 4, "sub_issuer": "berth"}, "fallback", "",
			scopes{"sessions"},
		},
		{"several audiences", claims{"aud": []string{"other", "api"}}, "fallback", "", scopes{"sessions"}},
		{"clock a little ahead", claims{"nbf": time.Now().Unix() + 20}, "fallback", "", scopes{"sessions"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			owner := cluster.Owner{Issuer: "idp", Subject: "a@example.com"}
			accepts(t, v, with(c.claims), cluster.Principal{
				Tenant: c.tenant, Owner: owner, OwnsLegacy: true, Scopes: c.scopes, Session: c.session,
			})
		})
	}
	refuses(t, v, with(claims{"scp": "watch"}), protocol.ErrForbidden, "need a box claim")
	refuses(t, v, with(claims{"https://example.com/org": 7}), protocol.ErrTokenInvalid, "org claim")
	refuses(t, v, with(claims{"realm": roles(7)}), protocol.ErrTokenInvalid, "realm.roles claim")
}

func TestFromRequest(t *testing.T) {
	for _, c := range []struct {
		authorization  string
		offers         []string
		token          string
		viaSubprotocol bool
	}{
		{"", nil, "", false},
		{"Bearer abc", nil, "abc", false},
		{" bearer   abc ", nil, "abc", false},
		{"Basic abc", nil, "", false},
		{"Bearer abc", []string{"berth.token.xyz"}, "abc", false},
		{"Bearer ", []string{"berth.v1, berth.token.x.y.z"}, "x.y.z", true},
		{"Basic abc", []string{"berth.v1", "berth.token.xyz"}, "xyz", true},
		{"", []string{"berth.token."}, "", true},
		{"", []string{"berth.v1"}, "", false},
	} {
		r := httptest.NewRequest(http.MethodGet, "/?token=query&access_token=query", nil)
		r.Header.Set("Authorization", c.authorization)
		for _, offer := range c.offers {
			r.Header.Add("Sec-WebSocket-Protocol", offer)
		}
		if token, via := FromRequest(r); token != c.token || via != c.viaSubprotocol {
			t.Errorf("%+v: got %q, %t", c, token, via)
		}
	}
}
