//go:build linux

package collect

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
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

func (c *collector) loadFindings(ctx context.Context, tenant string) (f findings, err error) {
	f.key = ownPrefix(tenant) + "findings"
	f.tag, err = layout.Read(ctx, c.Bucket, f.key, formatVersion, &f)
	if err != nil && !errors.Is(err, bucket.ErrNotFound) && !errors.Is(err, protocol.ErrSnapshotDamaged) {
		return f, err
	}
	if err != nil || f.ScannedAt.IsZero() || f.ScannedAt.After(c.now().Add(c.grace)) {
		// Missing, damaged, or from a wrong clock. Forgetting only costs time.
		return findings{key: f.key, tag: f.tag}, nil
	}
	return f, nil
}

func (c *collector) saveFindings(ctx context.Context, f *findings) (err error) {
	f.Version = formatVersion
	f.tag, err = layout.Swap(ctx, c.Bucket, f.key, f.tag, f)
	return err
}

// collect scans a tenant, if a grace has passed since its last scan ended, and acts on the result.
func (c *collector) collect(ctx context.Context, tenant string) error {
	f, err := c.loadFindings(ctx, tenant)
	if err != nil || c.now().Sub(f.ScannedAt) < c.grace {
		return err
	}
	began := time.Now()
	s, err := c.scan(ctx, tenant, f)
	if err != nil {
		return err
	}
	telemetry.Observe("collection", time.Since(began))
	var garbage []string
	f.Unused, garbage = s.findUnused(f.Unused)
	f.ScannedAt = c.now().UTC()
	f.Cursor = s.cursor
	// This fails if another host has finished a scan meanwhile, which may have removed handovers that this one needed.
	if err := c.saveFindings(ctx, &f); err != nil {
		return err
	}
	if err := c.remove(ctx, slices.Concat(s.handovers, garbage)); err != nil {
		return err
	}
	if len(garbage) > 0 {
		c.Log.Info("collected what nothing uses", "tenant", tenant, "objects", len(garbage))
		for _, key := range garbage {
			delete(f.Unused, key)
		}
		if err := c.saveFindings(ctx, &f); err != nil {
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
