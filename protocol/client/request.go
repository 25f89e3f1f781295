package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

const (
	maxResponseBytes = 64 << 20
	maxProblemBytes  = 64 << 10
)

// request is one call of the HTTP API.
type request struct {
	op       *protocol.Operation
	ids      []string // for the operation's path
	query    url.Values
	header   http.Header
	body     any       // sent as JSON
	upload   *upload   // sent as it is, in place of body
	progress *Progress // of a file or an archive
	once     bool      // it must not be repeated, whatever its operation allows
	queued   bool      // the server has waited for room already, so a lack of it is final
}

func newRequest(op *protocol.Operation, ids ...string) request {
	return request{op: op, ids: ids, query: url.Values{}, header: http.Header{}, progress: new(Progress)}
}

func (r request) with(body any) request {
	r.body = body
	return r
}

// idempotent gives every attempt at r the same key, so that the server acts once.
func (r request) idempotent() request {
	r.header.Set("Idempotency-Key", randomName(""))
	return r
}

// setQuery leaves out a zero value, which asks for the default.
func setQuery[T comparable](r request, key string, value T) {
	var zero T
	if value != zero {
		r.query.Set(key, fmt.Sprint(value))
	}
}

func (c *Client) address(r request) (string, error) {
	path, err := r.op.Path(r.ids...)
	if len(r.query) > 0 {
		path += "?" + r.query.Encode()
	}
	return c.url + path, err
}

// exchange sends r and hands a successful response to receive, which owns its body.
func (c *Client) exchange(ctx context.Context, r request, receive func(*http.Response) error) error {
	address, err := c.address(r)
	if err != nil {
		return err
	}
	var body []byte
	if r.body != nil {
		body, err = json.Marshal(r.body)
		if err != nil {
			return err
		}
		r.header.Set("Content-Type", "application/json")
	}
	do := func(req *http.Request) error {
		resp, err := c.http.Do(req)
		if err != nil {
			return err
		}
		if resp.StatusCode/100 == 2 {
			return receive(resp)
		}
		defer resp.Body.Close()
		problem := readProblem(resp)
		if r.queued && problem.LacksRoom() {
			return finalError{problem}
		}
		return problem
	}
	attempts := 1
	if !r.once && (r.op.Retry || r.upload != nil) { // an upload knows whether it can be sent again
		attempts = maxAttempts
	}
	return c.retry(ctx, attempts, func() error {
		req, err := http.NewRequestWithContext(ctx, r.op.Method, address, bytes.NewReader(body))
		if err != nil {
			return finalError{err}
		}
		req.Header, err = c.authorization(ctx)
		if err != nil {
			return err
		}
		maps.Copy(req.Header, r.header)
		if r.upload != nil {
			return r.upload.send(req, r.progress, do)
		}
		return do(req)
	})
}

// send is for a route that answers with no body.
func (c *Client) send(ctx context.Context, r request) error {
	return c.exchange(ctx, r, func(resp *http.Response) error { return resp.Body.Close() })
}

// stream is for a route that answers with raw bytes. The caller closes the body.
func (c *Client) stream(ctx context.Context, r request) (answer *http.Response, err error) {
	err = c.exchange(ctx, r, func(resp *http.Response) error {
		answer = resp
		return nil
	})
	return answer, err
}

// fetch is for a route that answers with JSON.
func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	var result T
	err := c.exchange(ctx, r, func(resp *http.Response) error {
		defer resp.Body.Close()
		data, err := io.ReadAll(io.LimitReader(resp.Body, maxResponseBytes+1))
		if err != nil {
			return fmt.Errorf("read the answer of %s: %w", c.url, err)
		}
		if len(data) > maxResponseBytes {
			return protocol.ErrTooLarge.Errorf("the answer of %s is over %d bytes", c.url, maxResponseBytes)
		}
		if err := json.Unmarshal(data, &result); err != nil {
			return c.notAGateway(err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &result, nil
}

// dial is for a route that answers with a WebSocket. It makes one attempt.
func (c *Client) dial(ctx context.Context, r request, subprotocols ...string) (*websocket.Conn, error) {
	address, err := c.address(r)
	if err != nil {
		return nil, err
	}
	header, err := c.authorization(ctx)
	if err != nil {
		return nil, err
	}
	options := &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: header, Subprotocols: subprotocols}
	conn, resp, err := websocket.Dial(ctx, address, options)
	if err != nil && resp != nil && resp.StatusCode != http.StatusSwitchingProtocols {
		return nil, readProblem(resp)
	}
	return conn, err
}

func (c *Client) notAGateway(why error) error {
	return finalError{fmt.Errorf("%s does not answer like a Berth gateway: %w", c.url, why)}
}

// statusCodes names the refusals of a proxy, which sends no problem document.
var statusCodes = map[int]protocol.Code{
	http.StatusUnauthorized:          protocol.ErrTokenInvalid,
	http.StatusForbidden:             protocol.ErrForbidden,
	http.StatusNotFound:              protocol.ErrRouteNotFound,
	http.StatusRequestEntityTooLarge: protocol.ErrTooLarge,
	http.StatusTooManyRequests:       protocol.ErrUnavailable,
	http.StatusBadGateway:            protocol.ErrUnavailable,
	http.StatusServiceUnavailable:    protocol.ErrUnavailable,
	http.StatusGatewayTimeout:        protocol.ErrUnavailable,
}

func readProblem(resp *http.Response) *protocol.Problem {
	p := new(protocol.Problem)
	if json.NewDecoder(io.LimitReader(resp.Body, maxProblemBytes)).Decode(p) != nil || p.Code == "" {
		otherwise := protocol.ErrInvalidRequest
		if resp.StatusCode >= http.StatusInternalServerError {
			otherwise = protocol.ErrInternal
		}
		p = cmp.Or(statusCodes[resp.StatusCode], otherwise).Errorf(
			"the server answered %d %s, which did not come from a Berth gateway; check the URL and any proxy",
			resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	p.Status = resp.StatusCode
	if seconds, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil {
		p.RetryAfter = seconds
	}
	return p
}

// sequence yields what produce does, and then its error, if any. produce returns nil once yield reports false.
func sequence[T any](produce func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err := produce(func(item T) bool { return yield(item, nil) }); err != nil {
			var none T
			yield(none, err)
		}
	}
}

// pages yields the items of the page that first asks for, and of all that follow.
// open returns a page's items and the next cursor, which is empty on the last.
func pages[P, T any](ctx context.Context, c *Client, first request, open func(*P) ([]T, string)) iter.Seq2[*T, error] {
	return sequence(func(yield func(*T) bool) error {
		r := first
		r.query = maps.Clone(first.query)
		for {
			page, err := fetch[P](ctx, c, r)
			if err != nil {
				return err
			}
			items, next := open(page)
			for i := range items {
				if !yield(&items[i]) {
					return nil
				}
			}
			if next == "" {
				return nil
			}
			r.query.Set("cursor", next)
		}
	})
}

// collect returns all the items. An empty list is not nil.
func collect[T any](items iter.Seq2[*T, error]) ([]T, error) {
	all := []T{}
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, *item)
	}
	return all, nil
}
