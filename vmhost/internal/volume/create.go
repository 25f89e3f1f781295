//go:build linux

package volume

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const (
	// FillTimeout is how long filling a volume may take. After that it counts as given up.
	FillTimeout = 2 * time.Hour
	undoTimeout = 30 * time.Second
)

// Create makes an empty volume. Repeated with the same idempotency key, it returns that volume as it is now.
func (s *Store) Create(
	ctx context.Context, p cluster.Principal, request protocol.VolumeRequest, idempotencyKey string,
) (protocol.Volume, error) {
	var fresh record
	if idempotencyKey != "" {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %v", p.Subject, idempotencyKey, request))
		fresh.Request = fmt.Sprintf("%x", sum)
	}
	r, err := s.create(ctx, p, request, fresh)
	return r.Volume, err
}

// CreateFilled makes a volume that only the session may mount, and calls fill,
// which creates that session, writes to the volume and deletes the session.
// The volume exists for others once that has worked, and otherwise never does.
func (s *Store) CreateFilled(
	ctx context.Context, p cluster.Principal, request protocol.VolumeRequest,
	session string, fill func(context.Context) error,
) (protocol.Volume, error) {
	ctx, cancel := context.WithTimeout(ctx, FillTimeout)
	defer cancel()
	blank, err := s.create(ctx, p, request, record{Filler: session})
	if err == nil {
		err = fill(ctx)
	}
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	var filled record
	// Even a create that failed may have written its record.
	endErr := retryOnConflict(func() error {
		r, readErr := s.read(ctx, p.Tenant, request.Name)
		if errors.Is(readErr, protocol.ErrVolumeNotFound) || readErr == nil && r.Filler != session {
			return protocol.ErrConflict.Errorf("volume %s was deleted while it was being filled", request.Name)
		}
		if readErr != nil {
			return readErr
		}
		if err == nil && r.Data == blank.Data {
			err = protocol.ErrInterrupted.Errorf(
				"the machine that was filling volume %s ended before it was stored", request.Name)
		}
		if err != nil {
			return s.remove(ctx, r)
		}
		filled = r
		filled.Filler = ""
		return s.write(ctx, &filled)
	})
	if err != nil {
		return protocol.Volume{}, err
	}
	return filled.Volume, endErr
}

func (s *Store) create(
	ctx context.Context, p cluster.Principal, request protocol.VolumeRequest, fresh record,
) (record, error) {
	if err := request.Validate(); err != nil {
		return record{}, err
	}
	now := s.now().UTC()
	fresh.key = recordKey(p.Tenant, request.Name)
	fresh.Volume = protocol.Volume{
		Name: request.Name, SizeMiB: cmp.Or(request.SizeMiB, protocol.DefaultVolumeMiB),
		Issuer: p.Issuer, Subject: p.Subject, Shared: request.Shared, CreatedAt: now, UpdatedAt: now,
	}
	err := retryOnConflict(func() error {
		old, err := s.current(ctx, p.Tenant, request.Name)
		switch {
		case err == nil && fresh.Request != "" && old.Request == fresh.Request && old.madeBy(p):
			fresh = old
			return nil
		case err == nil && old.Filler != "":
			return protocol.ErrNameTaken.Errorf(
				"a volume %s is being filled from an archive; delete it to give that up", request.Name)
		case err == nil:
			return protocol.ErrNameTaken.Errorf("the tenant already has a volume %s", request.Name)
		case !errors.Is(err, protocol.ErrVolumeNotFound):
			return err
		case now.Sub(old.DeletedAt) < nameReuseDelay:
			return protocol.ErrNameTaken.Errorf(
				"volume %s is still being deleted; its name is free within %s", request.Name, nameReuseDelay)
		}
		if fresh.Data == "" {
			fresh.Data, err = s.storeBlank(ctx, p.Tenant, fresh.SizeMiB)
			if err != nil {
				return err
			}
		}
		fresh.tag = old.tag
		return s.write(ctx, &fresh)
	})
	return fresh, err
}

// storeBlank stores an empty file system, if the tenant has room for one more volume.
func (s *Store) storeBlank(ctx context.Context, tenant string, mib int) (snapshot.Ref, error) {
	keys, err := s.keys(ctx, tenant)
	if err != nil {
		return "", err
	}
	if len(keys) >= protocol.MaxVolumes {
		return "", protocol.ErrLimitExceeded.Errorf(
			"a tenant may have %d volumes; delete one first", protocol.MaxVolumes)
	}
	path, err := s.tempPath()
	if err != nil {
		return "", err
	}
	if err := image.MakeDisk(ctx, path, mib); err != nil {
		return "", err
	}
	defer os.Remove(path)
	// Apart from the records, so that listing those lists nothing else.
	// Collection spares a folder that is growing, so each has its own.
	prefix := "tenants/" + tenant + "/blank-volumes/" + strings.ToLower(rand.Text()) + "/"
	vault, err := s.snapshots.Tenant(ctx, tenant)
	if err != nil {
		return "", err
	}
	writer := vault.NewWriter(ctx, prefix)
	blank, err := commit(path, writer)
	if err != nil {
		writer.Abort()
		return "", err
	}
	return blank.Ref(), nil
}
