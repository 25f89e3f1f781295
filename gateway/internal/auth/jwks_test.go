package auth

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/MicahParks/jwkset"

	"github.com/berth-sh/berth/protocol"
)

// provider serves a JWKS on loopback to a verifier whose key cache runs on a clock that the test moves.
type provider struct {
	verifier *Verifier
	server   *httptest.Server
	stop     context.CancelFunc
	handler  atomic.Value // http.HandlerFunc
	fetches  atomic.Int32
	elapsed  atomic.Int64
	log      strings.Builder
}

func newProvider(t *testing.T, keys ...string) *provider {
	p := &provider{}
	p.publish(keys...)
	p.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.fetches.Add(1)
		p.handler.Load().(http.HandlerFunc)(w, r)
	}))
	t.Cleanup(p.server.Close)

	var ctx context.Context
	ctx, p.stop = context.WithCancel(t.Context())
	issuer := Issuer{Issuer: "idp", Audience: "api", DefaultTenant: "acme", JWKSURL: p.server.URL}
	p.verifier = must(New(ctx, ownKey, Trust{Issuers: []Issuer{issuer}}, quiet))
	set, start := newKeySet(ctx, issuer, slog.New(slog.NewTextHandler(&p.log, nil))), time.Now()
	set.now = func() time.Time { return start.Add(time.Duration(p.elapsed.Load())) }
	p.verifier.issuers["idp"].key = set.key
	return p
}

func (p *provider) serve(handler http.HandlerFunc) { p.handler.Store(handler) }
func (p *provider) advance(d time.Duration)        { p.elapsed.Add(int64(d)) }

func (p *provider) publish(keys ...string) {
	p.serve(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"keys":[%s]}`, strings.Join(keys, ",")) })
}

func (s signer) jwk(use jwkset.USE) string {
	options := jwkset.JWKOptions{Metadata: jwkset.JWKMetadataOptions{KID: s.kid, USE: use}}
	return string(must(json.Marshal(must(jwkset.NewJWKFromKey(s.key.Public(), options)).Marshal())))
}

func TestJWKSKeyTypes(t *testing.T) {
	encrypting := ecSigner("encrypting")
	keys := []string{
		`{"kty":"future"}`, `{"kty":"RSA","n":"!"}`, weakSigner.jwk("sig"), encrypting.jwk("enc"),
		fmt.Sprintf(`{"kty":"oct","k":%q}`, base64.RawURLEncoding.EncodeToString(secret)),
	}
	for _, s := range signers {
		keys = append(keys, s.jwk(""))
	}
	v := verifier(t, Issuer{JWKSURL: newProvider(t, keys...).server.URL})
	for _, s := range signers {
		accepts(t, v, s.token(), admin)
		s.kid = ""
		accepts(t, v, s.token(), admin)
	}
	refuses(t, v, ecSigner("ec").token(), protocol.ErrTokenInvalid, "signature")
	refuses(t, v, ecSigner("").token(), protocol.ErrTokenInvalid, "signature")
	refuses(t, v, ecSigner("rsa").token(), protocol.ErrTokenInvalid, "no key")
	refuses(t, v, weakSigner.token(), protocol.ErrTokenInvalid, "no key")
	refuses(t, v, encrypting.token(), protocol.ErrTokenInvalid, "no key")
	refuses(t, v, hs256(secret, nil), protocol.ErrTokenInvalid, "alg must be")
}

func TestUnknownKidsShareOneFetch(t *testing.T) {
	p := newProvider(t, edSigner.jwk("sig"))
	for round := int32(1); round <= 2; round++ {
		var requests sync.WaitGroup
		for i := range 20 {
			requests.Go(func() {
				_, err := p.verifier.Verify(t.Context(), ecSigner(fmt.Sprint(i)).token())
				if !errors.Is(err, protocol.ErrTokenInvalid) {
					t.Errorf("got %v", err)
				}
				accepts(t, p.verifier, edSigner.token(), admin)
			})
		}
		requests.Wait()
		if got := p.fetches.Load(); got != round {
			t.Fatalf("%d fetches after round %d", got, round)
		}
		p.advance(jwksCooldown)
	}
}

func TestJWKSRotation(t *testing.T) {
	old, fresh := ecSigner("old"), ecSigner("fresh")
	p := newProvider(t, old.jwk("sig"))
	accepts(t, p.verifier, old.token(), admin)

	p.publish(old.jwk("sig"), fresh.jwk("sig"))
	p.advance(jwksCooldown)
	accepts(t, p.verifier, fresh.token(), admin)

	p.publish(fresh.jwk("sig"))
	p.advance(jwksMaxAge)
	refuses(t, p.verifier, old.token(), protocol.ErrTokenInvalid, "no key")
}

func TestJWKSOutage(t *testing.T) {
	for name, broken := range map[string]http.HandlerFunc{
		"not found":  http.NotFound,
		"a web page": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
		"other JSON": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") },
		"too large": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"keys":[]}`, strings.Repeat(" ", maxJWKSBytes))
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProvider(t)
			p.serve(broken)
			refuses(t, p.verifier, edSigner.token(), protocol.ErrTokenInvalid, "could not be fetched")

			p.publish(edSigner.jwk("sig"))
			p.advance(jwksCooldown)
			accepts(t, p.verifier, edSigner.token(), admin)

			p.serve(broken)
			p.advance(jwksMaxAge)
			accepts(t, p.verifier, edSigner.token(), admin)
			accepts(t, p.verifier, edSigner.token(), admin)
			if got := p.fetches.Load(); got != 3 {
				t.Errorf("%d fetches; want 3", got)
			}
		})
	}
}

func TestUnreachableJWKSStopsNoOtherIssuer(t *testing.T) {
	p := newProvider(t)
	p.serve(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	v := verifier(t, Issuer{JWKSURL: p.server.URL})
	refuses(t, v, edSigner.token(), protocol.ErrTokenInvalid, "could not be fetched")
	accepts(t, v, hs256(ownKey, claims{"iss": "berth", "aud": "berth", "sub_issuer": "idp"}), admin)
}

func TestStalledFetchHoldsUpNoKnownKey(t *testing.T) {
	p := newProvider(t, edSigner.jwk("sig"))
	accepts(t, p.verifier, edSigner.token(), admin)
	stalled, done := make(chan struct{}), make(chan error, 1)
	p.serve(func(_ http.ResponseWriter, r *http.Request) {
		close(stalled)
		<-r.Context().Done()
	})
	p.advance(jwksMaxAge)
	go func() {
		_, err := p.verifier.Verify(t.Context(), rsaSigner.token())
		done <- err
	}()
	<-stalled
	accepts(t, p.verifier, edSigner.token(), admin)
	if len(done) > 0 {
		t.Error("the known key waited for the fetch")
	}
	p.stop()
	if err := <-done; !errors.Is(err, protocol.ErrTokenInvalid) {
		t.Errorf("got %v", err)
	}
}
