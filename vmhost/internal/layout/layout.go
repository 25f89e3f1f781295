// Package layout tells from a key which kind of record the bucket holds there, and reads and writes its JSON.
// Every record is tagged, and those under a tenant's prefix are the roots of collection.
package layout

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

// Kind is a kind of record. It is empty for an object that is no record.
type Kind string

// The kinds of record.
const (
	Settings  Kind = "tenant's settings"
	Pointer   Kind = "template pointer"
	Catalogue Kind = "catalogue of templates"
	Session   Kind = "session"
	Snapshot  Kind = "named snapshot"
	Volume    Kind = "volume"
	Unknown   Kind = "unknown" // to this release
)

// Folders are all the folders under which records lie.
var Folders = []string{"settings/", "templates/", "tenants/"}

// kinds is tried in order.
var kinds = []struct {
	kind Kind
	keys *regexp.Regexp
}{
	{Settings, regexp.MustCompile(`^settings/`)},
	{Pointer, regexp.MustCompile(`^templates/(images|bases)/`)},
	{Catalogue, regexp.MustCompile(`^(tenants/[^/]+/)?templates/record$`)},
	{Session, regexp.MustCompile(`^tenants/[^/]+/sessions/[^/]+/record$`)},
	{Snapshot, regexp.MustCompile(`^tenants/[^/]+/snapshots/[^/]+/record$`)},
	{Volume, regexp.MustCompile(`^tenants/[^/]+/volumes/[^/]+/record$`)},
	{Unknown, regexp.MustCompile(`^tenants/.+/record$`)},
}

func KindOf(key string) Kind {
	for _, k := range kinds {
		if k.keys.MatchString(key) {
			return k.kind
		}
	}
	return ""
}

// LaterVersion is the error for an object in a format that only a later release reads.
func LaterVersion(key string, found, supported int) error {
	const format = "%s has format version %d, and this release reads version %d"
	return protocol.ErrSnapshotMismatch.Errorf(format, key, found, supported)
}

// Damaged is the error for a record that is not what its key says.
func Damaged(key string) error {
	return protocol.ErrSnapshotDamaged.Errorf("the record %s is damaged, and is left in place", key)
}

// Read decodes an object whose version is at most the supported one. It returns the tag even of one that is damaged.
func Read(ctx context.Context, b bucket.Bucket, key string, supported int, into any) (bucket.ETag, error) {
	data, tag, err := b.Get(ctx, key)
	if err != nil {
		return tag, fmt.Errorf("fetch %s: %w", key, err)
	}
	var header struct{ Version int }
	if json.Unmarshal(data, &header) == nil && header.Version > supported {
		return tag, LaterVersion(key, header.Version, supported)
	}
	if json.Unmarshal(data, into) != nil {
		return tag, Damaged(key)
	}
	return tag, nil
}

// Swap is [bucket.Bucket.Swap] of a value's JSON.
func Swap(ctx context.Context, b bucket.Bucket, key string, old bucket.ETag, value any) (bucket.ETag, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return "", err
	}
	return b.Swap(ctx, key, old, data)
}
