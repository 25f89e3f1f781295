//go:build linux

// Package tenant keeps what operators have set for tenants, in the bucket, and erases those that they delete.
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

	"golang.org/x/sync/singleflight"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

const (
	formatVersion = 1
	prefix        = "settings/"
	keyPrefix     = "keys/tenants/"
	// An empty object under erasingPrefix names a tenant whose data may not all be gone.
	erasingPrefix = "erasing/"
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
	var timeout <-chan time.Time
	if have {
		timeout = time.After(Lag)
	}
	select {
	case result := <-s.flights.DoChan(name, func() (any, error) { return s.Get(context.WithoutCancel(ctx), name) }):
		if result.Err == nil || !have {
			return result.Val.(protocol.Tenant), result.Err
		}
	case <-timeout:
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
	asked := time.Now()
	found := stored{Version: formatVersion, Tenant: protocol.Tenant{Name: name}}
	data, tag, err := s.bucket.Get(ctx, prefix+name)
	switch {
	case errors.Is(err, bucket.ErrNotFound):
	case err != nil:
		return protocol.Tenant{}, "", err
	case json.Unmarshal(data, &found) != nil || found.Version != formatVersion || found.Name != name:
		const format = "%s is not a tenant's settings of version %d, and is left in place"
		return protocol.Tenant{}, "", protocol.ErrSnapshotDamaged.Errorf(format, prefix+name, formatVersion)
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
		_, err = layout.Swap(ctx, s.bucket, prefix+name, tag, stored{formatVersion, t})
		if err == nil {
			s.learn(known{t, time.Now()})
			_ = cluster.Sleep(ctx, Lag) // the change is made, even if its caller has gone
		}
		if !errors.Is(err, bucket.ErrConflict) {
			return t, err
		}
	}
}

// List returns a page of the tenants that have settings or a key, which every one that has stored anything does.
func (s *Store) List(ctx context.Context, cursor string, limit int) (list protocol.TenantList, err error) {
	var names []string
	for _, folder := range []string{prefix, keyPrefix} {
		keys, err := s.bucket.List(ctx, folder, bucket.After(folder, cursor), limit+1)
		if err != nil {
			return list, err
		}
		for _, key := range keys {
			names = append(names, path.Base(key))
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) > limit {
		names = names[:limit]
		list.NextCursor = names[limit-1]
	}
	list.Tenants, err = bucket.Map(ctx, names, s.Get)
	return list, err
}

// Find returns the name of the tenant that has this [cluster.TenantDigest], among those that have had a session.
func (s *Store) Find(ctx context.Context, digest string) (string, error) {
	for after := ""; ; {
		keys, err := s.bucket.List(ctx, keyPrefix, after, 1000)
		if err != nil {
			return "", err
		}
		if len(keys) == 0 {
			return "", protocol.ErrSessionNotFound.Errorf("there is no such session")
		}
		for _, key := range keys {
			if name := path.Base(key); cluster.TenantDigest(name) == digest {
				return name, nil
			}
		}
		after = keys[len(keys)-1]
	}
}

// Deleted returns the problem of a tenant that has been deleted, and otherwise nil.
func Deleted(t protocol.Tenant) error {
	if t.DeletedAt.IsZero() {
		return nil
	}
	return protocol.ErrTenantDeleted.Errorf("the tenant %s was deleted, and its name cannot be used again", t.Name)
}

// Condemn refuses the tenant from now on, and lists it as [Store.Erasing].
func (s *Store) Condemn(ctx context.Context, name string) error {
	if err := s.bucket.Put(ctx, erasingPrefix+name, nil); err != nil {
		return err
	}
	_, err := s.Change(ctx, name, func(t *protocol.Tenant) error {
		if t.DeletedAt.IsZero() {
			*t = protocol.Tenant{Name: name, DeletedAt: time.Now().UTC()}
		}
		return nil
	})
	return err
}

// Erasing returns some of the tenants that are condemned and not yet forgotten. An unreadable one hides no other.
func (s *Store) Erasing(ctx context.Context) (tenants []protocol.Tenant, err error) {
	keys, err := s.bucket.List(ctx, erasingPrefix, "", 1000)
	for _, key := range keys {
		t, readErr := s.Get(ctx, path.Base(key))
		if err == nil {
			err = readErr
		}
		if !t.DeletedAt.IsZero() {
			tenants = append(tenants, t)
		}
	}
	return tenants, err
}

// Erase deletes all that a condemned tenant stored, and its key. No host may have a machine of the tenant's.
func (s *Store) Erase(ctx context.Context, name string) error {
	records := record.Store{Bucket: s.bucket}
	for _, folder := range []string{"tenants/", "lists/", "collection/"} {
		if err := records.Clear(ctx, folder+name+"/"); err != nil {
			return err
		}
	}
	return s.bucket.Delete(ctx, keyPrefix+name)
}

// Forget takes an erased tenant off the list, once no late write can come.
func (s *Store) Forget(ctx context.Context, name string) error {
	return s.bucket.Delete(ctx, erasingPrefix+name)
}
