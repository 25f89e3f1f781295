package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/protocol"
)

const (
	jwksMaxAge   = 10 * time.Minute
	jwksCooldown = 10 * time.Second // from the end of one fetch to the start of the next
	jwksTimeout  = 5 * time.Second
	maxJWKSBytes = 1 << 20
)

// keySet holds the keys published at a JWKS URL. The request that finds them
// old or lacking fetches them, so start-up never waits on an identity provider.
// While fetches fail, the last keys stay in use.
type keySet struct {
	lifetime    context.Context // one caller's cancellation must not spoil a fetch that others await
	issuer, url string
	now         func() time.Time

	current atomic.Pointer[fetchedKeys]

	turn      chan struct{} // a lock that can be awaited with a context
	nextFetch time.Time     // owned by whoever has the turn
}

type fetchedKeys struct {
	keys []keyfunc.Keyfunc // one each, as keys of different types may share a kid
	at   time.Time
}

func newKeySet(lifetime context.Context, issuer Issuer) *keySet {
	return &keySet{
		lifetime: lifetime,
		issuer:   issuer.Issuer,
		url:      issuer.JWKSURL,
		now:      time.Now,
		turn:     make(chan struct{}, 1),
	}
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
		return nil, protocol.ErrTokenInvalid.Errorf("the token cannot be checked: its issuer's keys could not be fetched")
	}
	found := set.matching(token)
	if len(found.Keys) == 0 {
		return nil, protocol.ErrTokenInvalid.Errorf("the token's issuer publishes no key for its kid and alg")
	}
	return found, nil
}

func (f *fetchedKeys) matching(token *jwt.Token) (found jwt.VerificationKeySet) {
	if f == nil {
		return found
	}
	for _, candidate := range f.keys {
		key, err := candidate.Keyfunc(token)
		if set, ok := key.(jwt.VerificationKeySet); ok && len(set.Keys) == 1 { // the token has no kid
			key = set.Keys[0]
		}
		if err == nil && methodFor(key) == token.Method {
			found.Keys = append(found.Keys, key)
		}
	}
	return found
}

// refresh fetches the keys, unless that was just tried. The caller has the turn.
func (s *keySet) refresh() {
	if s.now().Before(s.nextFetch) {
		return
	}
	keys, err := s.fetch()
	s.nextFetch = s.now().Add(jwksCooldown)
	if err != nil {
		slog.Warn("cannot fetch an issuer's keys", "issuer", s.issuer, "error", err)
		return
	}
	s.current.Store(&fetchedKeys{keys: keys, at: s.now()})
}

func (s *keySet) fetch() ([]keyfunc.Keyfunc, error) {
	ctx, cancel := context.WithTimeout(s.lifetime, jwksTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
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
	return parseKeySet(body)
}

// parseKeySet skips keys that are unreadable or meant for encryption, so that
// one of them does not cost an issuer the rest.
func parseKeySet(body []byte) ([]keyfunc.Keyfunc, error) {
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(body, &set); err != nil || set.Keys == nil {
		return nil, errors.New(`jwks_url did not answer with a JSON object that has "keys"`)
	}
	var keys []keyfunc.Keyfunc
	for _, raw := range set.Keys {
		var purpose struct{ Use string }
		if json.Unmarshal(raw, &purpose) != nil || purpose.Use != "" && purpose.Use != "sig" {
			continue
		}
		if key, err := keyfunc.NewJWKJSON(raw); err == nil {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
