package client

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// PreviewClient returns an HTTP client for the server behind a link. Give it paths, as in Get("/health?full=1").
// It goes by way of the gateway's own address, so the link's host name need not resolve, and it sends no API token.
// It follows no redirect, since the guest chooses where those lead. The Location of one within the preview is a path.
func (c *Client) PreviewClient(preview *protocol.Preview) *http.Client {
	transport := previewTransport{gateway: c.url, link: preview.URL, next: c.http.Transport}
	if transport.next == nil {
		transport.next = http.DefaultTransport
	}
	return &http.Client{Transport: transport, CheckRedirect: c.http.CheckRedirect, Timeout: c.http.Timeout}
}

type previewTransport struct {
	gateway, link string
	next          http.RoundTripper
}

func (t previewTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	direct, err := t.direct(r)
	if err == nil {
		return t.next.RoundTrip(direct)
	}
	if r.Body != nil {
		_ = r.Body.Close()
	}
	return nil, err
}

// direct returns the request as the gateway takes it.
func (t previewTransport) direct(r *http.Request) (*http.Request, error) {
	if r.URL.Scheme != "" || r.URL.Host != "" || !strings.HasPrefix(r.URL.Path, "/") {
		return nil, errors.New(`a preview's client takes a path that starts with "/"`)
	}
	link, err := url.Parse(t.link)
	if err != nil || link.Hostname() == "" {
		return nil, errors.New("the preview's URL is not a link") // the error would quote its secret
	}
	query := strings.TrimPrefix(r.URL.RawQuery+"&"+link.RawQuery, "&")
	direct := r.Clone(r.Context())
	direct.URL, err = url.Parse(t.gateway + r.URL.EscapedPath())
	if err != nil {
		return nil, err
	}
	direct.URL.RawQuery = query
	direct.Header.Set(protocol.PreviewHostHeader, link.Hostname())
	return direct, nil
}
