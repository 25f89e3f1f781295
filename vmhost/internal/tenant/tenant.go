//go:build linux

// Package tenant keeps what operators have set for tenants, in the bucket.
package tenant

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	formatVersion = 1
	prefix        = "settings/"
	// Lag is how old a host's knowledge of a tenant may be while the bucket answers.
	Lag = time.Second
	// forgetAfter bounds the memory of tenants that are no longer used here.
	forgetAfter = time.Hour
)

type stored struct {
	Version int `json:"version"`
	protocol.Tenant
}

// Store is safe for concurrent use.
type Store struct {
	bucket  bucket.Bucket
	flights singleflight.Group

	mu     sync.Mutex
	known  map[string]known
	pruned time.Time
}

type known struct {
	protocol.Tenant
	at time.Time // when it was asked for
}

// NewStore returns a store that knows nothing yet.
func NewStore(b bucket.Bucket) *Store { return &Store{bucket: b, known: map[string]known{}} }

// Known returns the tenant as [Store.Current] last did, without waiting.
func (s *Store) Known(name string) protocol.Tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known[name].Tenant
}

// Current returns the tenant as of at most [Lag] ago. While the bucket is slow or
// failing it returns what it last knew, so that running sessions stay usable.
func (s *Store) Current(ctx context.Context, name string) (protocol.Tenant, error) {
	s.mu.Lock()
	last, have := s.known[name]
	s.mu.Unlock()
	if have && time.Since(last.at) < Lag {
		return last.Tenant, nil
	}
	var patience <-chan time.Time
	if have {
		patience = time.After(Lag)
	}
	select {
	case result := <-s.flights.DoChan(name, func() (any, error) { return s.Get(context.WithoutCancel(ctx), name) }):
		if result.Err == nil || !have {
			return result.Val.(protocol.Tenant), result.Err
		}
	case <-patience:
	case <-ctx.Done():
		return last.Tenant, context.Cause(ctx)
	}
	return last.Tenant, nil
}

// Get reads a tenant, which has only its name if it was never given settings.
func (s *Store) Get(ctx context.Context, name string) (protocol.Tenant, error) {
	found, _, err := s.read(ctx, name)
	return found, err
}

func (s *Store) read(ctx context.Context, name string) (protocol.Tenant, bucket.ETag, error) {
	asked, found := time.Now(), stored{Version: formatVersion, Tenant: protocol.Tenant{Name: name}}
	data, tag, err := s.bucket.Get(ctx, prefix+name)
	switch {
	case errors.Is(err, bucket.ErrNotFound):
	case err != nil:
		return protocol.Tenant{}, "", err
	case json.Unmarshal(data, &found) != nil || found.Version != formatVersion || found.Name != name:
		return protocol.Tenant{}, "", protocol.ErrSnapshotDamaged.Errorf("%s%s is not a tenant's settings of version %d, and is left in place", prefix, name, formatVersion)
	}
	s.learn(known{found.Tenant, asked})
	return found.Tenant, tag, nil
}

func (s *Store) learn(news known) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if news.at.After(s.known[news.Name].at) {
		s.known[news.Name] = news
	}
	if time.Since(s.pruned) > forgetAfter {
		s.pruned = time.Now()
		maps.DeleteFunc(s.known, func(_ string, k known) bool { return time.Since(k.at) > forgetAfter })
	}
}

// Change applies edit, which may run more than once, and returns when every host goes by the result.
func (s *Store) Change(ctx context.Context, name string, edit func(*protocol.Tenant) error) (protocol.Tenant, error) {
	for {
		t, tag, err := s.read(ctx, name)
		if err == nil {
			err = edit(&t)
		}
		if err != nil {
			return t, err
		}
		t.UpdatedAt = time.Now().UTC()
		data, _ := json.Marshal(stored{formatVersion, t}) // plain fields
		if _, err = s.bucket.Swap(ctx, prefix+name, tag, data); errors.Is(err, bucket.ErrConflict) {
			continue
		} else if err != nil {
			return t, err
		}
		s.learn(known{t, time.Now()})
		select {
		case <-time.After(Lag):
		case <-ctx.Done():
		}
		return t, nil
	}
}

// List returns a page of the tenants that have settings or a key, which every one that has stored anything does.
func (s *Store) List(ctx context.Context, cursor string, limit int) (protocol.TenantList, error) {
	list := protocol.TenantList{Tenants: []protocol.Tenant{}}
	var names []string
	for _, folder := range []string{prefix, keyPrefix} {
		after := ""
		if cursor != "" {
			after = folder + cursor
		}
		keys, err := s.bucket.List(ctx, folder, after, limit+1)
		if err != nil {
			return list, err
		}
		for _, key := range keys {
			names = append(names, path.Base(key))
		}
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > limit {
		names, list.NextCursor = names[:limit], names[limit-1]
	}
	list.Tenants = make([]protocol.Tenant, len(names))
	var group errgroup.Group
	group.SetLimit(16)
	for i, name := range names {
		group.Go(func() (err error) {
			list.Tenants[i], err = s.Get(ctx, name)
			return err
		})
	}
	return list, group.Wait()
}

// Deleted returns the problem of a tenant that has been deleted, and otherwise nil.
func Deleted(t protocol.Tenant) error {
	if t.DeletedAt.IsZero() {
		return nil
	}
	return protocol.ErrTenantDeleted.Errorf("the tenant %s was deleted, and its name cannot be used again", t.Name)
}
