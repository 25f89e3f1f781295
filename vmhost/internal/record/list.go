//go:build linux

package record

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// Everyone stands for all of a tenant's users.
var Everyone cluster.Owner

// A list is a folder of empty objects whose names sort newest first. Each
// session that is not deleted is in two: its tenant's and its user's. So a
// page costs the same however many sessions there are or have been.
func listPrefix(tenant string, user cluster.Owner) string {
	if user == Everyone {
		return "lists/" + tenant + "/all/"
	}
	sum := sha256.Sum256([]byte(user.Key()))
	return fmt.Sprintf("lists/%s/%x/", tenant, sum[:16])
}

var entryPattern = regexp.MustCompile(`^[0-9a-f]{16}-s_[a-z2-7]{20}$`)

// entryKeys returns the session's places in its two lists.
func (r Record) entryKeys() []string {
	entry := fmt.Sprintf("%016x-%s", math.MaxInt64-r.CreatedAt.UnixMicro(), r.ID)
	return []string{listPrefix(r.Tenant, Everyone) + entry, listPrefix(r.Tenant, r.User()) + entry}
}

func (r Record) eachEntry(do func(key string) error) error {
	var group errgroup.Group
	for _, key := range r.entryKeys() {
		group.Go(func() error { return do(key) })
	}
	return group.Wait()
}

// Enlist puts a session in its lists. It comes before the first Swap.
func (s Store) Enlist(ctx context.Context, r Record) error {
	return r.eachEntry(func(key string) error { return s.Bucket.Put(ctx, key, nil) })
}

// Unlist takes a session out of its lists.
func (s Store) Unlist(ctx context.Context, r Record) error {
	return r.eachEntry(func(key string) error { return s.Bucket.Delete(ctx, key) })
}

// Page returns up to limit of the users' records that follow cursor. The next cursor is empty at the end.
func (s Store) Page(ctx context.Context, tenant string, users []cluster.Owner, cursor string, limit int) (records []Record, next string, err error) {
	if cursor != "" && !entryPattern.MatchString(cursor) {
		return nil, "", protocol.ErrInvalidRequest.Errorf("cursor %.80q is not a next_cursor from an earlier page", cursor)
	}
	keys, err := s.entries(ctx, tenant, users, cursor, limit+1)
	if err != nil {
		return nil, "", err
	}
	if len(keys) > limit {
		keys, next = keys[:limit], path.Base(keys[limit-1])
	}
	records, err = s.listed(ctx, keys)
	return records, next, err
}

// entries returns the first limit keys after cursor of each user's list, merged newest first.
func (s Store) entries(ctx context.Context, tenant string, users []cluster.Owner, cursor string, limit int) ([]string, error) {
	lists := make([][]string, len(users))
	var group errgroup.Group
	for i, user := range users {
		group.Go(func() (err error) {
			prefix, after := listPrefix(tenant, user), ""
			if cursor != "" {
				after = prefix + cursor
			}
			lists[i], err = s.Bucket.List(ctx, prefix, after, limit)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	keys := slices.Concat(lists...)
	slices.SortFunc(keys, func(a, b string) int { return strings.Compare(path.Base(a), path.Base(b)) })
	return keys, nil
}

// IDs returns the ids of up to limit of the user's sessions that follow cursor,
// without reading their records. The next cursor is empty at the end.
func (s Store) IDs(ctx context.Context, tenant string, user cluster.Owner, cursor string, limit int) (ids []string, next string, err error) {
	keys, err := s.Bucket.List(ctx, listPrefix(tenant, user), cursor, limit)
	for _, key := range keys {
		_, id, _ := strings.Cut(path.Base(key), "-")
		ids = append(ids, id)
	}
	if len(keys) == limit {
		next = keys[limit-1]
	}
	return ids, next, err
}

// Each visits the record of every session of every tenant that is not deleted.
func (s Store) Each(ctx context.Context, visit func(Record)) error {
	for after := ""; ; {
		keys, err := s.Bucket.List(ctx, "lists/", after, 1000)
		if err != nil || len(keys) == 0 {
			return err
		}
		after = keys[len(keys)-1]
		records, err := s.listed(ctx, slices.DeleteFunc(keys, func(key string) bool { return path.Base(path.Dir(key)) != "all" }))
		if err != nil {
			return err
		}
		for _, r := range records {
			visit(r)
		}
	}
}

// listed returns the records that entries name. It passes over entries that a failed
// create or delete left, or that someone put in another's list. It shows an
// unreadable record as a crashed session, so that one does not hide the rest.
func (s Store) listed(ctx context.Context, keys []string) ([]Record, error) {
	records := make([]Record, len(keys))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, key := range keys {
		group.Go(func() error {
			tenant := strings.Split(key, "/")[1]
			_, id, _ := strings.Cut(path.Base(key), "-")
			r, err := s.Get(ctx, tenant, id)
			switch {
			case errors.Is(err, protocol.ErrSnapshotDamaged), errors.Is(err, protocol.ErrSnapshotMismatch):
				records[i] = Record{ID: id, Tenant: tenant, State: protocol.StateCrashed, Reason: protocol.ReasonUnreadable, Detail: protocol.AsProblem(err).Detail}
			case errors.Is(err, protocol.ErrSessionNotFound):
			case err != nil:
				return err
			case slices.Contains(r.entryKeys(), key) && r.State != protocol.StateTerminated:
				records[i] = r
			}
			records[i].Cursor = path.Base(key)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(records, func(r Record) bool { return r.ID == "" }), nil
}

// Pages yields the ids of all of a tenant's sessions.
func (s Store) Pages(ctx context.Context, tenant string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for cursor := ""; ; {
			ids, next, err := s.IDs(ctx, tenant, Everyone, cursor, 1000)
			if !yield(ids, err) || err != nil || next == "" {
				return
			}
			cursor = next
		}
	}
}
