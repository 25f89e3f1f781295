//go:build linux

package volume

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/layout"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

const (
	// createTimeout is how long a session that has no record yet keeps a volume. Its create may be fetching it.
	createTimeout = 15 * time.Minute
	// ConfirmAfter is the age from which a hold needs [Store.Confirm] before its session's record is written.
	ConfirmAfter = createTimeout / 3
)

type Mounted = stored.Mounted

// GuestMounts returns the mounts for the agent's hello.
func GuestMounts(mounted []Mounted) (mounts []guest.Mount) {
	for _, m := range mounted {
		mounts = append(mounts, guest.Mount{Path: path.Clean(m.Path), ReadOnly: m.ReadOnly})
	}
	return mounts
}

// Authorize returns a problem unless p may give a new session these mounts.
// It comes before Hold, which does not know who asks.
func (s *Store) Authorize(ctx context.Context, p cluster.Principal, mounts []protocol.Mount) error {
	if err := protocol.CheckMounts(mounts); err != nil {
		return err
	}
	for _, m := range mounts {
		r, err := s.read(ctx, p.Tenant, m.Name)
		if err == nil && (!m.ReadOnly || !r.Shared) {
			err = r.checkOwner(p)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Hold checks a new session's mounts, and takes the writable ones for it: all of them or none. It is safe to repeat.
// The caller has had them passed by [Store.Authorize].
func (s *Store) Hold(ctx context.Context, tenant, session string, mounts []protocol.Mount) ([]Mounted, error) {
	if err := protocol.CheckMounts(mounts); err != nil {
		return nil, err
	}
	var mounted []Mounted
	for _, m := range mounts {
		data, err := s.hold(ctx, tenant, session, Mounted{Mount: m})
		// A write that failed may have happened, so that volume is let go as well.
		mounted = append(mounted, Mounted{Mount: m, Data: data})
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
			_ = s.Release(ctx, tenant, session, mounted) // or they are free after createTimeout
			cancel()
			return nil, err
		}
	}
	return mounted, nil
}

// Confirm renews what Hold returned, and fails if a volume has been taken, changed or deleted since.
func (s *Store) Confirm(ctx context.Context, tenant, session string, mounted []Mounted) error {
	for _, m := range mounted {
		if _, err := s.hold(ctx, tenant, session, m); err != nil {
			return err
		}
	}
	return nil
}

// hold returns the volume's content, which must be that of m if m has any.
func (s *Store) hold(ctx context.Context, tenant, session string, m Mounted) (data snapshot.Ref, err error) {
	err = retryOnConflict(func() error {
		r, err := s.current(ctx, tenant, m.Name)
		switch {
		case err != nil:
			return err
		case r.Filler != "" && r.Filler != session:
			return notFound(m.Name)
		case r.HeldBy != "" && r.HeldBy != session:
			return r.inUse()
		case m.Data != "" && m.Data != r.Data:
			return protocol.ErrConflict.Errorf(
				"volume %s changed while the session was starting; create it again", m.Name)
		}
		data = r.Data
		if m.ReadOnly {
			return nil
		}
		r.HeldBy = session
		r.HeldAt = s.now().UTC()
		return s.write(ctx, &r)
	})
	return data, err
}

// Release makes what the session stored the content of its writable volumes, and lets them go. It is safe to repeat.
//
// A session whose record says that it lives keeps them. A create may fail on
// one host because it has worked on another, or fail to hear that it has worked.
func (s *Store) Release(ctx context.Context, tenant, session string, mounted []Mounted) error {
	var failures []error
	for _, m := range mounted {
		if m.ReadOnly {
			continue
		}
		err := retryOnConflict(func() error {
			r, err := s.read(ctx, tenant, m.Name)
			if err != nil || r.HeldBy != session {
				return err
			}
			h, err := s.readHolder(ctx, tenant, session)
			if err != nil || h != nil && h.State != protocol.StateTerminated {
				return err
			}
			return s.endHold(ctx, &r, mounted)
		})
		if err != nil && !errors.Is(err, protocol.ErrVolumeNotFound) {
			failures = append(failures, fmt.Errorf("release volume %s: %w", m.Name, err))
		}
	}
	return errors.Join(failures...)
}

// endHold ends a hold, and takes the volume's content from its holder's mounts.
func (s *Store) endHold(ctx context.Context, r *record, mounted []Mounted) error {
	for _, m := range mounted {
		if m.Name == r.Name && m.Data != "" && m.Data != r.Data {
			r.Data = m.Data
			r.UpdatedAt = s.now().UTC()
		}
	}
	r.HeldBy = ""
	r.HeldAt = time.Time{}
	return s.write(ctx, r)
}

// dropEndedHolder does the Release of a session that has ended without one, or never began.
func (s *Store) dropEndedHolder(ctx context.Context, tenant string, r *record) error {
	if r.HeldBy == "" {
		return nil
	}
	switch h, err := s.readHolder(ctx, tenant, r.HeldBy); {
	case err != nil:
		return err
	case h == nil && s.now().Sub(r.HeldAt) > createTimeout:
		return s.endHold(ctx, r, nil)
	case h != nil && h.State == protocol.StateTerminated:
		return s.endHold(ctx, r, h.Volumes)
	}
	return nil
}

// holder is what matters here of a session's record, of any version.
type holder struct {
	State   protocol.State `json:"state"`
	Volumes []Mounted      `json:"volumes"`
}

// readHolder returns nil for a session that has no record.
func (s *Store) readHolder(ctx context.Context, tenant, session string) (*holder, error) {
	var h holder
	_, err := layout.Read(ctx, s.bucket, "tenants/"+tenant+"/sessions/"+session+"/record", math.MaxInt, &h)
	if errors.Is(err, bucket.ErrNotFound) {
		return nil, nil
	}
	if unreadable(err) {
		return &holder{}, nil // it may be repaired, so it counts as alive
	}
	return &h, err
}
