package audit

import (
	"context"
	"errors"
	"slices"
	"sort"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	// maxListed is far more batches than a session stores in maxBatchSpan, so
	// none beyond them starts before those that one page reads.
	maxListed = 1000
	// A page ends, however few of its events match, once it has read this many batches or events.
	maxPageBatches = 256
	maxPageScanned = 50_000
)

// Filter selects events. Its zero value selects all.
type Filter struct {
	Kinds   []protocol.AuditKind
	Session string
	Owners  []cluster.Owner
}

func (f Filter) matches(e entry) bool {
	return (len(f.Kinds) == 0 || slices.Contains(f.Kinds, e.Event.Kind)) &&
		(f.Session == "" || f.Session == e.Event.Session) &&
		(len(f.Owners) == 0 || slices.Contains(f.Owners, cluster.Owner{Issuer: e.OwnerIssuer, Subject: e.Owner}))
}

// Page returns up to limit events of the filter's session that follow the id
// after, oldest first. They include those that this host has yet to store.
func (t *Trail) Page(
	ctx context.Context, tenant string, filter Filter, after string, limit int,
) (protocol.AuditList, error) {
	list := protocol.AuditList{Events: []protocol.AuditEvent{}}
	if after != "" && !idPattern.MatchString(after) {
		const format = "cursor %.80q is neither a next_cursor nor the id of an event"
		return list, protocol.ErrInvalidRequest.Errorf(format, after)
	}
	var found []entry
	scanned := 0
	take := func(entries []entry) {
		scanned += len(entries)
		for _, e := range entries {
			if e.Event.ID > after && filter.matches(e) {
				found = append(found, e)
			}
		}
	}
	// The queue is read first, since an event leaves it only once the bucket has it.
	key := sessionKey{tenant, filter.Session}
	take(t.queued(key))
	spans, err := t.spans(ctx, key, after)
	if err != nil {
		return list, err
	}
	// Two hosts' batches may overlap, so only what comes before the first unread one is sure.
	sure := 0
	for read := 0; ; {
		group := spans[read:min(read+bucket.Parallel, len(spans))]
		batches, err := bucket.Map(ctx, group, func(ctx context.Context, s span) (batch, error) {
			b, err := t.read(ctx, tenant, s.key)
			if errors.Is(err, bucket.ErrNotFound) {
				return b, nil // it has expired since it was listed
			}
			return b, err
		})
		if err != nil {
			return list, err
		}
		for _, b := range batches {
			take(b.Entries)
		}
		slices.SortFunc(found, byID)
		found = slices.CompactFunc(found, func(a, b entry) bool { return byID(a, b) == 0 })
		read += len(group)
		if read == len(spans) {
			sure = len(found)
			list.NextCursor = ""
			break
		}
		list.NextCursor = stamp(timeOf(spans[read].first).UnixMicro()-1) + strings.Repeat("f", markDigits)
		sure = sort.Search(len(found), func(i int) bool { return found[i].Event.ID > list.NextCursor })
		if sure >= limit || list.NextCursor > after && (read >= maxPageBatches || scanned >= maxPageScanned) {
			break
		}
	}
	if sure > limit {
		sure = limit
		list.NextCursor = found[limit-1].Event.ID
	}
	for _, e := range found[:sure] {
		list.Events = append(list.Events, e.Event)
	}
	return list, nil
}

func (t *Trail) queued(key sessionKey) []entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q := t.sessions[key]; q != nil {
		return q.entries
	}
	return nil
}

// spans returns the batches that end after an id, in the order in which they start.
func (t *Trail) spans(ctx context.Context, key sessionKey, after string) ([]span, error) {
	if after != "" {
		after = key.prefix() + after + "z"
	}
	keys, err := t.env.Bucket.List(ctx, key.prefix(), after, maxListed)
	var spans []span
	for _, key := range keys {
		if s, ok := parseSpan(key); ok {
			spans = append(spans, s)
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return strings.Compare(a.first, b.first) })
	return spans, err
}
