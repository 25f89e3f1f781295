package tagged

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
)

// migrationsAtOnce bounds the records that are read and written at a time.
const migrationsAtOnce = 16

// Survey is the state of a bucket's records.
type Survey struct {
	Records  int
	Untagged []string // the names of those that have no tag
	Refused  []string // and of those that are damaged or have a wrong one
}

// Inspect reads every record, and changes none.
func Inspect(ctx context.Context, b bucket.Bucket, key []byte) (Survey, error) {
	return tagging{b, key}.survey(ctx, false)
}

// Migrate tags every record that has no tag, and so vouches for it as it is now. Only the
// operator may ask for that. It is safe to interrupt, and returns the state that it found.
func Migrate(ctx context.Context, b bucket.Bucket, key []byte) (Survey, error) {
	return tagging{b, key}.survey(ctx, true)
}

func (t tagging) survey(ctx context.Context, migrate bool) (found Survey, err error) {
	var mu sync.Mutex
	visit := func(ctx context.Context, name string) error {
		if !isRecord(name) {
			return nil
		}
		stored, etag, err := t.Bucket.Get(ctx, name)
		if errors.Is(err, bucket.ErrNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		_, fault := t.check(name, stored)
		record := bytes.TrimSpace(stored)
		untagged := fault != nil && isUntagged(record)
		if untagged && migrate {
			_, err = t.Swap(ctx, name, etag, record)
		}
		mu.Lock()
		defer mu.Unlock()
		found.Records++
		if untagged {
			found.Untagged = append(found.Untagged, name)
		} else if fault != nil {
			found.Refused = append(found.Refused, name)
		}
		return err
	}
	for _, folder := range layout.Folders {
		if err := bucket.Each(ctx, bucket.Keys(ctx, t.Bucket, folder, ""), migrationsAtOnce, visit); err != nil {
			return found, err
		}
	}
	slices.Sort(found.Untagged)
	slices.Sort(found.Refused)
	return found, nil
}

// isUntagged reports whether data is a JSON object with members, of which none is a tag.
func isUntagged(data []byte) bool {
	var members map[string]json.RawMessage
	return json.Unmarshal(data, &members) == nil && len(members) > 0 && members["tag"] == nil
}
