// Package tagged authenticates the bucket's records, which are plain JSON: each carries a
// tag over its name and content, which only a holder of the bucket's keys can make.
// Everything else that has content and is obeyed is sealed, and so authenticated already.
package tagged

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
)

// A tag is the first member of a record's object, so the record is still JSON.
const (
	tagStart = `{"tag":"`
	tagEnd   = `",`
	tagBytes = len(tagStart) + 2*sha256.Size + len(tagEnd)
)

func isRecord(name string) bool { return layout.KindOf(name) != "" }

// Bucket returns b, but that it tags each record that is written, and refuses to
// read one whose tag is wrong or missing. Its callers never see a tag. With a
// refusal comes the object's ETag, for a caller who knows better and replaces it.
func Bucket(b bucket.Bucket, key []byte) bucket.Bucket { return tagging{b, key} }

type tagging struct {
	bucket.Bucket
	key []byte
}

func (t tagging) Get(ctx context.Context, name string) ([]byte, bucket.ETag, error) {
	stored, etag, err := t.Bucket.Get(ctx, name)
	if err != nil || !isRecord(name) {
		return stored, etag, err
	}
	record, err := t.check(name, stored)
	return record, etag, err
}

func (t tagging) Put(ctx context.Context, name string, data []byte) error {
	stored, err := t.stored(name, data)
	if err != nil {
		return err
	}
	return t.Bucket.Put(ctx, name, stored)
}

func (t tagging) Swap(ctx context.Context, name string, old bucket.ETag, data []byte) (bucket.ETag, error) {
	stored, err := t.stored(name, data)
	if err != nil {
		return "", err
	}
	return t.Bucket.Swap(ctx, name, old, stored)
}

// stored returns an object as it lies in the bucket.
func (t tagging) stored(name string, data []byte) ([]byte, error) {
	if !isRecord(name) {
		return data, nil
	}
	members, ok := bytes.CutPrefix(data, []byte("{"))
	if !ok {
		return nil, fmt.Errorf("write %s: a record must be a JSON object", name)
	}
	return append(t.tag(name, members), members...), nil
}

// check returns a stored record without its tag.
func (t tagging) check(name string, stored []byte) ([]byte, error) {
	if len(stored) < tagBytes || !bytes.HasPrefix(stored, []byte(tagStart)) {
		return nil, damaged(name, "has no tag", "was not written by this release of Berth")
	}
	tag, members := stored[:tagBytes], stored[tagBytes:]
	if !hmac.Equal(tag, t.tag(name, members)) {
		return nil, damaged(name, "does not match its tag", "was changed outside Berth")
	}
	return append([]byte("{"), members...), nil
}

func damaged(name, fault, otherCause string) error {
	const format = "the record %s %s, and is left in place: it is damaged, or %s"
	return protocol.ErrSnapshotDamaged.Errorf(format, name, fault, otherCause)
}

// tag covers the name, which has no line break, so that no record can stand in for another.
func (t tagging) tag(name string, members []byte) []byte {
	mac := hmac.New(sha256.New, t.key)
	mac.Write([]byte(name + "\n{"))
	mac.Write(members)
	return fmt.Appendf(nil, "%s%x%s", tagStart, mac.Sum(nil), tagEnd)
}
