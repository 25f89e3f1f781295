package snapshot

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
)

const (
	// tenantData has a folder for each tenant. Whoever writes there calls [Store.Tenant] first.
	tenantData = "tenants/"
	// erasingTenants names the deleted tenants whose data may outlast their key.
	erasingTenants = "erasing/"
)

// ErrMissingKey is wrapped, beside [protocol.ErrSnapshotDamaged], by the error for a key that was made and is gone.
var ErrMissingKey = errors.New("a key is missing")

type missingKey struct{ error }

func (e missingKey) Unwrap() []error { return []error{e.error, ErrMissingKey} }

// foldersAfter returns the folders in which nothing lies until the named key has been made.
func foldersAfter(key string) []string {
	if tenant, found := strings.CutPrefix(key, tenantKeys); found {
		return []string{tenantData + tenant + "/"}
	}
	return append([]string{keysFolder}, layout.Folders...)
}

// readKey returns a sealed key. It reports [bucket.ErrNotFound] only for one that is yet to be
// made: in place of a key that was lost, another would split the data between the two.
func readKey(ctx context.Context, b bucket.Bucket, name string) ([]byte, error) {
	sealed, _, err := b.Get(ctx, name)
	if !errors.Is(err, bucket.ErrNotFound) {
		return sealed, err
	}
	for _, folder := range foldersAfter(name) {
		found, err := b.List(ctx, folder, "", 1)
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", folder, err)
		}
		if len(found) == 0 {
			continue
		}
		// Another host may have just made the key, and used it.
		sealed, _, err := b.Get(ctx, name)
		if errors.Is(err, bucket.ErrNotFound) {
			const lost = "the key %s is missing, though the bucket holds data under %s: restore the key from a backup"
			return nil, missingKey{protocol.ErrSnapshotDamaged.Errorf(lost, name, folder)}
		}
		return sealed, err
	}
	return nil, bucket.ErrNotFound
}

// CheckKeys names the shared key if that is missing, and otherwise each tenant's that is. It needs no master key.
func CheckKeys(ctx context.Context, b bucket.Bucket) error {
	_, err := readKey(ctx, b, sharedKey)
	if errors.Is(err, bucket.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	var missing []error
	for after := ""; ; {
		next, err := b.List(ctx, tenantData, after, 1)
		if err != nil {
			return fmt.Errorf("list the tenants: %w", err)
		}
		if len(next) == 0 {
			return errors.Join(missing...)
		}
		tenant, _, isFolder := strings.Cut(strings.TrimPrefix(next[0], tenantData), "/")
		if !isFolder {
			after = next[0]
			continue
		}
		err = checkTenantKey(ctx, b, tenant)
		if err != nil && !errors.Is(err, ErrMissingKey) {
			return err
		}
		missing = append(missing, err)
		after = tenantData + tenant + "0" // '0' follows '/'
	}
}

func checkTenantKey(ctx context.Context, b bucket.Bucket, tenant string) error {
	_, err := readKey(ctx, b, tenantKeys+tenant)
	if errors.Is(err, bucket.ErrNotFound) {
		return nil
	}
	if !errors.Is(err, ErrMissingKey) {
		return err
	}
	_, _, notErasing := b.Get(ctx, erasingTenants+tenant)
	if errors.Is(notErasing, bucket.ErrNotFound) {
		return err
	}
	return notErasing
}
