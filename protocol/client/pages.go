package client

import (
	"context"
	"iter"
	"maps"
)

// sequence yields what produce does, and then its error, if any. produce returns nil once yield reports false.
func sequence[T any](produce func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err := produce(func(item T) bool { return yield(item, nil) }); err != nil {
			var none T
			yield(none, err)
		}
	}
}

// pages yields the items of the page that first asks for, and of all that follow.
// open returns a page's items and the next cursor, which is empty on the last.
func pages[P, T any](ctx context.Context, c *Client, first request, open func(*P) ([]T, string)) iter.Seq2[*T, error] {
	return sequence(func(yield func(*T) bool) error {
		r := first
		r.query = maps.Clone(first.query)
		for {
			page, err := fetch[P](ctx, c, r)
			if err != nil {
				return err
			}
			items, next := open(page)
			for i := range items {
				if !yield(&items[i]) {
					return nil
				}
			}
			if next == "" {
				return nil
			}
			r.query.Set("cursor", next)
		}
	})
}

// collect returns all the items. An empty list is not nil.
func collect[T any](items iter.Seq2[*T, error]) ([]T, error) {
	all := []T{}
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, *item)
	}
	return all, nil
}
