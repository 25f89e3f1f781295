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

// get goes out as a step would: under the policy and the limits of the build's session, and into its audit trail.
func (b *Build) get(ctx context.Context, st *state, link string) (*http.Response, error) {
	if b.machine == nil {
		if err := b.openMachine(ctx, st); err != nil {
			return nil, err
		}
	}
	transport, err := b.machine.Transport(ctx)
	if err != nil {
		return nil, err
	}
	transport.DisableCompression = true // the file is wanted as it is stored
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, link, nil)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, before []*http.Request) error {
		if len(before) > maxRedirects {
			return fmt.Errorf("it redirects over %d times", maxRedirects)
		}
		link = next.URL.String()
		return nil
	}}
	response, err := client.Do(request)
	if err == nil {
		return response, nil
	}
	if refusal := b.checkURL(link); refusal != nil {
		return nil, refusal // the session's own advice does not suit a build
	}
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return nil, protocol.ErrBuildFailed.Errorf("%s", problem.Detail)
	}
	return nil, errors.Unwrap(err) // without the URL, which may hold a token
}

// download returns a tree of one file.
func (b *Build) download(ctx context.Context, st *state, link, checksum string) (*image.Tree, error) {
	response, err := b.get(ctx, st, link)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	tooLarge := fmt.Errorf("a download may have at most %d GiB", maxDownloadBytes>>30)
	switch {
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("the server answered with status %d", response.StatusCode)
	case response.ContentLength > maxDownloadBytes:
		return nil, tooLarge
	}
	asked, _ := url.Parse(link) // checkURL has
	name := path.Base(path.Clean("/" + asked.Path))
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
