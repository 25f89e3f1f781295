//go:build linux

// Package record keeps the one small object that is the truth about a session.
// It is only ever replaced on condition that it has not changed, which is the
// fence that keeps two hosts from both storing a session.
package record

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

const formatVersion = 1

// Record is a value: whoever changes a copy replaces its maps and slices rather than edit them.
type Record struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Tenant  string `json:"tenant"`
	Issuer  string `json:"issuer,omitempty"`
	Subject string `json:"subject"`
	// Revision counts writes. Epoch counts hosts. Generation counts times that the machine went back.
	Revision   int64 `json:"revision"`
	Epoch      int64 `json:"epoch"`
	Generation int   `json:"generation"`
	// Mint is the number that minted tokens must carry.
	Mint int `json:"mint"`

	// HostID is the host that runs the machine, and Host its name. Both are empty when none does.
	HostID string `json:"owner,omitempty"`
	Host   string `json:"host,omitempty"`
	// LastHostID is likely to have the base in its cache.
	LastHostID string `json:"last_owner,omitempty"`
	// Seized means that the last owner never let go, and may run on for one lease.
	Seized bool `json:"seized,omitempty"`

	State  protocol.State  `json:"state"` // running, paused, crashed or terminated
	Reason protocol.Reason `json:"reason"`
	Detail string          `json:"detail,omitempty"`

	// Parent and Snapshot say what it was forked or started from.
	Parent   string        `json:"parent,omitempty"`
	Snapshot string        `json:"snapshot,omitempty"`
	Template string        `json:"template"`
	Origin   stored.Origin `json:"origin"`
	// Machine is how memory and disk differ from the base, and MachineOutput the
	// processes at that instant. Output is the processes as last stored, which
	// is later after a crash. All are empty until something is stored.
	Machine       snapshot.Ref `json:"machine,omitempty"`
	MachineOutput snapshot.Ref `json:"machine_output,omitempty"`
	Output        snapshot.Ref `json:"output,omitempty"`
	StoredAt      time.Time    `json:"stored_at,omitzero"`
	StoredBytes   int64        `json:"stored_bytes,omitempty"`
	// Files, unless empty, is newer than Machine: the files alone of a machine that has ended, which the next start
	// boots. Volumes are then as of those, and MachineVolumes as of Machine.
	Files          snapshot.Ref     `json:"files,omitempty"`
	FilesAt        time.Time        `json:"files_at,omitzero"`
	MachineVolumes []stored.Mounted `json:"machine_volumes,omitempty"`
	// BootsNext means that the next start boots the newest files, in the size that Limits has by then.
	BootsNext bool `json:"boots_next,omitempty"`
	// ClosedPipes names the processes whose owners have left since Output was stored. The next wake takes them.
	ClosedPipes []string `json:"closed_pipes,omitempty"`
	// KeptSnapshot is the last that was made unasked. It alone may be set by a host that does not run the session.
	KeptSnapshot string `json:"kept_snapshot,omitempty"`
	// Shared means that others may refer to what lies under the session's prefix, so only collection deletes any of it.
	Shared bool `json:"shared,omitempty"`
	// PreviewOrigin is as of the create, or of the latest link.
	PreviewOrigin cluster.PreviewOrigin `json:"preview_origin,omitempty"`

	protocol.Settings
	Rules   stored.Rules     `json:"rules"`
	Network []string         `json:"network,omitempty"`
	Volumes []stored.Mounted `json:"volumes,omitempty"`
	// Restores is when it was last restored unasked.
	Restores []time.Time `json:"restores,omitempty"`
	// Private is its variables and secrets, sealed with the tenant's key. Secrets is what may be shown of those.
	Private   []byte                `json:"private,omitempty"`
	Secrets   []protocol.SecretInfo `json:"secrets,omitempty"`
	Unmasked  bool                  `json:"unmasked,omitempty"`
	Seen      Seen                  `json:"seen,omitzero"`
	CreatedAt time.Time             `json:"created_at"`
	ExpiresAt time.Time             `json:"expires_at,omitzero"`
	EndedAt   time.Time             `json:"ended_at,omitzero"`
	// AwakeUntil is when the awake limit runs out. A pause clears it, unless that is only for a move or a restart.
	AwakeUntil time.Time `json:"awake_until,omitzero"`
	// Purged means that nothing but this record is left.
	Purged bool `json:"purged,omitempty"`

	tag bucket.ETag // of the object that this was read from or written to
	// Cursor is where a list goes on after this record, if it came from one.
	Cursor string `json:"-"`
}

// Seen is what the host that ran the machine had observed when it wrote the record.
type Seen struct {
	Startup  protocol.Startup   `json:"startup,omitzero"`
	Ports    []int              `json:"ports,omitempty"`
	Refusals []protocol.Refusal `json:"refusals,omitempty"`
	Usage    protocol.Usage     `json:"usage,omitzero"`
}

var idPattern = regexp.MustCompile(`^s_[a-z2-7]{20}$`)

// NewID returns a session id: the same one each time for an idempotency key, and otherwise random.
func NewID(tenant string, user cluster.Owner, idempotencyKey string) string {
	text := rand.Text()
	if idempotencyKey != "" {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", tenant, user.Key(), idempotencyKey))
		text = base32.StdEncoding.EncodeToString(sum[:])
	}
	return "s_" + strings.ToLower(text[:20])
}

func (r Record) User() cluster.Owner { return cluster.Owner{Issuer: r.Issuer, Subject: r.Subject} }

// Prefix returns where everything of the session lies in the bucket.
func (r Record) Prefix() string { return "tenants/" + r.Tenant + "/sessions/" + r.ID + "/" }

// NotFound is the answer for a session that does not exist, or is someone else's.
func NotFound(id string) error {
	return protocol.ErrSessionNotFound.Errorf("there is no session %.80q", id)
}

// Unreadable reports whether err says that a session or a snapshot is gone, damaged or from a later release.
func Unreadable(err error) bool {
	return errors.Is(err, protocol.ErrSessionNotFound) || errors.Is(err, protocol.ErrSnapshotNotFound) ||
		errors.Is(err, protocol.ErrSnapshotDamaged) || errors.Is(err, protocol.ErrSnapshotMismatch)
}

type Store struct{ Bucket bucket.Bucket }

// Get returns, with [protocol.ErrSnapshotDamaged], a record that is good only for [Record.InPlaceOf].
func (s Store) Get(ctx context.Context, tenant, id string) (Record, error) {
	if !idPattern.MatchString(id) {
		return Record{}, NotFound(id)
	}
	key := Record{Tenant: tenant, ID: id}.Prefix() + "record"
	var r Record
	tag, err := layout.Read(ctx, s.Bucket, key, formatVersion, &r)
	switch {
	case errors.Is(err, bucket.ErrNotFound):
		return Record{}, NotFound(id)
	case err != nil:
		return Record{tag: tag}, err
	case r.ID != id || r.Tenant != tenant:
		return Record{tag: tag}, layout.Damaged(key)
	}
	r.tag = tag
	return r, nil
}

// InPlaceOf returns r, such that a Swap of it replaces a damaged record.
func (r Record) InPlaceOf(damaged Record) Record {
	r.tag = damaged.tag
	return r
}

// Over returns r, such that a Swap of it replaces a later record of the same machine. That is how the host which runs
// the machine undoes a write of its own that went through unseen.
func (r Record) Over(later Record) Record {
	r.tag, r.Revision = later.tag, later.Revision
	r.KeptSnapshot = later.KeptSnapshot
	r.Shared = r.Shared || later.Shared
	return r
}

// Swap writes a changed copy of a record, or a new one, and returns it as
// written. It reports [bucket.ErrConflict] if someone else wrote first.
func (s Store) Swap(ctx context.Context, r Record) (Record, error) {
	r.Version = formatVersion
	r.Revision++
	tag, err := layout.Swap(ctx, s.Bucket, r.Prefix()+"record", r.tag, r)
	if err != nil {
		return Record{}, fmt.Errorf("write the record: %w", err)
	}
	r.tag = tag
	return r, nil
}

// Session returns the record as the API shows it.
func (r Record) Session() protocol.Session {
	view := protocol.Session{
		ID: r.ID, State: r.State, Reason: r.Reason, Detail: r.Detail, Host: r.Host,
		Driver: r.Origin.Platform.Driver, Accelerator: r.Origin.Platform.Accelerator,
		Generation: r.Generation, Tenant: r.Tenant, Issuer: r.Issuer, Subject: r.Subject,
		Template: r.Template, TemplateVersion: r.Origin.Version, Parent: r.Parent, Snapshot: r.Snapshot,
		Settings: r.Settings, Network: protocol.Network{Allow: r.Network},
		Sudo: !r.Rules.NoRoot, ReadOnlyRoot: r.Rules.ReadOnlyRoot, Files: r.Rules.Files,
		Startup: r.Seen.Startup, Ports: r.Seen.Ports, Refusals: r.Seen.Refusals,
		CreatedAt: r.CreatedAt, ExpiresAt: r.ExpiresAt, EndedAt: r.EndedAt, AwakeUntil: r.AwakeUntil,
		StoredAt: r.LastStoredAt(), StoredBytes: r.StoredBytes, KeptSnapshot: r.KeptSnapshot,
	}
	if view.Driver != "" {
		view.Isolation = r.Origin.Platform.Isolation()
	}
	for _, secret := range r.Secrets {
		if secret.ExpiresAt.IsZero() || time.Now().Before(secret.ExpiresAt) {
			view.Secrets = append(view.Secrets, secret)
		}
	}
	for _, mounted := range r.Volumes {
		view.Volumes = append(view.Volumes, mounted.Mount)
	}
	return view
}

// ClearFolder deletes a folder of a session that has been deleted. It leaves a shared session's to collection.
func (s Store) ClearFolder(ctx context.Context, r Record, folder string) error {
	if r.Shared {
		return nil
	}
	return s.Clear(ctx, r.Prefix()+folder)
}

// Clear deletes every object under a prefix.
func (s Store) Clear(ctx context.Context, prefix string) error {
	for {
		keys, err := s.Bucket.List(ctx, prefix, "", 1000)
		if err != nil || len(keys) == 0 {
			return err
		}
		for _, key := range keys {
			if err := s.Bucket.Delete(ctx, key); err != nil {
				return err
			}
		}
	}
}
