package image

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/net/html"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/certs"
)

const (
	maxDownloadBytes = 64 << 20 // held in memory; the largest takes about a third of it
	downloadTimeout  = 15 * time.Minute
	answerTimeout    = 30 * time.Second
	downloadAttempts = 3
)

// A download is a program that the image takes from its makers' own release, not from Debian.
type download struct {
	protocol.InstalledPackage
	file   string
	sha256 string
}

// downloadAll puts each download's file in the folder dir.
func downloadAll(ctx context.Context, registries map[string]registry, dir string) error {
	for _, d := range downloads {
		content, err := registries[d.Manager].fetch(ctx, d)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, d.file), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// fetch returns the download's file, if it has the pinned hash.
// Its error names only the registry's host, since the rest of the URL may hold a login.
func (r registry) fetch(ctx context.Context, d download) ([]byte, error) {
	advice := r.variable + " names another mirror, and https_proxy a proxy"
	base, err := url.Parse(strings.TrimRight(r.url, "/") + "/")
	if err != nil || base.Scheme != "http" && base.Scheme != "https" {
		const format = "download %s %s from %s's mirror: that is not an http or https URL (%s)"
		return nil, fmt.Errorf(format, d.Name, d.Version, d.Manager, advice)
	}
	content, err := r.fetchWithRetries(ctx, base, d)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err == nil && fmt.Sprintf("%x", sha256.Sum256(content)) != d.sha256 {
		err = fmt.Errorf("its %s is not the file that was released, whose SHA-256 is %s", d.file, d.sha256)
	}
	if err != nil {
		return nil, fmt.Errorf("download %s %s from %s: %w (%s)", d.Name, d.Version, base.Host, err, advice)
	}
	return content, nil
}

func (r registry) fetchWithRetries(ctx context.Context, base *url.URL, d download) ([]byte, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ResponseHeaderTimeout: answerTimeout}
	transport.TLSHandshakeTimeout = answerTimeout
	defer transport.CloseIdleConnections()
	if r.caFile != "" {
		roots, err := certs.Roots(r.caFile)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	client := registryClient{transport: transport, base: base, authorization: r.authorization}
	for attempt := 1; ; attempt++ {
		content, err := client.fetch(ctx, d)
		if _, final := errors.AsType[finalError](err); err == nil || final || attempt == downloadAttempts {
			return content, err
		}
		if err := cluster.Sleep(ctx, time.Duration(attempt-1)*time.Second); err != nil {
			return nil, err
		}
	}
}

// A finalError is an answer that asking again would not change.
type finalError string

func (e finalError) Error() string { return string(e) }

type registryClient struct {
	transport     http.RoundTripper
	base          *url.URL
	authorization string
}

// RoundTrip gives the login to the registry's own origin, and to no other that a link or a redirect leads to.
func (c registryClient) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != c.base.Scheme || request.URL.Host != c.base.Host {
		return c.transport.RoundTrip(request)
	}
	request = request.Clone(request.Context())
	if c.base.User != nil {
		password, _ := c.base.User.Password()
		request.SetBasicAuth(c.base.User.Username(), password)
	} else if c.authorization != "" {
		request.Header.Set("Authorization", c.authorization)
	}
	return c.transport.RoundTrip(request)
}

func (c registryClient) fetch(ctx context.Context, d download) ([]byte, error) {
	if d.Manager == "npm" {
		content, _, err := c.get(ctx, c.base.JoinPath(d.Name, "-", d.file), "*/*")
		return content, err
	}
	page, at, err := c.get(ctx, c.base.JoinPath(d.Name+"/"), "text/html")
	if err != nil {
		return nil, err
	}
	link := findLink(page, at, d.file)
	if link == nil {
		return nil, finalError("it does not list " + d.file)
	}
	content, _, err := c.get(ctx, link, "*/*")
	return content, err
}

// get returns a body, and where redirects have led.
func (c registryClient) get(ctx context.Context, at *url.URL, accept string) ([]byte, *url.URL, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, at.String(), nil)
	if err != nil {
		return nil, nil, finalError("it links to a URL that is not valid")
	}
	request.Header.Set("Accept", accept)
	client := &http.Client{Transport: c, Timeout: downloadTimeout}
	response, err := client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, nil, failure.Err // without the URL, whose user may be a token
	}
	defer response.Body.Close()
	if status := response.StatusCode; status != http.StatusOK {
		answer := fmt.Sprintf("it answered %d %s", status, http.StatusText(status))
		if status < 500 && status != http.StatusTooManyRequests {
			return nil, nil, finalError(answer)
		}
		return nil, nil, errors.New(answer)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDownloadBytes+1))
	if len(body) > maxDownloadBytes {
		return nil, nil, finalError(fmt.Sprintf("its answer is larger than %d MiB", maxDownloadBytes>>20))
	}
	return body, response.Request.URL, err
}

// findLink returns where a page of Python's simple index has the file, or nil.
func findLink(page []byte, base *url.URL, file string) *url.URL {
	tokens := html.NewTokenizer(bytes.NewReader(page))
	for tokens.Next() != html.ErrorToken {
		for _, attribute := range tokens.Token().Attr {
			if attribute.Key != "href" {
				continue
			}
			link, err := base.Parse(strings.TrimSpace(attribute.Val))
			if err == nil && path.Base(link.Path) == file {
				return link
			}
		}
	}
	return nil
}
