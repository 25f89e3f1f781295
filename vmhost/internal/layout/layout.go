// Package layout tells from a key which kind of record the bucket holds there.
// Every record is tagged, and those under a tenant's prefix are the roots of collection.
package layout

import (
	"regexp"

	"github.com/berth-sh/berth/protocol"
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

// KindOf returns the kind of the record at key.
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
