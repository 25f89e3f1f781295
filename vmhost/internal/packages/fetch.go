package packages

import (
	"cmp"
	"context"
	"crypto"
	_ "crypto/md5" // registries still list the weak ones
	_ "crypto/sha1"
	_ "crypto/sha256"
	_ "crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol/text"
)

const (
	maxIndexBytes = 128 << 20
	// stallTimeout ends a download during which the upstream says nothing for so long.
	stallTimeout = 30 * time.Second
	fromCache    = "cache"
	// anyType is what is accepted of an index that has one form.
	anyType = "*/*"
)

var algorithms = map[string]crypto.Hash{
	"md5": crypto.MD5, "sha1": crypto.SHA1,
	"sha224": crypto.SHA224, "sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512,
	goHash: crypto.SHA256,
}

// A digest is a file's hash. The zero value is none.
type digest struct {
	algorithm string
	hex       string
}

// newDigest takes a sum in hex or base64, and returns none unless it suits the algorithm.
func newDigest(algorithm, sum string) digest {
	algorithm = strings.ToLower(algorithm)
	if hash, ok := algorithms[algorithm]; ok {
		for _, decode := range []func(string) ([]byte, error){hex.DecodeString, base64.StdEncoding.DecodeString} {
			if raw, err := decode(sum); err == nil && len(raw) == hash.Size() {
				return digest{algorithm, hex.EncodeToString(raw)}
			}
		}
	}
	return digest{}
}

// parseDigest reads sha256=HEX, sha256:HEX, sha512-BASE64 or h1:BASE64.
func parseDigest(text string) digest {
	i := strings.IndexAny(text, "=:-")
	if i < 0 {
		return digest{}
	}
	return newDigest(text[:i], text[i+1:])
}

func (d digest) none() bool { return d.algorithm == "" }

func (d digest) size() int { return len(d.hex) / 2 }

func (d digest) strong() bool { return d.size() >= crypto.SHA256.Size() }

func (d digest) String() string { return d.algorithm + "=" + d.hex }

// A resource is something to fetch from an upstream.
type resource struct {
	// what names it to the guest's user.
	what string
	url  string
	// With a digest it is checked, and kept for good. Without, it is kept for index_ttl.
	digest digest
	size   int64 // or zero
	// limit, unless zero, is the most that its size may be.
	limit int64
	// verify, if set, checks the whole content in place of a hash of its bytes. What passes is kept for good.
	verify func(*io.SectionReader) error
	// ifMissing, if set, stands in for content that the upstream lacks, so that the lack is cached too.
	ifMissing string
	// cachedOnly asks a Go proxy not to contact the module's origin.
	cachedOnly bool
	// accept is set for an index, which may travel compressed.
	accept string
	// located marks a page of text. The URL at which it was found, after redirects, goes on a line before it.
	located bool
	// isList marks one of apt's lists, which go by several names.
	isList bool
	// misnamed marks a URL that does not end in the file's name. Until the hash holds, it could be of anything.
	misnamed bool
}

// key includes a package's name, so that knowing its hash is no way around the rules.
func (w resource) key(up *upstream) string {
	switch {
	case w.limit > 0 && w.verify == nil: // or those who have no limit would join this download, and fail with it
		return keyOf(up.scope, w.url, w.digest.String(), fmt.Sprint(w.limit))
	case w.isList:
		return keyOf(up.scope, w.digest.String())
	case w.digest.strong() || w.verify != nil:
		return keyOf(up.scope, w.what, w.digest.String())
	}
	return keyOf(up.scope, w.url, w.accept, w.digest.String())
}

// fetch returns the resource, whole or on its way, and notes its source. The caller releases it.
func (x *exchange) fetch(want resource) (*download, error) {
	maxAge := forever
	if want.digest.none() && want.verify == nil {
		maxAge = x.cache.config.IndexTTL.Std()
	}
	x.event.Source = x.upstream.base.String()
	d, err := x.cache.store.get(want.key(x.upstream), maxAge, x.puller(want))
	if err == nil && d.cached {
		x.event.Source = fromCache
	}
	return d, err
}

// fetchWhole waits for an index. While the upstream is down, one of any age will do.
func (x *exchange) fetchWhole(want resource) (*download, error) {
	if err := x.checkRoom(1); err != nil {
		return nil, err
	}
	d, err := x.fetch(want)
	if err != nil {
		return nil, err
	}
	err = d.wait(x.ctx)
	if denied, ok := errors.AsType[*denial](err); ok && denied.outage {
		if old := x.cache.store.open(want.key(x.upstream), forever); old != nil {
			x.event.Source = fromCache
			return old, nil
		}
	}
	return d, err
}

// inspect runs work on a file that the host reads and does not send. The session pays for what had to be fetched.
func (x *exchange) inspect(want resource, work func(*io.SectionReader) error) error {
	if err := x.checkRoom(max(want.size, 1)); err != nil {
		return err
	}
	d, err := x.fetch(want)
	if err != nil {
		return err
	}
	err = d.wait(x.ctx)
	if !d.cached {
		x.chargeUnsent(d.progress().written)
	}
	if err != nil {
		return err
	}
	defer d.release()
	return inTurn(x.ctx, x.cache.inspecting, func() error { return work(d.content()) })
}

func (x *exchange) puller(want resource) filler {
	return func(ctx context.Context, d *download) error { return x.cache.pull(ctx, x.upstream, want, d) }
}

// pull writes the resource to d, and checks it. Nothing of the guest's request is at hand here.
func (c *Cache) pull(ctx context.Context, up *upstream, want resource, d *download) error {
	asking, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("no answer for %v", stallTimeout)) })
	defer stall.Stop()
	// The cause may name the operator's addresses or a signed URL, which are not for guests.
	outage := func(err error) error {
		if denied, ok := errors.AsType[*denial](err); ok {
			return denied
		}
		if inner, ok := errors.AsType[*url.Error](err); ok {
			err = inner.Err
		}
		if ctx.Err() == nil {
			c.log.Warn("cannot fetch from a package registry",
				"upstream", up.base.String(), "wanted", want.what, "error", err)
		}
		denied := failed("the host could not fetch %s from the registry; the server's log has the cause", want.what)
		denied.outage = true
		return denied
	}

	response, err := ask(asking, up, want)
	if isMissing(err) && want.ifMissing != "" {
		_, err = io.WriteString(d, want.ifMissing)
		return err
	}
	if err != nil {
		return outage(err)
	}
	defer response.Body.Close()
	limit := min(c.store.limit, cmp.Or(want.limit, c.store.limit))
	if want.accept != "" {
		limit = min(limit, maxIndexBytes)
	}
	d.update(func(p *progress) { p.size = max(0, response.ContentLength) })
	body := io.Reader(response.Body)
	if want.located {
		body = text.NewReader(body)
		if _, err := fmt.Fprintln(d, response.Request.URL); err != nil {
			return err
		}
	}
	var sum hash.Hash
	into := io.Writer(d)
	if !want.digest.none() && want.verify == nil {
		sum = algorithms[want.digest.algorithm].New()
		into = io.MultiWriter(d, sum)
	}
	buffer := make([]byte, 128<<10)
	for total := int64(0); err == nil; {
		var n int
		n, err = body.Read(buffer)
		stall.Reset(stallTimeout)
		total += int64(n)
		if max(total, response.ContentLength) > limit {
			return failed("%s is larger than the host's limit of %d MiB", want.what, limit>>20)
		}
		if _, err := into.Write(buffer[:n]); err != nil {
			return err
		}
	}
	if !errors.Is(err, io.EOF) {
		return outage(err)
	}
	if want.verify != nil {
		return inTurn(ctx, c.inspecting, func() error { return want.verify(d.content()) })
	}
	if sum != nil && hex.EncodeToString(sum.Sum(nil)) != want.digest.hex {
		return c.mismatch(up, want)
	}
	return nil
}

// mismatch logs that a file has the wrong hash, and returns the words for the guest.
func (c *Cache) mismatch(up *upstream, want resource) error {
	c.log.Warn("a package does not match its registry's hash", "upstream", up.base.String(), "wanted", want.what)
	return failed("%s does not match the registry's %s hash", want.what, want.digest.algorithm)
}

// ask returns the upstream's answer if that is a 200.
func ask(ctx context.Context, up *upstream, want resource) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, want.url, nil)
	if err != nil {
		return nil, failed("the registry gives no usable URL for %s", want.what)
	}
	request.Header.Set("User-Agent", "berth")
	if want.accept != "" {
		request.Header.Set("Accept", want.accept)
	} else {
		// Some servers call a .tar.gz a compressed tar, which net/http would then unpack.
		request.Header.Set("Accept-Encoding", "identity")
	}
	if want.cachedOnly {
		request.Header.Set("Disable-Module-Fetch", "true")
	}
	response, err := (&http.Client{Transport: up}).Do(request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	response.Body.Close()
	status := response.StatusCode
	if status == http.StatusNotFound || status == http.StatusGone {
		if want.cachedOnly {
			return nil, missing("the registry does not have %s, and is not asked to fetch it: "+
				"the operator's packages.go_fetch_from does not list its host", want.what)
		}
		return nil, missing("the registry does not have %s", want.what)
	}
	denied := failed("the registry answered the host with %d %s for %s", status, http.StatusText(status), want.what)
	denied.outage = status >= http.StatusInternalServerError || status == http.StatusTooManyRequests
	return nil, denied
}
