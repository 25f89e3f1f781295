package auth

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/gateway/internal/keyfile"
	"github.com/berth-sh/berth/protocol"
)

const minRSABits = 2048

var errKeyKind = fmt.Errorf("expected an RSA key of at least %d bits, a P-256 key or an Ed25519 key", minRSABits)

// Issuer is an identity provider whose tokens Berth accepts. Unless it is given
// more, it speaks for its default tenant alone, and cannot grant the scope operator.
type Issuer struct {
	// Issuer is what a token's iss must be, and Audience what its audience claim must include.
	Issuer   string `yaml:"issuer"`
	Audience string `yaml:"audience"`

	// Exactly one of these is set. A secret is for HS256; the others are for
	// RS256, ES256 and EdDSA.
	SecretFile    string `yaml:"secret_file"`
	PublicKeyFile string `yaml:"public_key_file"`
	JWKSURL       string `yaml:"jwks_url"`

	Claims ClaimNames `yaml:"claims"`

	// DefaultTenant is for a token that names none.
	DefaultTenant string `yaml:"default_tenant"`
	// DefaultScopes are for a token that gets none from its scope claim or its groups.
	DefaultScopes []protocol.Scope `yaml:"default_scopes" oneof:"sessions admin attach watch operator"`
	// GroupScopes are added for each group that a token lists.
	GroupScopes map[string][]protocol.Scope `yaml:"group_scopes" oneof:"sessions admin attach watch operator"`

	// AllowedTenants, unless empty, are the tenants that it speaks for. "*" is all.
	AllowedTenants []string `yaml:"allowed_tenants"`
	// AllowedScopes, unless empty, are the scopes that it may grant.
	AllowedScopes []protocol.Scope `yaml:"allowed_scopes" oneof:"sessions admin attach watch operator"`
}

// ClaimNames says where an issuer's tokens keep each fact. The defaults are
// aud, tenant, scope, sub, session and groups. A name such as realm_access.roles
// reaches into an object, unless a claim has that very name.
type ClaimNames struct {
	Audience string `yaml:"audience"`
	Tenant   string `yaml:"tenant"`
	Scope    string `yaml:"scope"`
	Subject  string `yaml:"subject"`
	Session  string `yaml:"session"`
	Groups   string `yaml:"groups"`
}

func (c ClaimNames) withDefaults() ClaimNames {
	return ClaimNames{
		Audience: cmp.Or(c.Audience, "aud"),
		Tenant:   cmp.Or(c.Tenant, "tenant"),
		Scope:    cmp.Or(c.Scope, "scope"),
		Subject:  cmp.Or(c.Subject, "sub"),
		Session:  cmp.Or(c.Session, "session"),
		Groups:   cmp.Or(c.Groups, "groups"),
	}
}

// Check returns the first mistake that shows without reading a file.
func (i Issuer) Check() error {
	keys := []string{i.SecretFile, i.PublicKeyFile, i.JWKSURL}
	keys = slices.DeleteFunc(keys, func(s string) bool { return s == "" })
	switch {
	case i.Issuer == "":
		return errors.New("issuer is required: the iss claim of its tokens")
	case i.Issuer == ownName:
		return fmt.Errorf("the issuer %q is reserved for Berth's own tokens", ownName)
	case i.Audience == "":
		return fmt.Errorf("audience is required: the %s claim of its tokens", i.Claims.withDefaults().Audience)
	case len(keys) != 1:
		return errors.New("expected exactly one of secret_file, public_key_file and jwks_url")
	}
	if i.JWKSURL != "" {
		u, err := url.Parse(i.JWKSURL)
		if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
			return errors.New("jwks_url must be an https:// or http:// URL")
		}
	}
	if i.DefaultTenant != "" {
		if err := protocol.CheckName("default_tenant", i.DefaultTenant); err != nil {
			return errors.New(protocol.AsProblem(err).Detail)
		}
	}
	for group, scopes := range i.GroupScopes {
		if err := checkScopes(scopes); err != nil {
			return fmt.Errorf("group_scopes %q: %w", group, err)
		}
	}
	if err := checkScopes(i.DefaultScopes); err != nil {
		return fmt.Errorf("default_scopes: %w", err)
	}
	return i.checkAllowed()
}

// trustedIssuer is an [Issuer] with its keys at hand.
type trustedIssuer struct {
	Issuer
	algorithms []string
	key        func(context.Context, *jwt.Token) (any, error)
}

func trust(ctx context.Context, issuer Issuer, log *slog.Logger) (*trustedIssuer, error) {
	if err := issuer.Check(); err != nil {
		return nil, err
	}
	switch {
	case issuer.SecretFile != "":
		secret, err := keyfile.Load(issuer.SecretFile)
		if err != nil {
			return nil, err
		}
		// Anyone who knows a public key could sign with it as a secret.
		if strings.Contains(string(secret), "-----BEGIN") {
			return nil, fmt.Errorf("secret_file %s holds a PEM key: use public_key_file", issuer.SecretFile)
		}
		return withKey(issuer, jwt.SigningMethodHS256, secret), nil
	case issuer.PublicKeyFile != "":
		text, err := keyfile.Load(issuer.PublicKeyFile)
		if err != nil {
			return nil, err
		}
		method, key, err := parsePublicKey(text)
		if err != nil {
			return nil, fmt.Errorf("public_key_file %s: %w", issuer.PublicKeyFile, err)
		}
		return withKey(issuer, method, key), nil
	}
	return &trustedIssuer{issuer, []string{"RS256", "ES256", "EdDSA"}, newKeySet(ctx, issuer, log).key}, nil
}

func withKey(issuer Issuer, method jwt.SigningMethod, key any) *trustedIssuer {
	fixed := func(context.Context, *jwt.Token) (any, error) { return key, nil }
	return &trustedIssuer{issuer, []string{method.Alg()}, fixed}
}

// parsePublicKey reads the first PEM block, however its lines are indented or ended.
func parsePublicKey(text []byte) (method jwt.SigningMethod, key any, err error) {
	lines := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\r' || r == '\n' })
	for i, line := range lines {
		lines[i] = strings.TrimSpace(line)
	}
	block, _ := pem.Decode([]byte(strings.Join(lines, "\n")))
	if block == nil {
		return nil, nil, errors.New("expected PEM text that starts with -----BEGIN PUBLIC KEY-----")
	}
	switch block.Type {
	case "PUBLIC KEY":
		key, err = x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		key, err = x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		var certificate *x509.Certificate
		certificate, err = x509.ParseCertificate(block.Bytes)
		if err == nil {
			key = certificate.PublicKey
		}
	default:
		err = fmt.Errorf("expected a PUBLIC KEY or a CERTIFICATE, not %.40q", block.Type)
	}
	if err != nil {
		return nil, nil, err
	}
	method = methodFor(key)
	if method == nil {
		return nil, nil, errKeyKind
	}
	return method, key, nil
}

// methodFor returns the one algorithm that a public key verifies, or nil if Berth does not accept the key.
func methodFor(key any) jwt.SigningMethod {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if key.N.BitLen() >= minRSABits {
			return jwt.SigningMethodRS256
		}
	case *ecdsa.PublicKey:
		if key.Curve == elliptic.P256() {
			return jwt.SigningMethodES256
		}
	case ed25519.PublicKey:
		return jwt.SigningMethodEdDSA
	}
	return nil
}

// anyTenant, among an issuer's allowed tenants, stands for all.
const anyTenant = "*"

func (i Issuer) allowsTenant(tenant string) bool {
	if len(i.AllowedTenants) == 0 {
		return tenant == i.DefaultTenant
	}
	return slices.Contains(i.AllowedTenants, tenant) || slices.Contains(i.AllowedTenants, anyTenant)
}

// allowsScope keeps operator, which reaches every tenant, from an issuer unless it is listed.
func (i Issuer) allowsScope(scope protocol.Scope) bool {
	if len(i.AllowedScopes) == 0 {
		return scope != protocol.ScopeOperator
	}
	return slices.Contains(i.AllowedScopes, scope)
}

// checkAllowed refuses allowed tenants and scopes that the issuer's own settings break.
func (i Issuer) checkAllowed() error {
	if i.DefaultTenant == "" && len(i.AllowedTenants) == 0 {
		return errors.New(`it speaks for no tenant: ` +
			`set default_tenant, or list its tenants in allowed_tenants, where "*" is all`)
	}
	for _, tenant := range i.AllowedTenants {
		if tenant == anyTenant {
			continue
		}
		if err := protocol.CheckName("each of allowed_tenants", tenant); err != nil {
			return errors.New(protocol.AsProblem(err).Detail)
		}
	}
	if i.DefaultTenant != "" && !i.allowsTenant(i.DefaultTenant) {
		return fmt.Errorf("default_tenant %s is not in allowed_tenants", i.DefaultTenant)
	}
	if err := checkScopes(i.AllowedScopes); err != nil {
		return fmt.Errorf("allowed_scopes: %w", err)
	}
	for _, scope := range slices.Concat(append(slices.Collect(maps.Values(i.GroupScopes)), i.DefaultScopes)...) {
		if !i.allowsScope(scope) {
			return fmt.Errorf("the scope %s is granted by default or to a group, but is not in allowed_scopes", scope)
		}
	}
	return nil
}
