//go:build linux

package record

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

func ids(records ...Record) (ids []string) {
	for _, r := range records {
		ids = append(ids, r.ID)
	}
	return ids
}

// wantList reads the tenant acme's list in pages of several sizes.
func wantList(t *testing.T, s Store, subject string, want ...Record) {
	t.Helper()
	for _, limit := range []int{1, 2, 3, 100} {
		var got []Record
		for cursor, more := "", true; more; more = cursor != "" {
			page, next, err := s.Page(t.Context(), "acme", []cluster.Owner{{Subject: subject}}, cursor, limit)
			if err != nil || len(page) > limit {
				t.Fatalf("a page of up to %d has %d: %v", limit, len(page), err)
			}
			got, cursor = append(got, page...), next
		}
		if !slices.Equal(ids(got...), ids(want...)) {
			t.Errorf("subject %q in pages of %d: got %v, want %v", subject, limit, ids(got...), ids(want...))
		}
	}
}

func TestPagesListEachSessionOnceNewestFirst(t *testing.T) {
	const odd = "auth0|../é all"
	s := newStore(t)
	a := create(t, s, draft("acme", "all", 1))
	b := create(t, s, draft("acme", odd, 2))
	c := create(t, s, draft("acme", "all", 3))
	other := create(t, s, draft("all", "all", 4))
	wantList(t, s, "", c, b, a)
	wantList(t, s, "all", c, a)
	wantList(t, s, odd, b)
	wantList(t, s, "nobody")

	var visited []Record
	must(t, s.Each(t.Context(), func(r Record) { visited = append(visited, r) }))
	if want := ids(c, b, a, other); !slices.Equal(ids(visited...), want) {
		t.Errorf("Each visited %v, want %v", ids(visited...), want)
	}

	_, cursor, err := s.Page(t.Context(), "acme", []cluster.Owner{Everyone}, "", 1)
	must(t, err)
	must(t, s.Unlist(t.Context(), c))
	wantList(t, s, "all", a)
	page, _, err := s.Page(t.Context(), "acme", []cluster.Owner{Everyone}, cursor, 10)
	if !slices.Equal(ids(page...), ids(b, a)) {
		t.Errorf("after a session that has gone come %v, %v", ids(page...), err)
	}
}

func TestLeftoversOfFailedCreatesAndDeletesAreNotListed(t *testing.T) {
	s := newStore(t)
	live := create(t, s, draft("acme", "user", 1))
	retried, ended := draft("acme", "user", 2), draft("acme", "user", 3)
	retried.ID, ended.State = live.ID, protocol.StateTerminated
	must(t, s.Enlist(t.Context(), retried))
	must(t, s.Enlist(t.Context(), draft("acme", "user", 4)))
	create(t, s, ended)
	wantList(t, s, "", live)
}

func TestAnEntryInAnothersListShowsNothing(t *testing.T) {
	s := newStore(t)
	planted := create(t, s, draft("acme", "victim", 1))
	planted.Subject = "reader"
	must(t, s.Enlist(t.Context(), planted))
	wantList(t, s, "reader")
}

func TestUnreadableRecordHidesNoOther(t *testing.T) {
	for _, content := range []string{"garbage", `{"version":2}`} {
		s := newStore(t)
		older, spoiled := create(t, s, draft("acme", "user", 1)), create(t, s, draft("acme", "user", 2))
		must(t, s.Bucket.Put(t.Context(), spoiled.Prefix()+"record", []byte(content)))
		wantList(t, s, "user", spoiled, older)

		page, _, err := s.Page(t.Context(), "acme", []cluster.Owner{Everyone}, "", 1)
		must(t, err)
		shown := page[0].Session()
		if shown.State != protocol.StateCrashed || shown.Reason != protocol.ReasonUnreadable {
			t.Errorf("%s is shown as %+v", content, shown)
		}
	}
}

func TestMadeUpCursorIsRefused(t *testing.T) {
	_, _, err := newStore(t).Page(t.Context(), "acme", []cluster.Owner{Everyone}, "../../other/all/0", 1)
	if !errors.Is(err, protocol.ErrInvalidRequest) {
		t.Errorf("got %v", err)
	}
}

var errOutage = errors.New("the bucket is down")

type unreadableBucket struct{ bucket.Bucket }

func (unreadableBucket) Get(context.Context, string) ([]byte, bucket.ETag, error) {
	return nil, "", errOutage
}

func TestOutageIsNotAnEmptyList(t *testing.T) {
	s := newStore(t)
	create(t, s, draft("acme", "user", 1))
	_, _, err := (Store{unreadableBucket{s.Bucket}}).Page(t.Context(), "acme", []cluster.Owner{Everyone}, "", 1)
	if !errors.Is(err, errOutage) {
		t.Errorf("got %v", err)
	}
}
