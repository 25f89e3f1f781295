// Package client is Berth's Go SDK. A [Client] has a method for each HTTP
// route, and [Client.Connect] opens a [Socket] that reconnects by itself.
//
// Every refusal by the server unwraps to a [*protocol.Problem], so
// errors.Is(err, protocol.ErrSessionNotFound) works on any result.
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/text"
)

// defaultURL is where berth up listens by default.
const defaultURL = "http://127.0.0.1:7681"

// Client talks to one gateway. It is safe for concurrent use.
type Client struct {
	url     string
	http    *http.Client
	source  TokenSource
	backoff backoff

	mu    sync.Mutex
	token string // empty when the source must be asked
}

// TokenSource returns a new token for the same tenant, subject, scopes and
// session. It may be called concurrently, and must return when ctx ends.
type TokenSource func(ctx context.Context) (string, error)

// Option changes how [New] builds a client.
type Option func(*Client)

// WithHTTPClient sends requests and opens sockets through h. Redirects are
// never followed, so that a token reaches no other address.
func WithHTTPClient(h *http.Client) Option {
	return func(c *Client) { c.http = h }
}

// WithTokenSource renews the token: on an open socket before it lapses, and
// after the server refuses it. The token given to [New] may then be empty.
func WithTokenSource(source TokenSource) Option {
	return func(c *Client) { c.source = source }
}

// New returns a client for the gateway at rawURL. Either argument may be all of a text file, as it was saved.
func New(rawURL, token string, options ...Option) (*Client, error) {
	u, err := url.Parse(trim(rawURL))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("the URL must start with http:// or https:// and name a host, as in " + defaultURL)
	}
	if u.User != nil || u.RawQuery != "" || u.ForceQuery || u.Fragment != "" {
		return nil, errors.New("the URL cannot have a user, a query or a fragment; give the token separately")
	}
	c := &Client{url: strings.TrimRight(u.String(), "/"), backoff: defaultBackoff}
	for _, option := range options {
		option(c)
	}
	var own http.Client
	if c.http != nil {
		own = *c.http
	}
	own.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c.http = &own
	if c.source == nil || trim(token) != "" {
		c.token, err = cleanToken(token)
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

// FromEnv returns a client for the gateway at BERTH_URL, with the token in BERTH_TOKEN.
// Without the first, it is the address at which berth up listens by default.
func FromEnv(options ...Option) (*Client, error) {
	c, err := New(cmp.Or(trim(os.Getenv("BERTH_URL")), defaultURL), os.Getenv("BERTH_TOKEN"), options...)
	if errors.Is(err, protocol.ErrTokenMissing) {
		return nil, protocol.ErrTokenMissing.Errorf("BERTH_TOKEN is not set; `berth token` prints one")
	}
	return c, err
}

// URL returns the gateway's address, with no slash at its end.
func (c *Client) URL() string { return c.url }

func trim(value string) string { return strings.TrimSpace(text.Decode(value)) }

func cleanToken(token string) (string, error) {
	token = trim(token)
	if token == "" {
		return "", protocol.ErrTokenMissing.Errorf("the token is empty")
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", protocol.ErrTokenInvalid.Errorf(
			"the token has a space, a line break or another stray character inside it")
	}
	return token, nil
}

// authorization returns the headers that carry the current token.
func (c *Client) authorization(ctx context.Context) (http.Header, error) {
	c.mu.Lock()
	token := c.token
	c.mu.Unlock()
	if token == "" {
		var err error
		token, err = c.newToken(ctx)
		if err != nil {
			return nil, err
		}
		c.setToken(token)
	}
	return http.Header{"Authorization": {"Bearer " + token}}, nil
}

func (c *Client) newToken(ctx context.Context) (string, error) {
	token, err := c.source(ctx)
	if err != nil {
		return "", fmt.Errorf("get a token: %w", err)
	}
	return cleanToken(token)
}

func (c *Client) setToken(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token = token
}

// dropRefusedToken reports whether another token could mend err and the source
// can give one. If so, the next request asks for it.
func (c *Client) dropRefusedToken(err error) bool {
	p, ok := errors.AsType[*protocol.Problem](err)
	if !ok || c.source == nil || p.CloseCode() != protocol.CloseUnauthorized {
		return false
	}
	c.setToken("")
	return true
}

// randomName returns a name that no other client will choose.
func randomName(prefix string) string {
	return prefix + strings.ToLower(rand.Text()[:16])
}
