package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/protocol"
)

// signer is a key pair of an identity provider.
type signer struct {
	method jwt.SigningMethod
	key    crypto.Signer
	kid    string
}

var (
	rsaSigner  = signer{jwt.SigningMethodRS256, must(rsa.GenerateKey(rand.Reader, 2048)), "rsa"}
	weakSigner = signer{jwt.SigningMethodRS256, must(rsa.GenerateKey(rand.Reader, 1024)), "weak"}
	edSigner   = signer{jwt.SigningMethodEdDSA, ed25519.NewKeyFromSeed(secret), "ed"}
	signers    = []signer{rsaSigner, ecSigner("ec"), edSigner}
)

func ecSigner(kid string) signer {
	return signer{jwt.SigningMethodES256, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), kid}
}

func (s signer) token() string {
	token := unsigned(s.method, nil)
	if s.kid != "" {
		token.Header["kid"] = s.kid
	}
	return must(token.SignedString(s.key))
}

func pemOf(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func publicPEM(key crypto.Signer) []byte {
	return pemOf("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(key.Public())))
}

func TestPublicKeyFile(t *testing.T) {
	for i, s := range signers {
		t.Run(s.method.Alg(), func(t *testing.T) {
			public := publicPEM(s.key)
			v := verifier(t, Issuer{PublicKeyFile: write(t, public)})
			accepts(t, v, s.token(), admin)
			refuses(t, v, hs256(public, nil), protocol.ErrTokenInvalid, "alg must be "+s.method.Alg())
			refuses(t, v, signers[(i+1)%len(signers)].token(), protocol.ErrTokenInvalid, "alg must be")
		})
	}
	v := verifier(t, Issuer{PublicKeyFile: write(t, publicPEM(ecSigner("").key))})
	refuses(t, v, ecSigner("").token(), protocol.ErrTokenInvalid, "signature")
}

func TestPublicKeyFileForms(t *testing.T) {
	key, template := rsaSigner.key, &x509.Certificate{}
	for name, content := range map[string][]byte{
		"PKCS 1": pemOf("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(key.Public().(*rsa.PublicKey))),
		"certificate": pemOf("CERTIFICATE",
			must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))),
		"pasted": []byte("\ufeff" + strings.ReplaceAll(string(publicPEM(key)), "\n", " \r\n  ")),
	} {
		t.Run(name, func(t *testing.T) {
			accepts(t, verifier(t, Issuer{PublicKeyFile: write(t, content)}), rsaSigner.token(), admin)
		})
	}
}

func TestNewRefusals(t *testing.T) {
	good := Issuer{Issuer: "idp", Audience: "api", DefaultTenant: "acme", SecretFile: write(t, secret)}
	public := func(content []byte) func(*Issuer) {
		return func(i *Issuer) { i.SecretFile, i.PublicKeyFile = "", write(t, content) }
	}
	for _, c := range []struct {
		why    string
		change func(*Issuer)
	}{
		{"issuer is required", func(i *Issuer) { i.Issuer = "" }},
		{"reserved", func(i *Issuer) { i.Issuer = "berth" }},
		{"listed twice", func(*Issuer) {}},
		{"audience is required", func(i *Issuer) { i.Audience = "" }},
		{"exactly one", func(i *Issuer) { i.SecretFile = "" }},
		{"exactly one", func(i *Issuer) { i.PublicKeyFile = i.SecretFile }},
		{"jwks_url must be", func(i *Issuer) { i.SecretFile, i.JWKSURL = "", "keys.json" }},
		{"speaks for no tenant", func(i *Issuer) { i.DefaultTenant = "" }},
		{"default_tenant", func(i *Issuer) { i.DefaultTenant = "a b" }},
		{`default_scopes: scope "root"`, func(i *Issuer) { i.DefaultScopes = scopes{"root"} }},
		{`group_scopes "ops"`, func(i *Issuer) { i.GroupScopes = map[string]scopes{"ops": {"root"}} }},
		{"at least 32", func(i *Issuer) { i.SecretFile = write(t, secret[:31]) }},
		{"read key", func(i *Issuer) { i.SecretFile += ".missing" }},
		{"use public_key_file", func(i *Issuer) { i.SecretFile = write(t, publicPEM(rsaSigner.key)) }},
		{"expected PEM", public(secret)},
		{`not "PRIVATE KEY"`, public(pemOf("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(edSigner.key))))},
		{"at least 2048 bits", public(publicPEM(weakSigner.key))},
		{"P-256", public(publicPEM(must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))))},
	} {
		bad := good
		c.change(&bad)
		_, err := New(t.Context(), ownKey, Trust{Issuers: []Issuer{good, bad}}, quiet)
		if err == nil || !strings.Contains(err.Error(), c.why) {
			t.Errorf("got %v; want %q", err, c.why)
		}
	}
	if _, err := New(t.Context(), ownKey[:31], Trust{}, quiet); err == nil {
		t.Error("accepted a short key")
	}
}
