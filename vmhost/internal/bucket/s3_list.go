package bucket

import (
	"context"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
)

// maxPageKeys is the most that S3 lists in one answer.
const maxPageKeys = 1000

// List gives byte order even on servers, such as SeaweedFS, that list folder by
// folder. Those put "a/x" before "a-b" and "a.b", and agree with byte order in
// everything else, so List also asks for what such a server would have put on
// the wrong side of either end of the page. In those calls prefix is any string.
func (s *s3) List(ctx context.Context, prefix, after string, limit int) ([]string, error) {
	if !strings.HasPrefix(after, prefix) {
		if after > prefix {
			return nil, nil
		}
		after = ""
	}
	keys, err := s.page(ctx, prefix, after, limit)
	if err != nil {
		return nil, err
	}
	misplaced := foldersListedBefore(after, len(prefix))
	if len(keys) == limit {
		misplaced = append(misplaced, siblingsListedAfter(keys, len(prefix))...)
	}
	for _, prefix := range misplaced {
		more, err := s.List(ctx, prefix, after, limit)
		if err != nil {
			return nil, err
		}
		keys = append(keys, more...)
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	return keys[:min(limit, len(keys))], nil
}

// foldersListedBefore returns "a/" for the keys "a" and "a-b", ignoring its first skip bytes.
func foldersListedBefore(key string, skip int) (prefixes []string) {
	for i := skip; i <= len(key) && key != ""; i++ {
		if i == len(key) || key[i] == '-' || key[i] == '.' {
			prefixes = append(prefixes, key[:i]+"/")
		}
	}
	return prefixes
}

// siblingsListedAfter returns "a-" and "a." for a page that holds part of "a/"
// and ends before those are through, ignoring the first skip bytes of its keys.
func siblingsListedAfter(page []string, skip int) (prefixes []string) {
	last := page[len(page)-1]
	for i := skip; i < len(last); i++ {
		inFolder := func(key string) bool { return strings.HasPrefix(key, last[:i]+"/") }
		if strings.IndexByte("-./", last[i]) >= 0 && slices.ContainsFunc(page, inFolder) {
			prefixes = append(prefixes, last[:i]+"-", last[:i]+".")
		}
	}
	return prefixes
}

// page returns the first limit keys that the server lists after after, in its order.
func (s *s3) page(ctx context.Context, prefix, after string, limit int) (keys []string, err error) {
	options := minio.ListObjectsOptions{
		Prefix: s.prefix + prefix, Recursive: true, MaxKeys: min(limit, maxPageKeys), FetchOwner: new(false),
	}
	if after != "" {
		options.StartAfter = s.prefix + after
	}
	err = s.retry(ctx, func(ctx context.Context, progress func()) error {
		keys = nil
		for object := range s.client.ListObjectsIter(ctx, s.bucket, options) {
			if object.Err != nil {
				return object.Err
			}
			progress()
			key, ours := strings.CutPrefix(object.Key, s.prefix)
			if !ours || key <= after || checkKey(key) != nil {
				continue
			}
			keys = append(keys, key)
			if len(keys) == limit {
				return nil
			}
		}
		return ctx.Err() // a cancelled listing ends as if it were complete
	})
	return keys, err
}
