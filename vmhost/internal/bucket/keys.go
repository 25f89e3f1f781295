package bucket

import (
	"context"
	"iter"

	"golang.org/x/sync/errgroup"
)

// Keys yields, in byte order, every key under prefix that sorts after the key after.
// It holds one page of them at a time, and an error is the last thing that it yields.
func Keys(ctx context.Context, b Bucket, prefix, after string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for after := after; ; {
			page, err := b.List(ctx, prefix, after, maxPageKeys)
			if err != nil {
				yield("", err)
				return
			}
			for _, after = range page {
				if !yield(after, nil) {
					return
				}
			}
			if len(page) < maxPageKeys {
				return
			}
		}
	}
}

// Each calls visit for every one of keys, up to limit at once, and stops at the first failure.
// It returns nil only if every key was listed and visited.
func Each(
	ctx context.Context, keys iter.Seq2[string, error], limit int, visit func(context.Context, string) error,
) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit + 1)
	group.Go(func() error {
		for key, err := range keys {
			if err != nil {
				return err
			}
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			group.Go(func() error { return visit(ctx, key) })
		}
		return nil
	})
	return group.Wait()
}
