package auth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/protocol"
)

const (
	jwksMaxAge    = 10 * time.Minute
	jwksCooldown  = 10 * time.Second // from the end of one fetch to the start of the next
	jwksTimeout   = 5 * time.Second
	maxJWKSBytes  = 1 << 20
	maxLoggedKeys = 20
)

// keySet holds the keys published at a JWKS URL. The request that finds them
// old or lacking fetches them, so start-up never waits on an identity provider.
// While fetches fail, the last keys stay in use.
type keySet struct {
	lifetime context.Context // one caller's cancellation must not spoil a fetch that others await
	issuer   Issuer
	now      func() time.Time
	log      *slog.Logger

	current atomic.Pointer[fetchedKeys]

	turn      chan struct{} // a lock that can be awaited with a context
	nextFetch time.Time     // owned by whoever has the turn
	lastBody  []byte        // likewise
}

type fetchedKeys struct {
	keys []publishedKey
	at   time.Time
}

func newKeySet(lifetime context.Context, issuer Issuer, log *slog.Logger) *keySet {
	return &keySet{lifetime: lifetime, issuer: issuer, now: time.Now, log: log, turn: make(chan struct{}, 1)}
}

// key returns the keys that may have signed token. Once they are known, it
// does not wait for another request's fetch.
func (s *keySet) key(ctx context.Context, token *jwt.Token) (any, error) {
	if set := s.current.Load(); len(set.matching(token).Keys) == 0 {
		select {
		case s.turn <- struct{}{}:
			s.refresh()
			<-s.turn
		case <-ctx.Done():
		}
	} else if s.now().Sub(set.at) >= jwksMaxAge {
		select {
		case s.turn <- struct{}{}:
			s.refresh()
			<-s.turn
		default:
		}
	}

	set := s.current.Load()
	if set == nil {
		return nil, protocol.ErrTokenInvalid.Errorf(
			"the token cannot be checked: its issuer's keys could not be fetched")
	}
	found := set.matching(token)
	if len(found.Keys) == 0 {
		return nil, protocol.ErrTokenInvalid.Errorf("the token's issuer publishes no key for its kid and alg")
	}
	return found, nil
}

// matching allows for keys of different types that share a kid, and for tokens that have none.
func (f *fetchedKeys) matching(token *jwt.Token) (found jwt.VerificationKeySet) {
	if f == nil {
		return found
	}
	id, named := token.Header["kid"]
	for _, candidate := range f.keys {
		if candidate.method == token.Method && (!named || id == candidate.id) {
			found.Keys = append(found.Keys, candidate.key)
		}
	}
	return found
}

// refresh fetches the keys, unless that was just tried. The caller has the turn.
func (s *keySet) refresh() {
	if s.now().Before(s.nextFetch) {
		return
	}
	if err := s.replaceKeys(); err != nil {
		s.log.Warn("cannot fetch an issuer's keys", "issuer", s.issuer.Issuer, "error", err)
	}
	s.nextFetch = s.now().Add(jwksCooldown)
}

// replaceKeys logs the keys that it cannot use, once for each version of the set.
func (s *keySet) replaceKeys() error {
	body, err := s.fetch()
	if err != nil {
		return err
	}
	keys, unusable, err := parseKeySet(body)
	if err != nil {
		return err
	}
	if !bytes.Equal(body, s.lastBody) {
		for _, why := range unusable[:min(len(unusable), maxLoggedKeys)] {
			s.log.Warn("cannot use one of an issuer's keys", "issuer", s.issuer.Issuer, "error", why)
		}
	}
	s.lastBody = body
	s.current.Store(&fetchedKeys{keys: keys, at: s.now()})
	return nil
}

func (s *keySet) fetch() ([]byte, error) {
	ctx, cancel := context.WithTimeout(s.lifetime, jwksTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.issuer.JWKSURL, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true // fetches are too rare to keep a connection for
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("jwks_url answered with status %d", response.StatusCode)
	}
	if request.URL.Scheme == "https" && response.Request.URL.Scheme != "https" {
		return nil, errors.New("jwks_url redirects from https to http")
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxJWKSBytes+1))
	if err != nil {
		return nil, err
	}
	if len(body) > maxJWKSBytes {
		return nil, fmt.Errorf("the key set is larger than %d MiB", maxJWKSBytes>>20)
	}
	return body, nil
}

// publishedKey is a key of an issuer's set that can verify tokens.
type publishedKey struct {
	id     string
	method jwt.SigningMethod
	key    any
}

// parseKeySet returns the signing keys of a set, and why each that Berth cannot use was left out.
// One such key does not cost an issuer the rest.
func parseKeySet(body []byte) (keys []publishedKey, unusable []error, err error) {
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(body, &set); err != nil || set.Keys == nil {
		return nil, nil, errors.New(`jwks_url did not answer with a JSON object that has "keys"`)
	}
	for i, raw := range set.Keys {
		var listed jwkset.JWKMarshal
		if err := json.Unmarshal(raw, &listed); err != nil {
			unusable = append(unusable, fmt.Errorf("key %d: %w", i+1, err))
			continue
		}
		if listed.USE != "" && listed.USE != jwkset.UseSig {
			continue
		}
		key, err := parseKey(listed)
		if err != nil {
			unusable = append(unusable, fmt.Errorf("key %d, with kid %.80q: %w", i+1, listed.KID, err))
			continue
		}
		keys = append(keys, key)
	}
	return keys, unusable, nil
}

// parseKey reads only the numbers of the key. The set is trusted for where it came from, so its
// certificates and their thumbprints prove nothing, and providers such as Auth0 spell them in ways of their own.
func parseKey(listed jwkset.JWKMarshal) (publishedKey, error) {
	bare := jwkset.JWKMarshal{KTY: listed.KTY, CRV: listed.CRV, X: listed.X, Y: listed.Y, N: listed.N, E: listed.E}
	parsed, err := jwkset.NewJWKFromMarshal(bare, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{})
	if err != nil {
		return publishedKey{}, err
	}
	method := methodFor(parsed.Key())
	if method == nil {
		return publishedKey{}, errKeyKind
	}
	if listed.ALG != "" && listed.ALG.String() != method.Alg() {
		return publishedKey{}, fmt.Errorf("its alg is %.20q, and Berth uses such a key only for %s",
			listed.ALG, method.Alg())
	}
	return publishedKey{id: listed.KID, method: method, key: parsed.Key()}, nil
}
