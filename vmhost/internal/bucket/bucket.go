// Package bucket is the object store that holds the truth about every session:
// a folder on one machine, or S3.
package bucket

import (
	"context"
	"errors"
)

var (
	// ErrNotFound means that no object has the key.
	ErrNotFound = errors.New("no such object")
	// ErrConflict means that a conditional write lost: someone else wrote first.
	ErrConflict = errors.New("the object was changed by someone else")
)

// ETag identifies one content of an object. Equal contents may have equal tags.
type ETag string

// Bucket stores whole objects, atomically and durably: a write that returns
// nil survives a power cut, and no reader ever sees part of one. A write that
// returns any error but ErrConflict may or may not have happened.
//
// A key is segments of letters, digits, '_', '-' and '.', none starting with
// '.', joined by '/'. No key is a folder of another key.
type Bucket interface {
	// Get returns an object and its tag.
	Get(ctx context.Context, key string) ([]byte, ETag, error)
	// Put writes an object whatever was there.
	Put(ctx context.Context, key string, data []byte) error
	// Swap writes a small object only if its tag is still old or, when old is
	// empty, only if there is none. Otherwise it reports ErrConflict.
	Swap(ctx context.Context, key string, old ETag, data []byte) (ETag, error)
	// Delete removes an object. Removing a missing one succeeds.
	Delete(ctx context.Context, key string) error
	// List returns, in byte order, up to limit keys that sort after the key
	// after and lie at any depth under prefix, which ends in '/'.
	List(ctx context.Context, prefix, after string, limit int) ([]string, error)
}
