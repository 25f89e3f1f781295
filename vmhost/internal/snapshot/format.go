package snapshot

import (
	"bytes"
	"context"
	"fmt"
)

// taggedHeader starts the shared key of a bucket whose records all have tags. It is authenticated
// with the key, and a release that writes no tags cannot read it, and so stays off the bucket.
const taggedHeader = "BERTH\x00\x00\x02"

// keyHeader returns the header that an object under keys/ must be opened with.
func keyHeader(name string, sealed []byte) string {
	if name == sharedKey && bytes.HasPrefix(sealed, []byte(taggedHeader)) {
		return taggedHeader
	}
	return header
}

// TagKey returns the key that records are tagged with.
func (s *Store) TagKey() []byte { return s.shared.Derive("record tags") }

// Tagged reports whether the bucket's records all had tags when it was opened.
func (s *Store) Tagged() bool { return s.tagged }

// MarkTagged notes in the bucket that its records all have tags.
func (s *Store) MarkTagged(ctx context.Context) error {
	sealed, tag, err := s.bucket.Get(ctx, sharedKey)
	if err != nil {
		return err
	}
	if keyHeader(sharedKey, sealed) == taggedHeader {
		return nil
	}
	// The key keeps its master key, which every host has even while a new one is being handed out.
	key, master, err := s.masterKeys.unseal(sharedKey, sealed)
	if err != nil {
		return err
	}
	if _, err := s.bucket.Swap(ctx, sharedKey, tag, master.seal(taggedHeader, sharedKey, key)); err != nil {
		return fmt.Errorf("seal %s anew: %w", sharedKey, err)
	}
	return nil
}
