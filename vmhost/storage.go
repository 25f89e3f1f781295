//go:build linux

package vmhost

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/collect"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/tagged"
)

func bucketURL(config Config, data string) string {
	return cmp.Or(config.Bucket, filepath.Join(data, "bucket"))
}

// bucketName is its URL with no secret in it.
func bucketName(config Config, data string) string { return bucket.Redact(bucketURL(config, data)) }

func openBucket(ctx context.Context, config Config, data string) (bucket.Bucket, error) {
	b, err := bucket.Open(ctx, bucketURL(config, data))
	if err == nil {
		err = bucket.Check(ctx, b)
	}
	if err != nil {
		return nil, fmt.Errorf("bucket %s: %w", bucketName(config, data), err)
	}
	return b, nil
}

// openStorage returns the bucket as a vmhost uses it, and its keys. The vmhost's home must be open.
func openStorage(ctx context.Context, config Config, env Environment) (bucket.Bucket, *snapshot.Store, error) {
	b, err := openBucket(ctx, config, env.Data)
	if err != nil {
		return nil, nil, err
	}
	b = bucket.Explained(b, bucketTimeout)
	keys, err := snapshot.Open(ctx, b, env.MasterKey)
	if err != nil {
		return nil, nil, err
	}
	if !keys.Tagged() {
		// Nothing in the bucket may start a migration: whoever can edit it can make it look old.
		if !env.Alone || !awaitsMigration(env.Data) {
			return nil, nil, fmt.Errorf("bucket %s: %w", bucketName(config, env.Data), errUntagged)
		}
		if err := migrateAtStart(ctx, b, keys, env.Log); err != nil {
			return nil, nil, err
		}
	}
	if err := noteMigrated(env.Data); err != nil {
		return nil, nil, err
	}
	return collect.NoteHandovers(tagged.Bucket(b, keys.TagKey())), keys, nil
}

// Rekeyed says what [Rekey] did.
type Rekeyed struct {
	// Resealed of the bucket's Keys had been sealed with an older master key.
	Resealed int `json:"resealed"`
	Keys     int `json:"keys"`
}

// Rekey seals every key in the bucket with the first line of masterKey. It is
// safe beside vmhosts that have that key, and safe to interrupt and to repeat.
func Rekey(ctx context.Context, config Config, data string, masterKey []byte) (done Rekeyed, err error) {
	b, err := openBucket(ctx, config, data)
	if err != nil {
		return done, err
	}
	if done.Resealed, done.Keys, err = snapshot.Rekey(ctx, b, masterKey); err != nil {
		return done, fmt.Errorf(
			"rekey %s: %w; keep every master key until this succeeds", bucketName(config, data), err)
	}
	return done, nil
}
