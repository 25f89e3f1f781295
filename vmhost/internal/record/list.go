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

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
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

// Enlist puts a session in its lists. It comes before the first Swap.
func (s Store) Enlist(ctx context.Context, r Record) error {
	return bucket.All(r.entryKeys(), func(key string) error { return s.Bucket.Put(ctx, key, nil) })
}

func (s Store) Unlist(ctx context.Context, r Record) error {
	return bucket.All(r.entryKeys(), func(key string) error { return s.Bucket.Delete(ctx, key) })
}

// Page returns up to limit of the users' records that follow cursor. The next cursor is empty at the end.
func (s Store) Page(
	ctx context.Context, tenant string, users []cluster.Owner, cursor string, limit int,
) (records []Record, next string, err error) {
	if cursor != "" && !entryPattern.MatchString(cursor) {
		const format = "cursor %.80q is not a next_cursor from an earlier page"
		return nil, "", protocol.ErrInvalidRequest.Errorf(format, cursor)
	}
	lists, err := bucket.Map(ctx, users, func(ctx context.Context, user cluster.Owner) ([]string, error) {
		prefix := listPrefix(tenant, user)
		return s.Bucket.List(ctx, prefix, bucket.After(prefix, cursor), limit+1)
	})
	if err != nil {
		return nil, "", err
	}
	keys := slices.Concat(lists...)
	slices.SortFunc(keys, func(a, b string) int { return strings.Compare(path.Base(a), path.Base(b)) })
	if len(keys) > limit {
		keys = keys[:limit]
		next = path.Base(keys[limit-1])
	}
	records, err = s.listed(ctx, keys)
	return records, next, err
}

// IDs returns the ids of up to limit of the user's sessions that follow cursor,
// without reading their records. The next cursor is empty at the end.
func (s Store) IDs(
	ctx context.Context, tenant string, user cluster.Owner, cursor string, limit int,
) (ids []string, next string, err error) {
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
		keys = slices.DeleteFunc(keys, func(key string) bool { return path.Base(path.Dir(key)) != "all" })
		records, err := s.listed(ctx, keys)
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
	records, err := bucket.Map(ctx, keys, func(ctx context.Context, key string) (Record, error) {
		tenant := strings.Split(key, "/")[1]
		_, id, _ := strings.Cut(path.Base(key), "-")
		r, err := s.Get(ctx, tenant, id)
		switch {
		case errors.Is(err, protocol.ErrSessionNotFound):
			return Record{}, nil
		case Unreadable(err):
			r = Record{ID: id, Tenant: tenant}
			r.Disown(protocol.StateCrashed, protocol.ReasonUnreadable, protocol.AsProblem(err).Detail)
		case err != nil, !slices.Contains(r.entryKeys(), key), r.State == protocol.StateTerminated:
			return Record{}, err
		}
		r.Cursor = path.Base(key)
		return r, nil
	})
	return slices.DeleteFunc(records, func(r Record) bool { return r.ID == "" }), err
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
