package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	// A failure is tried again only briefly, so that callers soon learn of an outage.
	maxAttempts  = 4
	firstBackoff = 50 * time.Millisecond
	stallTimeout = 10 * time.Second

	// A store that throttles is working, and is worth a longer wait.
	firstThrottleBackoff = 200 * time.Millisecond
	maxThrottleBackoff   = 4 * time.Second
	maxThrottleWait      = 30 * time.Second
)

// retry runs attempt until it succeeds, fails for good or has had its turns. An attempt that does
// not call progress for the stall timeout is the last, however long one that moves may take.
func (s *s3) retry(ctx context.Context, attempt func(ctx context.Context, progress func()) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := s.stallTimeout
	watchdog := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("the S3 server was silent for %v", timeout)) })
	defer watchdog.Stop()
	var delays backoff
	for {
		err := attempt(ctx, func() { watchdog.Reset(timeout) })
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		delay, again := delays.next(err)
		if code := status(err); !again && code != 0 {
			return fmt.Errorf("S3 answered %d: %w", code, err)
		}
		if !again {
			return err
		}
		watchdog.Stop()
		if err := cluster.Sleep(ctx, delay); err != nil {
			return err
		}
		watchdog.Reset(timeout)
	}
}

// backoff is what one call has spent of its retries.
type backoff struct {
	failures, throttles int
	throttledFor        time.Duration
}

// next returns how long to wait after err, or false if the call is to fail.
func (b *backoff) next(err error) (time.Duration, bool) {
	if !throttled(err) {
		b.failures++
		return firstBackoff << (b.failures - 1), transient(err) && b.failures < maxAttempts
	}
	if b.throttledFor >= maxThrottleWait {
		return 0, false
	}
	longest := min(firstThrottleBackoff<<b.throttles, maxThrottleBackoff)
	delay := longest/2 + rand.N(longest/2) // so that callers who were refused together do not return together
	b.throttles++
	b.throttledFor += delay
	return delay, true
}

// throttled reports whether the store asks for fewer requests, or is busy with another write to the key.
// MinIO's SlowDownRead and SlowDownWrite are not among these: they mean that it has lost too many drives.
func throttled(err error) bool {
	switch minio.ToErrorResponse(err).Code {
	case "SlowDown", "RequestLimitExceeded", "ConditionalRequestConflict", "OperationAborted":
		return true
	}
	return status(err) == http.StatusTooManyRequests
}

func transient(err error) bool {
	switch code := status(err); code {
	case 0:
		return !errors.Is(err, errTooLarge)
	case http.StatusRequestTimeout, http.StatusConflict:
		return true
	case http.StatusBadRequest:
		return minio.ToErrorResponse(err).Code == "RequestTimeout"
	default:
		return code >= 500 && code != http.StatusNotImplemented
	}
}

// watchedReader counts each read as progress.
type watchedReader struct {
	source   io.Reader
	progress func()
}

func (r watchedReader) Read(p []byte) (int, error) {
	r.progress()
	return r.source.Read(p)
}
