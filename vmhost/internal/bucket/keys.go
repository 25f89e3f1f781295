package bucket

import (
	"context"
	"iter"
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
