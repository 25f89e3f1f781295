package client

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// maxAttempts bounds the tries of one request, and of a socket's first connection.
const maxAttempts = 4

// backoff doubles from first up to longest.
type backoff struct{ first, longest time.Duration }

var defaultBackoff = backoff{first: 100 * time.Millisecond, longest: 5 * time.Second}

// delay is the jittered wait after this many failures in a row, the last of
// them cause. It honours the server's Retry-After up to the longest wait.
func (b backoff) delay(failures int, cause error) time.Duration {
	ceiling := min(b.first<<min(failures, 16), b.longest)
	least := ceiling / 2
	if p, ok := errors.AsType[*protocol.Problem](cause); ok {
		least = max(least, min(time.Duration(min(p.RetryAfter, 3600))*time.Second, b.longest))
	}
	return least + rand.N(ceiling/2+1)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// finalError marks a failure that is not a problem document and that trying
// again cannot mend.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// transient reports whether the same thing may work a little later.
func transient(err error) bool {
	if _, ok := errors.AsType[finalError](err); ok {
		return false
	}
	if p, ok := errors.AsType[*protocol.Problem](err); ok {
		return p.CloseCode().Retry() || p.Status == http.StatusGatewayTimeout || p.Status == http.StatusTooManyRequests
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !untrusted
}

// retry calls try until it works, fails for good or has had its attempts. A
// refused token is replaced once, which costs no attempt.
func (c *Client) retry(ctx context.Context, attempts int, try func() error) error {
	renewed := false
	for failures := 0; ; {
		err := try()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if !renewed && c.dropRefusedToken(err) {
			renewed = true
			continue
		}
		failures++
		if failures >= attempts || !transient(err) {
			return err
		}
		if stopped := sleep(ctx, c.backoff.delay(failures, err)); stopped != nil {
			return errors.Join(stopped, err)
		}
	}
}
