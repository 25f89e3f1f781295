package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	mcpauth "github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	wellKnown    = "/.well-known/oauth-protected-resource"
	publicMCP    = "https://berth.test/mcp"
	loginServer  = "https://login.test"
	issuerSecret = "the secret that signs the issuer's tokens"
)

func outsideIssuer(t *testing.T, name, audience string) auth.Issuer {
	file := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(file, []byte(issuerSecret), 0o600); err != nil {
		t.Fatal(err)
	}
	return auth.Issuer{Issuer: name, Audience: audience, SecretFile: file, DefaultTenant: "default"}
}

func siteWithIssuers(t *testing.T, issuers ...auth.Issuer) *previewSite {
	return newPreviewSite(t, http.NotFound, func(c *Config) { c.Issuers = issuers })
}

func (s *previewSite) challenge(address string, headers ...string) string {
	s.Helper()
	response := s.open(http.MethodPost, address, nil, headers...)
	if response.StatusCode != http.StatusUnauthorized {
		s.Fatalf("%s answered %s", address, response.Status)
	}
	return response.Header.Get("WWW-Authenticate")
}

func (s *previewSite) metadata(address string, headers ...string) (metadata oauthex.ProtectedResourceMetadata) {
	s.Helper()
	response, body := s.get(address, headers...)
	if response.StatusCode != http.StatusOK {
		s.Fatalf("%s answered %s", address, body)
	}
	s.must(json.Unmarshal([]byte(body), &metadata))
	return metadata
}

// authorizationServer grants what it is asked for. Its code is the query of the request for authorization.
func authorizationServer(t *testing.T) http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET login.test/.well-known/oauth-authorization-server",
		func(w http.ResponseWriter, _ *http.Request) {
			cluster.WriteJSON(w, http.StatusOK, oauthex.AuthServerMeta{
				Issuer: loginServer, AuthorizationEndpoint: loginServer + "/authorize",
				TokenEndpoint:                 loginServer + "/token",
				CodeChallengeMethodsSupported: []string{"S256"},
			})
		})
	routes.HandleFunc("POST login.test/token", func(w http.ResponseWriter, r *http.Request) {
		asked, _ := url.ParseQuery(r.FormValue("code"))
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{
			"iss": loginServer, "sub": "user", "aud": asked.Get("resource"), "scope": asked.Get("scope"),
			"exp": time.Now().Add(time.Hour).Unix(),
		}).SignedString([]byte(issuerSecret))
		if err != nil {
			t.Error(err)
		}
		cluster.WriteJSON(w, http.StatusOK, map[string]string{"access_token": token, "token_type": "Bearer"})
	})
	return routes
}

// behindProxy ends TLS for berth.test and passes its requests to the gateway. It answers all others from login.
type behindProxy struct {
	gateway http.RoundTripper
	login   http.Handler
}

func (p behindProxy) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if r.URL.Host != "berth.test" {
		recorder := httptest.NewRecorder()
		p.login.ServeHTTP(recorder, r)
		return recorder.Result(), nil
	}
	r.Header.Set("X-Forwarded-Proto", r.URL.Scheme)
	r.URL.Scheme = "http"
	return p.gateway.RoundTrip(r)
}

func TestMCPClientSignsInKnowingOnlyTheURL(t *testing.T) {
	s := siteWithIssuers(t, outsideIssuer(t, loginServer, publicMCP))
	web := &http.Client{Transport: behindProxy{s.web.Transport, authorizationServer(t)}}
	signIn, err := mcpauth.NewAuthorizationCodeHandler(&mcpauth.AuthorizationCodeHandlerConfig{
		Client: web, RedirectURL: "http://localhost/callback",
		PreregisteredClient: &oauthex.ClientCredentials{ClientID: "assistant"},
		AuthorizationCodeFetcher: func(
			_ context.Context, args *mcpauth.AuthorizationArgs,
		) (*mcpauth.AuthorizationResult, error) {
			page, err := url.Parse(args.URL)
			if err != nil {
				return nil, err
			}
			return &mcpauth.AuthorizationResult{Code: page.RawQuery, State: page.Query().Get("state")}, nil
		},
	})
	s.must(err)
	transport := &mcp.StreamableClientTransport{Endpoint: publicMCP, HTTPClient: web, OAuthHandler: signIn}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	s.must(err)
	defer session.Close()
	list, err := session.ListTools(t.Context(), nil)
	s.must(err)
	if len(list.Tools) == 0 {
		t.Error("there are no tools")
	}
}

func TestMCPMetadataNamesTheURLThatTheClientUsed(t *testing.T) {
	s := siteWithIssuers(t, outsideIssuer(t, loginServer, publicMCP))
	for _, c := range []struct{ reached, forwarded, want string }{
		{s.url, "", s.url},
		{"http://other.test:8443", "HTTPS, http", "https://other.test:8443"},
		{"http://other.test", "javascript", "http://other.test"},
		{"http://berth.test", "", "https://berth.test"}, // as the audience has it
	} {
		headers := []string{"X-Forwarded-Proto", c.forwarded, "X-Forwarded-Host", "stranger.test"}
		want := `Bearer resource_metadata="` + c.want + wellKnown + `/mcp", scope="sessions"`
		if got := s.challenge(c.reached+"/mcp", headers...); got != want {
			t.Errorf("got the challenge %s, want %s", got, want)
		}
		for _, path := range []string{"", "/mcp"} {
			if got := s.metadata(c.reached+wellKnown+path, headers...).Resource; got != c.want+path {
				t.Errorf("got the resource %s, want %s", got, c.want+path)
			}
		}
	}
	got := s.challenge(s.url+"/mcp", "Authorization", "Bearer wrong")
	if !strings.HasSuffix(got, `, error="invalid_token"`) {
		t.Errorf("a wrong token got the challenge %s", got)
	}
}

func TestMCPMetadataListsTheIssuersThatAClientCanUse(t *testing.T) {
	var issuers []auth.Issuer
	for _, name := range []string{
		"backend", "http://plain.test", "https://tenant.test/", "https://a.test?b", "http://127.0.0.1:8080/realms/a",
	} {
		issuers = append(issuers, outsideIssuer(t, name, "berth"))
	}
	issuers[2].DefaultScopes = []protocol.Scope{protocol.ScopeSessions}
	s := siteWithIssuers(t, issuers...)
	metadata := s.metadata(s.url + wellKnown + "/mcp")
	want := []string{"https://tenant.test/", "http://127.0.0.1:8080/realms/a"}
	if !slices.Equal(metadata.AuthorizationServers, want) {
		t.Errorf("got %q, want %q", metadata.AuthorizationServers, want)
	}
	challenge := s.challenge(s.url + "/mcp")
	if metadata.ScopesSupported != nil || strings.Contains(challenge, "scope") {
		t.Errorf("an issuer that may not know Berth's scopes would be asked for one: %q, %s", metadata.ScopesSupported,
			challenge)
	}
}

func TestMCPOffersNoSignInWithoutAnAuthorizationServer(t *testing.T) {
	s := siteWithIssuers(t, outsideIssuer(t, "backend", "berth"))
	if got := s.challenge(s.url + "/mcp"); got != "Bearer" {
		t.Errorf("got the challenge %s", got)
	}
	response, body := s.get(s.url + wellKnown + "/mcp")
	if response.StatusCode != http.StatusNotFound || !strings.Contains(body, "berth token") {
		t.Errorf("got %s: %s", response.Status, body)
	}
}

func TestPagesCanDiscoverMCPSignIn(t *testing.T) {
	const allowed, other = "https://app.test", "https://other.test"
	s := newPreviewSite(t, http.NotFound, func(c *Config) {
		c.Issuers = []auth.Issuer{outsideIssuer(t, loginServer, publicMCP)}
		c.AllowedOrigins = []frontend.Origin{allowed}
	})
	for _, method := range []string{http.MethodOptions, http.MethodGet} {
		header := s.open(method, s.url+wellKnown+"/mcp", nil, "Origin", other,
			"Access-Control-Request-Method", "GET", "Access-Control-Request-Headers", "mcp-protocol-version").Header
		allowsHeader := method == http.MethodGet || header.Get("Access-Control-Allow-Headers") == "mcp-protocol-version"
		if header.Get("Access-Control-Allow-Origin") != "*" || !allowsHeader {
			t.Errorf("%s of the metadata got %v", method, header)
		}
	}
	header := s.open(http.MethodPost, s.url+"/mcp", nil, "Origin", allowed).Header
	if !strings.Contains(header.Get("Access-Control-Expose-Headers"), "WWW-Authenticate") {
		t.Errorf("an allowed page cannot read the challenge: %v", header)
	}
	header = s.open(http.MethodPost, s.url+"/mcp", nil, "Origin", other).Header
	if header.Get("Access-Control-Allow-Origin") != "" {
		t.Errorf("another page can read /mcp: %v", header)
	}
}
