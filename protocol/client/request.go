package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

const (
	maxResponseBytes = 64 << 20
	maxProblemBytes  = 64 << 10
)

// request is one call of the HTTP API. Unless once is set, it is safe to repeat.
type request struct {
	method string
	// collection follows /v1/, and is "sessions" if empty.
	collection string
	// path follows the collection: a session id, a route, a process id, a route.
	path           []string
	query          url.Values
	header         http.Header
	body           any     // sent as JSON
	upload         *upload // sent as it is, in place of body
	idempotencyKey string
	once           bool
	queued         bool // the server has waited for room already, so a lack of it is final
}

// address refuses any id that could lead to another route.
func (c *Client) address(collection string, path []string, query url.Values) (string, error) {
	address := c.url + "/v1/" + cmp.Or(collection, "sessions")
	for _, part := range path {
		if err := protocol.CheckName("the id", part); err != nil {
			return "", err
		}
		address += "/" + part
	}
	if len(query) > 0 {
		address += "?" + query.Encode()
	}
	return address, nil
}

// do sends r and hands a successful response's body to receive, which owns it.
func (c *Client) do(ctx context.Context, r request, receive func(io.ReadCloser) error) error {
	return c.exchange(ctx, r, func(resp *http.Response) error { return receive(resp.Body) })
}

// exchange is do for a caller that needs the response's headers.
func (c *Client) exchange(ctx context.Context, r request, receive func(*http.Response) error) error {
	address, err := c.address(r.collection, r.path, r.query)
	if err != nil {
		return err
	}
	var body []byte
	if r.body != nil {
		if body, err = json.Marshal(r.body); err != nil {
			return err
		}
	}
	attempts := maxAttempts
	if r.once {
		attempts = 1
	}
	return c.retry(ctx, attempts, func() (err error) {
		req, err := http.NewRequestWithContext(ctx, r.method, address, bytes.NewReader(body))
		if err != nil {
			return finalError{err}
		}
		if req.Header, err = c.authorization(ctx); err != nil {
			return err
		}
		if body != nil {
			req.Header.Set("Content-Type", "application/json")
		}
		if r.idempotencyKey != "" {
			req.Header.Set("Idempotency-Key", r.idempotencyKey)
		}
		maps.Copy(req.Header, r.header)
		if r.upload != nil {
			if err := r.upload.begin(req); err != nil {
				return err
			}
			defer func() { err = r.upload.end(err) }()
		}
		resp, err := c.http.Do(req)
		if err != nil {
			return err
		}
		if resp.StatusCode/100 != 2 {
			defer resp.Body.Close()
			problem := readProblem(resp)
			if r.queued && problem.LacksRoom() {
				return finalError{problem}
			}
			return problem
		}
		return receive(resp)
	})
}

// send is for a route that answers with no body.
func (c *Client) send(ctx context.Context, r request) error {
	return c.do(ctx, r, io.ReadCloser.Close)
}

// stream is for a route that answers with raw bytes.
func (c *Client) stream(ctx context.Context, r request) (body io.ReadCloser, err error) {
	err = c.do(ctx, r, func(b io.ReadCloser) error {
		body = b
		return nil
	})
	return body, err
}

// fetch is for a route that answers with JSON.
func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	var result T
	err := c.do(ctx, r, func(body io.ReadCloser) error {
		defer body.Close()
		data, err := io.ReadAll(io.LimitReader(body, maxResponseBytes+1))
		if err != nil {
			return fmt.Errorf("read the answer of %s: %w", c.url, err)
		}
		if len(data) > maxResponseBytes {
			return protocol.ErrTooLarge.Errorf("the answer of %s is over %d bytes", c.url, maxResponseBytes)
		}
		if err := json.Unmarshal(data, &result); err != nil {
			return finalError{fmt.Errorf("%s does not answer like a Berth gateway: %w", c.url, err)}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &result, nil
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
		code, known := statusCodes[resp.StatusCode]
		switch {
		case known:
		case resp.StatusCode >= http.StatusInternalServerError:
			code = protocol.ErrInternal
		default:
			code = protocol.ErrInvalidRequest
		}
		p = code.Errorf("the server answered %d %s, which did not come from a Berth gateway; check the URL and any proxy",
			resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	p.Status = resp.StatusCode
	if seconds, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil {
		p.RetryAfter = seconds
	}
	return p
}
