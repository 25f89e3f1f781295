package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"
)

const (
	maxAttempts  = 4
	firstBackoff = 50 * time.Millisecond
	stallTimeout = 10 * time.Second
)

// retry runs attempt until it succeeds, fails for good or has had its turns.
// An attempt that moves no byte for the stall timeout is the last.
func (s *s3) retry(ctx context.Context, attempt func(context.Context, *watchdog) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := &watchdog{timeout: s.stallTimeout}
	watch.timer = time.AfterFunc(watch.timeout, func() {
		cancel(fmt.Errorf("the S3 server was silent for %v", watch.timeout))
	})
	defer watch.timer.Stop()
	for n := 1; ; n++ {
		err := attempt(ctx, watch)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case n == maxAttempts || !transient(err):
			if code := status(err); code != 0 {
				return fmt.Errorf("S3 answered %d: %w", code, err)
			}
			return err
		}
		watch.feed()
		select {
		case <-time.After(firstBackoff << (n - 1)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func transient(err error) bool {
	switch code := status(err); code {
	case 0:
		return !errors.Is(err, errTooLarge)
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	case http.StatusBadRequest:
		return minio.ToErrorResponse(err).Code == "RequestTimeout"
	default:
		return code >= 500 && code != http.StatusNotImplemented
	}
}

// watchdog ends a request that makes no progress, however long a moving one takes.
type watchdog struct {
	timer   *time.Timer
	timeout time.Duration
}

func (w *watchdog) feed() { w.timer.Reset(w.timeout) }

// reader counts each read of r as progress.
func (w *watchdog) reader(r io.Reader) io.Reader { return watchedReader{r, w} }

type watchedReader struct {
	source io.Reader
	watch  *watchdog
}

func (r watchedReader) Read(p []byte) (int, error) {
	r.watch.feed()
	return r.source.Read(p)
}
