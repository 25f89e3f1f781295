//go:build linux

package build

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/image"
)

const (
	maxDownloadBytes = 2 << 30
	maxRedirects     = 10
)

// checkURL refuses a host that the build's steps could not connect to.
func (b *Build) checkURL(link string) error {
	parsed, err := url.Parse(link)
	if err != nil || parsed.Hostname() == "" {
		return errors.New("the URL cannot be read")
	}
	allowed, err := b.host.Policies.Of(b.principal.Tenant).Allow(b.askedNetwork())
	if err != nil {
		return err
	}
	port := cmp.Or(parsed.Port(), map[string]string{"http": "80", "https": "443"}[parsed.Scheme])
	target := net.JoinHostPort(parsed.Hostname(), port)
	if !egress.Allows(allowed, target) {
		return protocol.ErrBuildFailed.Errorf("the build may not connect to %.300s; add it to network.allow", target)
	}
	return nil
}

// askedNetwork returns nil for the tenant's default.
func (b *Build) askedNetwork() *protocol.Network {
	if len(b.Network.Allow) == 0 {
		return nil
	}
	return &b.Network
}

// download returns a tree of one file. The URL, and each that it redirects to, is held to the build's policy.
func (b *Build) download(ctx context.Context, link, checksum string) (*image.Tree, error) {
	transport := b.host.Egress.Transport()
	defer transport.CloseIdleConnections()
	transport.DisableCompression = true // the file is wanted as it is stored
	client := &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, before []*http.Request) error {
		if len(before) > maxRedirects {
			return fmt.Errorf("it redirects over %d times", maxRedirects)
		}
		return b.checkURL(next.URL.String())
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, link, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, which may hold a token
	}
	defer response.Body.Close()
	tooLarge := fmt.Errorf("a download may have at most %d GiB", maxDownloadBytes>>30)
	switch {
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("the server answered with status %d", response.StatusCode)
	case response.ContentLength > maxDownloadBytes:
		return nil, tooLarge
	}
	name := path.Base(path.Clean("/" + request.URL.Path))
	if name == "/" {
		name = "download"
	}
	modified, err := http.ParseTime(response.Header.Get("Last-Modified"))
	if err != nil {
		modified = time.Now()
	}
	file, hash := b.storage.Empty(), sha256.New()
	body := &io.LimitedReader{R: response.Body, N: maxDownloadBytes + 1}
	if err := file.WriteFile(name, io.TeeReader(body, hash), 0o600, modified); err != nil {
		return nil, err
	}
	if body.N == 0 {
		return nil, tooLarge
	}
	if got := fmt.Sprintf("sha256:%x", hash.Sum(nil)); checksum != "" && got != checksum {
		return nil, fmt.Errorf("the download's checksum is %s", got)
	}
	return file, nil
}
