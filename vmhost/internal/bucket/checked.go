package bucket

import (
	"context"
	"fmt"
)

// checked lets only valid requests reach a store, and names the request in its errors.
type checked struct{ store Bucket }

func (c checked) Get(ctx context.Context, key string) (data []byte, tag ETag, err error) {
	err = request(ctx, "get", key, checkKey(key), func() error {
		data, tag, err = c.store.Get(ctx, key)
		return err
	})
	return data, tag, err
}

func (c checked) Put(ctx context.Context, key string, data []byte) error {
	return request(ctx, "put", key, checkWrite(key, data), func() error { return c.store.Put(ctx, key, data) })
}

func (c checked) Swap(ctx context.Context, key string, old ETag, data []byte) (tag ETag, err error) {
	err = request(ctx, "swap", key, checkWrite(key, data), func() error {
		tag, err = c.store.Swap(ctx, key, old, data)
		return err
	})
	return tag, err
}

func (c checked) Delete(ctx context.Context, key string) error {
	return request(ctx, "delete", key, checkKey(key), func() error { return c.store.Delete(ctx, key) })
}

func (c checked) List(ctx context.Context, prefix, after string, limit int) (keys []string, err error) {
	err = request(ctx, "list", prefix, checkList(prefix, after, limit), func() error {
		keys, err = c.store.List(ctx, prefix, after, limit)
		return err
	})
	return keys, err
}

func request(ctx context.Context, verb, key string, invalid error, run func() error) error {
	if invalid != nil {
		return fmt.Errorf("%s %.100q: %w", verb, key, invalid)
	}
	err := ctx.Err()
	if err == nil {
		err = run()
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, key, err)
	}
	return nil
}
