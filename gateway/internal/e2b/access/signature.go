package access

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// listEvery bounds how often requests that show no token can have every host asked for its sessions.
const listEvery = 250 * time.Millisecond

var (
	errSignatureExpired = wire.Errorf(http.StatusUnauthorized, "signature is already expired")
	errSignature        = wire.Errorf(http.StatusUnauthorized, "the signature is not that of a running sandbox")
)

func isSigned(c echo.Context) bool { return c.Path() == "/files" && c.QueryParam("signature") != "" }

// signature is a digest of a file request and of a sandbox's access token. Nothing else in the URL names the sandbox.
type signature struct {
	digest        []byte
	before, after string // what was digested around the token
}

func readSignature(r *http.Request) (signature, error) {
	query := r.URL.Query()
	// A '+' that was not escaped has become a space.
	text := strings.ReplaceAll(strings.TrimPrefix(query.Get("signature"), "v1_"), " ", "+")
	digest, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil || len(digest) != sha256.Size {
		return signature{}, errSignature
	}
	operation := "write"
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		operation = "read"
	}
	path, user := query.Get("path"), query.Get("username")
	// With a ':' in the user, the same digest would be that of another path or operation.
	if len(path) > protocol.MaxPathBytes || len(user) > protocol.MaxNameBytes || strings.Contains(user, ":") {
		return signature{}, errSignature
	}
	s := signature{digest: digest, before: path + ":" + operation + ":" + user + ":"}
	if expiry := query.Get("signature_expiration"); expiry != "" {
		seconds, err := strconv.ParseInt(expiry, 10, 64)
		if err != nil {
			return signature{}, errSignature
		}
		if seconds < time.Now().Unix() {
			return signature{}, errSignatureExpired
		}
		s.after = ":" + strconv.FormatInt(seconds, 10)
	}
	return s, nil
}

// find returns the token, among these, that the signature was made with.
func (s signature) find(tokens []string) (string, bool) {
	for _, token := range tokens {
		sum := sha256.Sum256([]byte(s.before + token + s.after))
		if hmac.Equal(sum[:], s.digest) {
			return token, true
		}
	}
	return "", false
}

// awakeList has the access tokens of the owners of all sessions that were awake when the hosts were last asked.
type awakeList struct {
	turn   chan struct{} // guards the rest, and keeps forged signatures to one core
	tokens []string
	asked  time.Time
}

func (g *Gate) tokenOfSignature(r *http.Request) (string, error) {
	ctx, arrived := r.Context(), time.Now()
	s, err := readSignature(r)
	if err != nil {
		return "", err
	}
	for {
		token, asked, err := g.search(ctx, s, arrived)
		switch {
		case token != "" || err != nil:
			return token, err
		case asked.After(arrived):
			return "", errSignature
		}
		if err := cluster.Sleep(ctx, listEvery-time.Since(asked)); err != nil {
			return "", err
		}
	}
}

// search asks the hosts again if the list lacks the token, is older than the request, and may be renewed.
// It also returns the time of the list.
func (g *Gate) search(ctx context.Context, s signature, arrived time.Time) (token string, asked time.Time, err error) {
	list := g.awake
	select {
	case list.turn <- struct{}{}:
		defer func() { <-list.turn }()
	case <-ctx.Done():
		return "", asked, context.Cause(ctx)
	}
	token, found := s.find(list.tokens)
	if found || list.asked.After(arrived) || time.Since(list.asked) < listEvery {
		return token, list.asked, nil
	}
	now := time.Now()
	// A caller who hangs up must not leave an empty list behind for the others.
	sessions, err := g.routes.Backend.AwakeSessions(context.WithoutCancel(ctx))
	if err != nil {
		return "", asked, err
	}
	list.tokens, list.asked = g.tokensOf(sessions, now), now
	token, _ = s.find(list.tokens)
	return token, now, nil
}

// tokensOf returns every access token that the sessions' owners may hold.
func (g *Gate) tokensOf(sessions []cluster.AwakeSession, now time.Time) (tokens []string) {
	for _, session := range sessions {
		for _, key := range cluster.Keys(g.key()) {
			for _, at := range []time.Time{now, now.Add(-tokenPeriod)} {
				if token, err := signToken(key, session, at); err == nil {
					tokens = append(tokens, token)
				}
			}
		}
	}
	return tokens
}
