package audit

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sort"
	"strings"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	sweepEvery = time.Hour
	// sweepTurn is how long one call of Expire goes on taking steps, each of sweepKeys.
	sweepTurn = time.Second
	sweepKeys = 256
)

// sweep is how far a pass through all tenants has come.
type sweep struct {
	due       time.Time
	tenant    string // or the last one, if not inside
	inside    bool
	feedSwept bool
	after     string // a key of the tenant's trails
}

// pastFolder sorts after all that is in a folder, and before the next.
func pastFolder(folder string) string { return folder + "0" }

// Expire deletes what is past its retention. One host at a time calls it, every few seconds.
func (t *Trail) Expire(ctx context.Context) (err error) {
	s := &t.sweep
	for began := time.Now(); time.Since(began) < sweepTurn && !began.Before(s.due); {
		switch {
		case !s.inside:
			err = t.nextTenant(ctx)
		case !s.feedSwept:
			s.feedSwept, err = t.expireFeed(ctx, s.tenant)
		default:
			s.after, err = t.expireTrails(ctx, s.tenant, s.after)
			s.inside = s.after != ""
		}
		if err != nil {
			s.inside = false // so that one tenant's trouble keeps no other's events
			return fmt.Errorf("delete old audit events: %w", err)
		}
	}
	return nil
}

func (t *Trail) nextTenant(ctx context.Context) error {
	const tenants = "tenants/"
	after := ""
	if t.sweep.tenant != "" {
		after = pastFolder(tenants + t.sweep.tenant)
	}
	keys, err := t.env.Bucket.List(ctx, tenants, after, 1)
	if err != nil {
		return err
	}
	if len(keys) == 0 {
		t.sweep = sweep{due: time.Now().Add(sweepEvery)}
		return nil
	}
	t.sweep = sweep{tenant: strings.Split(keys[0], "/")[1], inside: true}
	return nil
}

func (t *Trail) expired(at time.Time) bool { return time.Since(at) > t.config.Retention.Std() }

// firstKept returns the number of the feed's oldest batch that is within its retention, or head+1.
func (t *Trail) firstKept(ctx context.Context, tenant string, head int64) (int64, error) {
	var failure error
	n := sort.Search(int(head), func(i int) bool {
		if failure != nil {
			return true
		}
		b, err := t.read(ctx, tenant, feedKey(tenant, int64(i)+1))
		if !errors.Is(err, bucket.ErrNotFound) {
			failure = err
		}
		return len(b.Entries) > 0 && !t.expired(b.Written)
	})
	return int64(n) + 1, failure
}

// expireFeed empties the newest batch rather than delete it, so that no number is ever used again.
func (t *Trail) expireFeed(ctx context.Context, tenant string) (done bool, err error) {
	head, err := t.head(ctx, tenant)
	if err != nil || head == 0 {
		return true, err
	}
	kept, err := t.firstKept(ctx, tenant, head)
	if err != nil {
		return false, err
	}
	if kept > head {
		if err := t.put(ctx, tenant, feedKey(tenant, head), nil); err != nil {
			return false, err
		}
	}
	keys, err := t.env.Bucket.List(ctx, feedPrefix(tenant), feedKey(tenant, min(kept, head)), sweepKeys)
	if err != nil {
		return false, err
	}
	return len(keys) < sweepKeys, t.remove(ctx, keys)
}

// expireTrails returns where to go on, which is nowhere at the end.
func (t *Trail) expireTrails(ctx context.Context, tenant, after string) (next string, err error) {
	keys, err := t.env.Bucket.List(ctx, trailsPrefix(tenant), after, sweepKeys)
	if err != nil {
		return "", err
	}
	var old []string
	for _, key := range keys {
		next = key
		s, ok := parseSpan(key)
		if ok && t.expired(timeOf(s.last)) {
			old = append(old, key)
		} else if ok {
			next = pastFolder(path.Dir(key)) // the rest of this trail is newer still
		}
	}
	if len(keys) < sweepKeys {
		next = ""
	}
	return next, t.remove(ctx, old)
}

func (t *Trail) remove(ctx context.Context, keys []string) error {
	return bucket.All(keys, func(key string) error { return t.env.Bucket.Delete(ctx, key) })
}
