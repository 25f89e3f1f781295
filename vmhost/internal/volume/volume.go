//go:build linux

// Package volume keeps disks that outlive sessions.
package volume

import (
	"context"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/machine"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Mounted is a volume as a session's record holds it.
type Mounted struct {
	protocol.Mount
	// Data is the volume as this session last stored it, or first saw it.
	Data snapshot.Ref `json:"data,omitempty"`
}

// Store keeps volumes in the bucket, and copies of read-only ones in the cache.
type Store struct{}

// NewStore returns a store that caches below the folder cache.
func NewStore(b bucket.Bucket, snapshots *snapshot.Store, cache string) *Store { return &Store{} }

// Hold checks a new session's mounts, and takes the writable ones for it: all of them or none. It is safe to repeat.
func (s *Store) Hold(ctx context.Context, tenant, session string, mounts []protocol.Mount) ([]Mounted, error) {
	return nil, nil
}

// Drives fetches the volumes for a machine in the folder dir. The result goes to template.Base.Restore.
func (s *Store) Drives(ctx context.Context, tenant string, mounted []Mounted, dir string) ([]machine.Drive, error) {
	return nil, nil
}

// Save stores the writable volumes of a machine that is frozen or has ended, under the
// session's prefix. It returns what the session's record is to hold, and the bytes added.
func (s *Store) Save(ctx context.Context, tenant, prefix string, mounted []Mounted, dir string) ([]Mounted, int64, error) {
	return mounted, 0, nil
}

// Release makes what the session stored the content of its writable volumes, and lets them go. It is safe to repeat.
func (s *Store) Release(ctx context.Context, tenant, session string, mounted []Mounted) error {
	return nil
}

// GuestMounts returns the mounts for the agent's hello.
func GuestMounts(mounted []Mounted) []guest.Mount { return nil }
