//go:build linux

package collect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	formatVersion = 1
	// inFlight bounds calls to the bucket, and so the manifests in memory.
	inFlight = 8
)

func tenantPrefix(tenant string) string { return "tenants/" + tenant + "/" }

// ownPrefix is where collection keeps what it knows of a tenant.
func ownPrefix(tenant string) string { return "collection/" + tenant + "/" }

// findings is what one scan leaves for the next, which may be another host's.
type findings struct {
	Version   int       `json:"version"`
	ScannedAt time.Time `json:"scanned_at"`
	// Cursor is the last key considered, if there were too many for one scan.
	Cursor string `json:"cursor,omitempty"`
	// Unused has the objects that nothing referred to. The value is empty, unless a pause that
	// was under way may yet refer to one: then it stands for its session's machine at the time.
	Unused map[string]string `json:"unused,omitempty"`

	key string
	tag bucket.ETag
}

func (c *collector) recall(ctx context.Context, tenant string) (findings, error) {
	key := ownPrefix(tenant) + "findings"
	data, tag, err := c.Bucket.Get(ctx, key)
	if err != nil && !errors.Is(err, bucket.ErrNotFound) {
		return findings{}, err
	}
	f := findings{key: key, tag: tag}
	err = json.Unmarshal(data, &f)
	switch {
	case f.Version > formatVersion:
		return f, laterVersion(key, f.Version)
	case err != nil, f.ScannedAt.IsZero(), f.ScannedAt.After(c.now().Add(c.grace)):
		// Missing, damaged, or from a wrong clock. Forgetting only costs time.
		return findings{key: key, tag: tag}, nil
	}
	return f, nil
}

func laterVersion(key string, version int) error {
	return fmt.Errorf("%s has format version %d, and this release reads version %d", key, version, formatVersion)
}

func (c *collector) remember(ctx context.Context, f *findings) error {
	f.Version = formatVersion
	data, err := json.Marshal(f)
	if err == nil {
		f.tag, err = c.Bucket.Swap(ctx, f.key, f.tag, data)
	}
	return err
}

// collect scans a tenant, if a grace has passed since its last scan ended, and acts on the result.
func (c *collector) collect(ctx context.Context, tenant string) error {
	f, err := c.recall(ctx, tenant)
	if err != nil || c.now().Sub(f.ScannedAt) < c.grace {
		return err
	}
	began := time.Now()
	s, err := c.scan(ctx, tenant, f)
	if err != nil {
		return err
	}
	telemetry.Observe("collection", time.Since(began))
	var doomed []string
	f.Unused, doomed = s.judge(f.Unused)
	f.ScannedAt, f.Cursor = c.now().UTC(), s.cursor
	// This fails if another host has finished a scan meanwhile, and so may have removed handovers that this one needed.
	if err := c.remember(ctx, &f); err != nil {
		return err
	}
	if err := errors.Join(c.remove(ctx, s.handovers), c.remove(ctx, doomed)); err != nil {
		return err
	}
	if len(doomed) > 0 {
		c.Log.Info("collected what nothing uses", "tenant", tenant, "objects", len(doomed))
		for _, key := range doomed {
			delete(f.Unused, key)
		}
		if err := c.remember(ctx, &f); err != nil {
			return err
		}
	}
	return s.rewrite(ctx)
}

func (c *collector) remove(ctx context.Context, keys []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(inFlight)
	for _, key := range keys {
		group.Go(func() error { return c.Bucket.Delete(ctx, key) })
	}
	return group.Wait()
}
