package auth

import (
	"crypto/rand"
	"crypto/sha1"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

// withMembers returns a JWK with more members.
func withMembers(jwk string, more map[string]any) string {
	if err := json.Unmarshal([]byte(jwk), &more); err != nil {
		panic(err)
	}
	return string(must(json.Marshal(more)))
}

func TestAuth0ThumbprintInHex(t *testing.T) {
	blank := &x509.Certificate{}
	certificate := must(x509.CreateCertificate(rand.Reader, blank, blank, rsaSigner.key.Public(), rsaSigner.key))
	inHex := fmt.Sprintf("%X", sha1.Sum(certificate))
	for _, thumbprint := range []string{inHex, base64.RawURLEncoding.EncodeToString([]byte(inHex))} {
		p := newProvider(t, withMembers(rsaSigner.jwk("sig"), map[string]any{
			"alg": "RS256", "x5c": [][]byte{certificate}, "x5t": thumbprint,
		}))
		accepts(t, p.verifier, rsaSigner.token(), admin)
	}
}

func TestAnUnusableKeyIsLoggedOnce(t *testing.T) {
	otherAlg := withMembers(rsaSigner.jwk("sig"), map[string]any{"alg": "PS256"})
	p := newProvider(t, edSigner.jwk("sig"), weakSigner.jwk("sig"), otherAlg, `{"kty":"RSA","kid":"broken","n":"!"}`,
		`{"kid":7}`, ecSigner("encrypting").jwk("enc"))
	for range 2 {
		accepts(t, p.verifier, edSigner.token(), admin)
		p.advance(jwksMaxAge)
	}
	refuses(t, p.verifier, rsaSigner.token(), protocol.ErrTokenInvalid, "no key")
	for mention, want := range map[string]int{
		"issuer=idp": 4, "2048 bits": 1, "PS256": 1, "broken": 1, "key 5": 1, "encrypting": 0,
	} {
		if got := strings.Count(p.log.String(), mention); got != want {
			t.Errorf("the log has %q %d times, want %d:\n%s", mention, got, want, &p.log)
		}
	}
}

func TestAccessTokensThatAreBoundByAnotherClaim(t *testing.T) {
	for provider, test := range map[string]struct {
		claim string
		aud   any
	}{"Cognito": {"client_id", nil}, "Clerk": {"azp", nil}, "Keycloak": {"azp", "account"}} {
		t.Run(provider, func(t *testing.T) {
			v := verifier(t, Issuer{SecretFile: write(t, secret), Claims: ClaimNames{Audience: test.claim}})
			accepts(t, v, hs256(secret, claims{"aud": test.aud, test.claim: "api"}), admin)
			for _, other := range []any{nil, "canary", 7} {
				refuses(t, v, hs256(secret, claims{"aud": "api", test.claim: other}), protocol.ErrTokenInvalid,
					test.claim+" claim")
			}
		})
	}
}

func TestEntraTokenWithTwoHundredGroups(t *testing.T) {
	groups := make([]string, 200)
	for i := range groups {
		groups[i] = fmt.Sprintf("%08d-0000-4000-8000-000000000000", i)
	}
	v := verifier(t, Issuer{SecretFile: write(t, secret), GroupScopes: map[string]scopes{groups[199]: {"admin"}}})
	accepts(t, v, hs256(secret, claims{"scope": nil, "groups": groups}), admin)
}
