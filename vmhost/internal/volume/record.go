//go:build linux

package volume

import (
	"context"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const (
	formatVersion = 1
	// removalTimeout bounds the removal of a deleted volume's record. The name of
	// one that is left is free after nameReuseDelay, when that removal cannot still arrive.
	removalTimeout = 10 * time.Second
	nameReuseDelay = 5 * time.Minute
	// maxAttempts bounds the tries at one change, each of which loses only to another that succeeds.
	maxAttempts = 20
)

// record is the truth about a volume. It is only ever replaced on condition that it has not changed.
type record struct {
	Version int `json:"version"`
	protocol.Volume
	Data   snapshot.Ref `json:"data,omitempty"`
	HeldAt time.Time    `json:"held_at,omitzero"`
	// Request is a digest of the request that made it, with its idempotency key.
	Request string `json:"request,omitempty"`
	// Filler, while it is being made from an archive, is the session that unpacks that.
	Filler    string    `json:"filler,omitempty"`
	DeletedAt time.Time `json:"deleted_at,omitzero"`

	key string
	tag bucket.ETag // of the object that this was read from or written to
}

// EmptyRecord returns a value into which a volume's record can be decoded.
func EmptyRecord() snapshot.Referrer { return new(record) }

// References implements [snapshot.Referrer].
func (r record) References() []snapshot.Ref { return []snapshot.Ref{r.Data} }

func folder(tenant string) string { return "tenants/" + tenant + "/volumes/" }

func recordKey(tenant, name string) string { return folder(tenant) + name + "/record" }

// keys lists a tenant's records. Creates that race may have passed the limit a little.
func (s *Store) keys(ctx context.Context, tenant string) ([]string, error) {
	return s.bucket.List(ctx, folder(tenant), "", 2*protocol.MaxVolumes)
}

func unreadable(err error) bool {
	return errors.Is(err, protocol.ErrSnapshotDamaged) || errors.Is(err, protocol.ErrSnapshotMismatch)
}

// read returns a record as it is stored. With [protocol.ErrVolumeNotFound] it
// returns what a new volume would replace: nothing, or what a deletion left.
func (s *Store) read(ctx context.Context, tenant, name string) (record, error) {
	if !protocol.ValidName(name) {
		return record{}, notFound(name)
	}
	r := record{key: recordKey(tenant, name)}
	tag, err := layout.Read(ctx, s.bucket, r.key, formatVersion, &r)
	switch {
	case errors.Is(err, bucket.ErrNotFound):
		return record{}, notFound(name)
	case err != nil:
		return record{}, err
	case !r.DeletedAt.IsZero():
		return record{DeletedAt: r.DeletedAt, tag: tag}, notFound(name)
	case r.Name != name || r.Data == "":
		return record{}, layout.Damaged(r.key)
	}
	r.tag = tag
	return r, nil
}

// current is read, after finishing what a host that died has left undone.
func (s *Store) current(ctx context.Context, tenant, name string) (r record, err error) {
	err = retryOnConflict(func() (err error) {
		r, err = s.read(ctx, tenant, name)
		if err != nil {
			return err
		}
		if r.Filler == "" {
			return s.dropEndedHolder(ctx, tenant, &r)
		}
		if s.now().Sub(r.CreatedAt) <= FillTimeout {
			return nil
		}
		if err := s.remove(ctx, r); err != nil {
			return err
		}
		r, err = s.read(ctx, tenant, name)
		return err
	})
	return r, err
}

// write reports [bucket.ErrConflict] if someone else wrote first.
func (s *Store) write(ctx context.Context, r *record) (err error) {
	r.Version = formatVersion
	r.tag, err = layout.Swap(ctx, s.bucket, r.key, r.tag, r)
	return err
}

// remove deletes a record that has not changed. A bucket cannot delete on that
// condition, so a mark goes first, and whoever wrote the mark deletes it.
func (s *Store) remove(ctx context.Context, r record) error {
	if err := s.write(ctx, &record{DeletedAt: s.now().UTC(), key: r.key, tag: r.tag}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	_ = s.bucket.Delete(ctx, r.key) // the mark says the same
	return nil
}

// retryOnConflict repeats a read and a write while someone else writes between them.
func retryOnConflict(change func() error) error {
	for range maxAttempts {
		if err := change(); !errors.Is(err, bucket.ErrConflict) {
			return err
		}
	}
	return protocol.ErrConflict.Errorf("other requests keep changing the volume; try again")
}
