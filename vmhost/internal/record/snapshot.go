//go:build linux

package record

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// MaxSnapshots bounds a tenant's named snapshots, which no quota of sessions counts.
const MaxSnapshots = 5000

// Snapshot is a session at one instant. It names manifests that lie under the
// session's prefix, and so costs nothing of its own. A fork starts from one that is never stored.
type Snapshot struct {
	Version int    `json:"version"`
	Tenant  string `json:"tenant"`
	Name    string `json:"name"`
	// Request identifies the call that made it, which may be repeated. It is empty for one that Berth kept unasked.
	Request    string `json:"request"`
	Session    string `json:"session"`
	Issuer     string `json:"issuer,omitempty"`
	Subject    string `json:"subject"`
	Generation int    `json:"generation"`

	Template      string        `json:"template"`
	Origin        stored.Origin `json:"origin"`
	Machine       snapshot.Ref  `json:"machine"`
	MachineOutput snapshot.Ref  `json:"machine_output"`
	// Files stands in place of Machine, and of the origin's base, in a snapshot that has no memory.
	Files   snapshot.Ref     `json:"files,omitempty"`
	Volumes []stored.Mounted `json:"volumes,omitempty"`
	Limits  protocol.Limits  `json:"limits"`
	Rules   stored.Rules     `json:"rules"`
	// Env is the session's variables, sealed with the tenant's key under the name Key.
	Env []byte `json:"env"`
	// Masked is the values of secrets that its memory may hold, sealed likewise. They are never given to a session.
	Masked    []byte    `json:"masked,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}

func snapshotPrefix(tenant string) string { return "tenants/" + tenant + "/snapshots/" }

// Prefix returns where the snapshot's record lies, and whatever was stored for it alone.
func (s Snapshot) Prefix() string { return snapshotPrefix(s.Tenant) + s.Name + "/" }

func (s Snapshot) Key() string { return s.Prefix() + "record" }

func (s Snapshot) User() cluster.Owner { return cluster.Owner{Issuer: s.Issuer, Subject: s.Subject} }

// View returns the snapshot as the API shows it.
func (s Snapshot) View() protocol.Snapshot {
	return protocol.Snapshot{
		Name: s.Name, Session: s.Session, Issuer: s.Issuer, Subject: s.Subject, Template: s.Template,
		Limits: s.Limits, FilesOnly: s.Files != "", CreatedAt: s.CreatedAt,
		Isolation: s.Origin.Platform.Isolation(), Driver: s.Origin.Platform.Driver,
	}
}

// SnapshotNotFound is the answer for a snapshot that does not exist, or is someone else's.
func SnapshotNotFound(name string) error {
	return protocol.ErrSnapshotNotFound.Errorf("there is no snapshot %.80q", name)
}

func (s Store) Snapshot(ctx context.Context, tenant, name string) (Snapshot, error) {
	if !protocol.ValidName(name) {
		return Snapshot{}, SnapshotNotFound(name)
	}
	key := Snapshot{Tenant: tenant, Name: name}.Key()
	var found Snapshot
	_, err := layout.Read(ctx, s.Bucket, key, formatVersion, &found)
	if errors.Is(err, bucket.ErrNotFound) {
		return Snapshot{}, SnapshotNotFound(name)
	}
	if err == nil && found.Key() != key {
		return found, layout.Damaged(key)
	}
	return found, err
}

// SnapshotOf returns a named snapshot if it is the principal's.
func (s Store) SnapshotOf(ctx context.Context, p cluster.Principal, name string) (Snapshot, error) {
	found, err := s.Snapshot(ctx, p.Tenant, name)
	if err == nil && p.Access(found.Session, found.User()) < protocol.AccessOwn {
		return Snapshot{}, SnapshotNotFound(name)
	}
	return found, err
}

// AddSnapshot reports [bucket.ErrConflict] if the name is taken.
func (s Store) AddSnapshot(ctx context.Context, added Snapshot) error {
	added.Version = formatVersion
	_, err := layout.Swap(ctx, s.Bucket, added.Key(), "", added)
	return err
}

// ReplaceSnapshot writes a changed copy of a snapshot, whatever is there.
// It is for a migration, beside which nothing runs.
func (s Store) ReplaceSnapshot(ctx context.Context, changed Snapshot) error {
	data, err := json.Marshal(changed)
	if err != nil {
		return err
	}
	return s.Bucket.Put(ctx, changed.Key(), data)
}

// RemoveSnapshot leaves what only the snapshot named to collection.
func (s Store) RemoveSnapshot(ctx context.Context, tenant, name string) error {
	return s.Bucket.Delete(ctx, Snapshot{Tenant: tenant, Name: name}.Key())
}

// SnapshotNames returns up to limit names that follow after, which may be empty.
func (s Store) SnapshotNames(ctx context.Context, tenant, after string, limit int) ([]string, error) {
	if after != "" {
		after = Snapshot{Tenant: tenant, Name: after}.Key()
	}
	var names []string
	for key, err := range bucket.Keys(ctx, s.Bucket, snapshotPrefix(tenant), after) {
		if err != nil {
			return nil, err
		}
		// The packs that collection has rewritten for a snapshot lie beside its record.
		if name, rest, _ := strings.Cut(strings.TrimPrefix(key, snapshotPrefix(tenant)), "/"); rest == "record" {
			names = append(names, name)
		}
		if len(names) == limit {
			break
		}
	}
	return names, nil
}
