//go:build linux

package collect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/layout"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// referrers makes, for each kind of record that a tenant has, a value to decode it into.
var referrers = map[layout.Kind]func() snapshot.Referrer{
	layout.Session:   func() snapshot.Referrer { return new(record.Record) },
	layout.Snapshot:  func() snapshot.Referrer { return new(record.Snapshot) },
	layout.Volume:    volume.EmptyRecord,
	layout.Catalogue: template.EmptyCatalogue,
}

// root is a record of a tenant's, of any kind.
type root struct {
	key string
	// references has each of the tenant's manifests that the record names, as often as it does.
	references []snapshot.Ref
	// rewritable is the manifest that collection may replace with an equal one, if there is any.
	rewritable snapshot.Ref
	// session is zero unless the record is a session's.
	session record.Record
}

func isRoot(key string) bool { return strings.HasPrefix(key, "tenants/") && layout.KindOf(key) != "" }

func tenantOf(root string) string { return strings.Split(root, "/")[1] }

// inFolder reports whether key names an object of the tenant's, directly in a folder of that name.
func inFolder(tenant, folder, key string) bool {
	rest, found := strings.CutPrefix(key, tenantPrefix(tenant))
	return found && path.Base(path.Dir(rest)) == folder
}

func isCandidate(tenant, key string) bool {
	return (inFolder(tenant, "manifests", key) || inFolder(tenant, "packs", key)) && !isRoot(key)
}

func (r root) prefix() string { return path.Dir(r.key) + "/" }

// parseRoot fails unless it can tell all that the record refers to.
func parseRoot(key string, data []byte) (root, error) {
	decoded, err := decode(key, data)
	if err != nil {
		return root{}, err
	}
	tenant := tenantOf(key)
	// Such are empty references, and those to shared templates, which are never collected.
	elsewhere := func(ref snapshot.Ref) bool { return !inFolder(tenant, "manifests", string(ref)) }
	r := root{key: key, references: slices.DeleteFunc(decoded.References(), elsewhere)}
	switch v := decoded.(type) {
	case *record.Snapshot:
		r.rewritable = v.Machine
	case *record.Record:
		misplaced := func(ref snapshot.Ref) bool { return ref != "" && elsewhere(ref) }
		own := []snapshot.Ref{v.Machine, v.MachineOutput, v.Output}
		if v.ID != path.Base(r.prefix()) || v.State == "" || slices.ContainsFunc(own, misplaced) {
			return root{}, damaged(key)
		}
		r.session = *v
		if v.State == protocol.StatePaused && v.HostID == "" {
			r.rewritable = v.Machine
		}
	}
	return r, nil
}

func decode(key string, data []byte) (snapshot.Referrer, error) {
	empty := referrers[layout.KindOf(key)]
	if empty == nil {
		return nil, fmt.Errorf("the record %s is of a kind that this release does not know", key)
	}
	var header struct{ Version, Format int } // a catalogue has the second
	err := json.Unmarshal(data, &header)
	version := max(header.Version, header.Format)
	if version > formatVersion {
		return nil, layout.LaterVersion(key, version, formatVersion)
	}
	decoded := empty()
	if err != nil || version == 0 || json.Unmarshal(data, decoded) != nil {
		return nil, damaged(key)
	}
	// A later release may add a field without raising the version. That matters only if it names a manifest.
	known, err := json.Marshal(decoded)
	if mark := []byte("/manifests/"); err != nil || bytes.Count(known, mark) < bytes.Count(data, mark) {
		return nil, fmt.Errorf("the record %s names a manifest in a field that this release does not know", key)
	}
	return decoded, nil
}

func damaged(key string) error { return fmt.Errorf("the record %s is damaged", key) }
