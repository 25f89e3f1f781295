package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/layout"
)

const (
	formatVersion = 1
	// A batch ends at either of these, though it always has one event.
	maxBatchBytes = 1 << 20
	maxBatchSpan  = time.Minute

	// An event's id is its host's clock, in microseconds, and then a mark of that host. Both are hexadecimal.
	timeDigits = 14
	markDigits = 6
)

var idPattern = regexp.MustCompile(fmt.Sprintf(`^[0-9a-f]{%d}$`, timeDigits+markDigits))

func stamp(microseconds int64) string { return fmt.Sprintf("%0*x", timeDigits, microseconds) }

func timeOf(id string) time.Time {
	microseconds, _ := strconv.ParseInt(id[:timeDigits], 16, 64) // it fits idPattern
	return time.UnixMicro(microseconds).UTC()
}

// entry is an event as it is stored.
type entry struct {
	Event protocol.AuditEvent `json:"event"`
	// Owner and OwnerIssuer decide who may read the event, whose own copies may be masked.
	Owner       string `json:"owner,omitempty"`
	OwnerIssuer string `json:"owner_issuer,omitempty"`

	size int // in bytes, while it is queued
}

func byID(a, b entry) int { return strings.Compare(a.Event.ID, b.Event.ID) }

// batch is one object, of a trail or of a feed.
type batch struct {
	Version int       `json:"version"`
	Written time.Time `json:"written"`
	// Entries is empty only in what is left of a feed that has wholly expired.
	Entries []entry `json:"entries"`
}

// cut returns as many of the entries, which are sorted, as make one batch, and the rest.
func cut(entries []entry) (first, rest []entry) {
	until := stamp(timeOf(entries[0].Event.ID).Add(maxBatchSpan).UnixMicro())
	size := 0
	for n, e := range entries {
		size += e.size
		if n > 0 && (size > maxBatchBytes || e.Event.ID >= until) {
			return entries[:n:n], entries[n:]
		}
	}
	return slices.Clip(entries), nil
}

func trailsPrefix(tenant string) string { return "tenants/" + tenant + "/audit/trails/" }

func (k sessionKey) prefix() string { return trailsPrefix(k.tenant) + k.session + "/" }

// span is a batch of a trail. Its name starts with its last id, so listing from an id skips all that is older.
type span struct{ key, first, last string }

func (k sessionKey) batchKey(entries []entry) string {
	return k.prefix() + entries[len(entries)-1].Event.ID + "_" + entries[0].Event.ID
}

func parseSpan(key string) (span, bool) {
	last, first, _ := strings.Cut(path.Base(key), "_")
	return span{key, first, last}, idPattern.MatchString(first) && idPattern.MatchString(last)
}

func feedPrefix(tenant string) string { return "tenants/" + tenant + "/audit/feed/" }

// feedKey sorts the newest batch first, in folders that stay small.
func feedKey(tenant string, number int64) string {
	name := fmt.Sprintf("%016x", math.MaxInt64-number)
	return feedPrefix(tenant) + name[:12] + "/" + name[12:14] + "/" + name[14:]
}

// head returns the number of the feed's newest batch. The first is 1.
func (t *Trail) head(ctx context.Context, tenant string) (int64, error) {
	keys, err := t.env.Bucket.List(ctx, feedPrefix(tenant), "", 1)
	if err != nil || len(keys) == 0 {
		return 0, err
	}
	digits := strings.ReplaceAll(strings.TrimPrefix(keys[0], feedPrefix(tenant)), "/", "")
	left, err := strconv.ParseInt(digits, 16, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is not a batch of audit events", keys[0])
	}
	return math.MaxInt64 - left, nil
}

func (t *Trail) seal(ctx context.Context, tenant, key string, entries []entry) ([]byte, error) {
	vault, err := t.env.Snapshots.Tenant(ctx, tenant)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(batch{Version: formatVersion, Written: time.Now().UTC(), Entries: entries})
	return vault.Seal(key, data), err
}

func (t *Trail) put(ctx context.Context, tenant, key string, entries []entry) error {
	sealed, err := t.seal(ctx, tenant, key, entries)
	if err != nil {
		return err
	}
	return t.env.Bucket.Put(ctx, key, sealed)
}

// read gives a damaged batch as one audit.dropped event, so that it hides no others.
func (t *Trail) read(ctx context.Context, tenant, key string) (batch, error) {
	sealed, _, err := t.env.Bucket.Get(ctx, key)
	if err != nil {
		return batch{}, err
	}
	vault, err := t.env.Snapshots.Tenant(ctx, tenant)
	if err != nil {
		return batch{}, err
	}
	var b batch
	data, err := vault.Unseal(key, sealed)
	if err == nil {
		err = json.Unmarshal(data, &b)
	}
	if b.Version > formatVersion {
		return batch{}, layout.LaterVersion(key, b.Version, formatVersion)
	}
	if err != nil {
		return damagedBatch(tenant, key), nil
	}
	return b, nil
}

func damagedBatch(tenant, key string) batch {
	notice := protocol.AuditEvent{At: time.Now().UTC(), Kind: protocol.AuditDropped, Tenant: tenant}
	notice.Detail = "the events in " + key + " cannot be read"
	if s, ok := parseSpan(key); ok {
		notice.ID = s.last
		notice.At = timeOf(s.last)
		notice.Session = path.Base(path.Dir(key))
	}
	return batch{Written: notice.At, Entries: []entry{{Event: notice}}}
}
