package bucket

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Explained bounds every call to b by timeout, and wraps its failures in a
// problem that tells callers of the API to try again.
func Explained(b Bucket, timeout time.Duration) Bucket { return explained{b, timeout} }

type explained struct {
	inner   Bucket
	timeout time.Duration
}

func (e explained) call(ctx context.Context, do func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	err := do(bounded)
	switch {
	case err == nil, errors.Is(err, ErrNotFound), errors.Is(err, ErrConflict):
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w: %w", protocol.ErrStorageUnavailable.Errorf("the bucket is failing; nothing is lost, so try again"), err)
}

func (e explained) Get(ctx context.Context, key string) (data []byte, tag ETag, err error) {
	err = e.call(ctx, func(ctx context.Context) (err error) {
		data, tag, err = e.inner.Get(ctx, key)
		return err
	})
	return data, tag, err
}

func (e explained) Put(ctx context.Context, key string, data []byte) error {
	return e.call(ctx, func(ctx context.Context) error { return e.inner.Put(ctx, key, data) })
}

func (e explained) Swap(ctx context.Context, key string, old ETag, data []byte) (tag ETag, err error) {
	err = e.call(ctx, func(ctx context.Context) (err error) {
		tag, err = e.inner.Swap(ctx, key, old, data)
		return err
	})
	return tag, err
}

func (e explained) Delete(ctx context.Context, key string) error {
	return e.call(ctx, func(ctx context.Context) error { return e.inner.Delete(ctx, key) })
}

func (e explained) List(ctx context.Context, prefix, after string, limit int) (keys []string, err error) {
	err = e.call(ctx, func(ctx context.Context) (err error) {
		keys, err = e.inner.List(ctx, prefix, after, limit)
		return err
	})
	return keys, err
}
