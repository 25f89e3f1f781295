package bucket

import (
	"context"
	"iter"

	"golang.org/x/sync/errgroup"
)

// Parallel is how many calls to the bucket [Map] and [All] have under way.
const Parallel = 16

// After returns where a listing of prefix goes on after a name in it. With no name, that is the start.
func After(prefix, name string) string {
	if name == "" {
		return ""
	}
	return prefix + name
}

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

// Map returns what read makes of each item, in order, and stops at the first failure.
func Map[T, R any](ctx context.Context, items []T, read func(context.Context, T) (R, error)) ([]R, error) {
	results := make([]R, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(Parallel)
	for i, item := range items {
		group.Go(func() (err error) {
			results[i], err = read(ctx, item)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return results, nil
}

// All does every item, whatever fails, and returns the first failure.
func All[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(Parallel)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
