// Package bucket is the object store that holds the truth about every session:
// a folder on one machine, or S3.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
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

// MaxObjectBytes is the size of the largest object that a Bucket writes or reads.
const MaxObjectBytes = 64 << 20

const (
	maxKeyBytes     = 500 // a URL's prefix and a key together fit S3's 1,024
	maxSegmentBytes = 255 // a file name
)

var errTooLarge = fmt.Errorf("an object may hold at most %d MiB", MaxObjectBytes>>20)

func checkKey(key string) error {
	if len(key) > maxKeyBytes {
		return fmt.Errorf("invalid key: it is longer than %d bytes", maxKeyBytes)
	}
	for segment := range strings.SplitSeq(key, "/") {
		switch {
		case segment == "" || segment[0] == '.':
			return errors.New("invalid key: a segment is empty or starts with '.'")
		case len(segment) > maxSegmentBytes:
			return fmt.Errorf("invalid key: a segment is longer than %d bytes", maxSegmentBytes)
		case strings.ContainsFunc(segment, invalidInKey):
			return errors.New("invalid key: only letters, digits, '_', '-', '.' and '/' are allowed")
		}
	}
	return nil
}

func invalidInKey(r rune) bool {
	alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !alphanumeric && r != '_' && r != '-' && r != '.'
}

// readObject reads an object of the given size, or of any allowed size if that is negative.
func readObject(r io.Reader, size int64) ([]byte, error) {
	if size > MaxObjectBytes {
		return nil, errTooLarge
	}
	if size >= 0 {
		data := make([]byte, size)
		_, err := io.ReadFull(r, data)
		return data, err
	}
	data, err := io.ReadAll(io.LimitReader(r, MaxObjectBytes+1))
	if len(data) > MaxObjectBytes {
		return nil, errTooLarge
	}
	return data, err
}
