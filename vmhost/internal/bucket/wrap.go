package bucket

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// checked lets only valid requests reach a store, and names the request in its errors.
func checked(store Bucket) Bucket {
	return wrapped{store, func(ctx context.Context, r request, send func(context.Context) error) error {
		if err := r.check(); err != nil {
			return fmt.Errorf("%s %.100q: %w", r.verb, r.key, err)
		}
		err := ctx.Err()
		if err == nil {
			err = send(ctx)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", r.verb, r.key, err)
		}
		return nil
	}}
}

// Explained bounds every call to b by timeout, and wraps its failures in a
// problem that tells callers of the API to try again.
func Explained(b Bucket, timeout time.Duration) Bucket {
	return wrapped{b, func(ctx context.Context, _ request, send func(context.Context) error) error {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if stalled, ok := ctx.Value(stallKey{}).(func()); ok {
			defer time.AfterFunc(StallAfter, stalled).Stop()
		}
		err := send(bounded)
		if err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict) {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		problem := protocol.ErrStorageUnavailable.Errorf("the bucket is failing; nothing is lost, so try again")
		return fmt.Errorf("%w: %w", problem, err)
	}}
}

// StallAfter is how long a call may take before the bucket counts as stalled.
const StallAfter = 5 * time.Second

type stallKey struct{}

// OnStall returns a context whose calls to an [Explained] bucket call stalled if they take longer than StallAfter.
func OnStall(ctx context.Context, stalled func()) context.Context {
	return context.WithValue(ctx, stallKey{}, stalled)
}

// request describes one call to a bucket.
type request struct {
	verb, key string // the key of a list is its prefix
	size      int    // of a write
	after     string // of a list
	limit     int    // of a list
}

func (r request) check() error {
	if r.size > MaxObjectBytes {
		return errTooLarge
	}
	if r.verb != "list" {
		return checkKey(r.key)
	}
	folder, ok := strings.CutSuffix(r.key, "/")
	if !ok {
		return errors.New("invalid prefix: it must end in '/'")
	}
	if r.limit < 1 {
		return errors.New("invalid limit: it must be at least 1")
	}
	if err := checkKey(folder); err != nil || r.after == "" {
		return err
	}
	return checkKey(r.after)
}

// wrapped passes each call to a middleware, which may send it on to the store.
type wrapped struct {
	store      Bucket
	middleware func(ctx context.Context, r request, send func(context.Context) error) error
}

func (w wrapped) Get(ctx context.Context, key string) (data []byte, tag ETag, err error) {
	err = w.middleware(ctx, request{verb: "get", key: key}, func(ctx context.Context) error {
		data, tag, err = w.store.Get(ctx, key)
		return err
	})
	return data, tag, err
}

func (w wrapped) Put(ctx context.Context, key string, data []byte) error {
	put := func(ctx context.Context) error { return w.store.Put(ctx, key, data) }
	return w.middleware(ctx, request{verb: "put", key: key, size: len(data)}, put)
}

func (w wrapped) Swap(ctx context.Context, key string, old ETag, data []byte) (tag ETag, err error) {
	err = w.middleware(ctx, request{verb: "swap", key: key, size: len(data)}, func(ctx context.Context) error {
		tag, err = w.store.Swap(ctx, key, old, data)
		return err
	})
	return tag, err
}

func (w wrapped) Delete(ctx context.Context, key string) error {
	remove := func(ctx context.Context) error { return w.store.Delete(ctx, key) }
	return w.middleware(ctx, request{verb: "delete", key: key}, remove)
}

func (w wrapped) List(ctx context.Context, prefix, after string, limit int) (keys []string, err error) {
	r := request{verb: "list", key: prefix, after: after, limit: limit}
	err = w.middleware(ctx, r, func(ctx context.Context) error {
		keys, err = w.store.List(ctx, prefix, after, limit)
		return err
	})
	return keys, err
}
