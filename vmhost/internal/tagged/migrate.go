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
	Records int
	// Untagged names the records that have no tag.
	Untagged []string
	// Refused names those that are damaged or have a wrong tag.
	Refused []string
}

// Inspect reads every record, and changes none.
func Inspect(ctx context.Context, b bucket.Bucket, key []byte) (Survey, error) {
	return (&migrator{tagging: tagging{b, key}}).run(ctx)
}

// Migrate tags every record that has no tag, and so vouches for it as it is now. Only the
// operator may ask for that. It is safe to interrupt, and returns the state that it found.
func Migrate(ctx context.Context, b bucket.Bucket, key []byte) (Survey, error) {
	return (&migrator{tagging: tagging{b, key}, writes: true}).run(ctx)
}

type migrator struct {
	tagging tagging
	writes  bool

	mu    sync.Mutex
	found Survey
}

func (m *migrator) run(ctx context.Context) (Survey, error) {
	for _, folder := range layout.Folders {
		keys := bucket.Keys(ctx, m.tagging.Bucket, folder, "")
		if err := bucket.Each(ctx, keys, migrationsAtOnce, m.migrate); err != nil {
			return m.found, err
		}
	}
	slices.Sort(m.found.Untagged)
	slices.Sort(m.found.Refused)
	return m.found, nil
}

func (m *migrator) migrate(ctx context.Context, name string) error {
	if !isRecord(name) {
		return nil
	}
	stored, etag, err := m.tagging.Bucket.Get(ctx, name)
	if errors.Is(err, bucket.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	if _, err := m.tagging.check(name, stored); err == nil {
		m.count(name, nil)
		return nil
	}
	record := bytes.TrimSpace(stored)
	if !isUntagged(record) {
		m.count(name, &m.found.Refused)
		return nil
	}
	m.count(name, &m.found.Untagged)
	if m.writes {
		_, err = m.tagging.Swap(ctx, name, etag, record)
	}
	return err
}

// isUntagged reports whether data is a JSON object with members, of which none is a tag.
func isUntagged(data []byte) bool {
	var members map[string]json.RawMessage
	return json.Unmarshal(data, &members) == nil && len(members) > 0 && members["tag"] == nil
}

// count also adds the record to a list, unless that is nil.
func (m *migrator) count(name string, list *[]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.found.Records++
	if list != nil {
		*list = append(*list, name)
	}
}
