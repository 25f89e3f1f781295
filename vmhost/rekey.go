//go:build linux

package vmhost

import (
	"context"
	"fmt"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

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
		return done, fmt.Errorf("rekey %s: %w; keep every master key until this succeeds", bucket.Redact(bucketURL(config, data)), err)
	}
	return done, nil
}
