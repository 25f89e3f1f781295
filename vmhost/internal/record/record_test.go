//go:build linux

package record

import (
	"errors"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) Store {
	folder, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	return Store{folder}
}

func draft(tenant, subject string, second int) Record {
	return Record{
		ID: NewID(tenant, cluster.Owner{Subject: subject}, ""), Tenant: tenant, Subject: subject,
		State: protocol.StatePaused, CreatedAt: time.Date(2030, 1, 1, 0, 0, second, 123456789, time.UTC),
	}
}

func create(t *testing.T, s Store, r Record) Record {
	t.Helper()
	must(t, s.Enlist(t.Context(), r))
	r, err := s.Swap(t.Context(), r)
	must(t, err)
	return r
}

func TestRecordIsReadAsWritten(t *testing.T) {
	s, r := newStore(t), draft("acme", "user", 0)
	r.Machine, r.Private, r.Metadata = "some/manifest", []byte{0, 0xff}, map[string]string{"<é>": "\n"}
	r.IdleTimeout = protocol.Duration(1500 * time.Millisecond)
	want := create(t, s, r)
	if got, err := s.Get(t.Context(), "acme", r.ID); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestOneOfManyHostsWinsARecord(t *testing.T) {
	s := newStore(t)
	records := map[string]Record{"new": draft("acme", "user", 0), "stored": create(t, s, draft("acme", "user", 0))}
	for name, r := range records {
		winners := make(chan string, 8)
		var hosts sync.WaitGroup
		for _, owner := range strings.Split("abcdefgh", "") {
			hosts.Go(func() {
				claim := r
				claim.HostID = owner
				if _, err := s.Swap(t.Context(), claim); err == nil {
					winners <- owner
				} else if !errors.Is(err, bucket.ErrConflict) {
					t.Error(err)
				}
			})
		}
		hosts.Wait()
		got, err := s.Get(t.Context(), "acme", r.ID)
		if n := len(winners); err != nil || n != 1 || got.HostID != <-winners {
			t.Errorf("a %s record has %d winners and the owner %q: %v", name, n, got.HostID, err)
		}
	}
}

func TestOldCopyIsFencedEvenIfNoFieldChanged(t *testing.T) {
	s := newStore(t)
	old := create(t, s, draft("acme", "user", 0))
	current, err := s.Swap(t.Context(), old)
	must(t, err)
	if _, err := s.Swap(t.Context(), old); !errors.Is(err, bucket.ErrConflict) {
		t.Errorf("an old copy: %v", err)
	}
	must(t, s.Bucket.Delete(t.Context(), current.Prefix()+"record"))
	if _, err := s.Swap(t.Context(), current); !errors.Is(err, bucket.ErrConflict) {
		t.Errorf("a copy of a removed record: %v", err)
	}
}

func TestOtherTenantsAndOddIDsAreNotFound(t *testing.T) {
	s := newStore(t)
	id := create(t, s, draft("acme", "user", 0)).ID
	for _, id := range []string{id, "", "../../acme/sessions/" + id, id + "\n"} {
		if _, err := s.Get(t.Context(), "other", id); !errors.Is(err, protocol.ErrSessionNotFound) {
			t.Errorf("%q: %v", id, err)
		}
	}
}

func TestUnreadableRecordIsRefusedByName(t *testing.T) {
	s := newStore(t)
	r := create(t, s, draft("acme", "user", 0))
	key := r.Prefix() + "record"
	data, _, err := s.Bucket.Get(t.Context(), key)
	must(t, err)
	for content, want := range map[string]protocol.Code{
		"":                         protocol.ErrSnapshotDamaged,
		"null":                     protocol.ErrSnapshotDamaged,
		string(data[:len(data)-1]): protocol.ErrSnapshotDamaged,
		strings.Replace(string(data), r.ID, NewID("", Everyone, ""), 1): protocol.ErrSnapshotDamaged,
		strings.Replace(string(data), "acme", "other", 1):               protocol.ErrSnapshotDamaged,
		`{"version":2,"id":{"changed":"shape"}}`:                        protocol.ErrSnapshotMismatch,
	} {
		must(t, s.Bucket.Put(t.Context(), key, []byte(content)))
		if _, err := s.Get(t.Context(), "acme", r.ID); !errors.Is(err, want) || !strings.Contains(err.Error(), key) {
			t.Errorf("%.60q: got %v, want %s", content, err, want)
		}
	}
}

func TestIDsRepeatOnlyForTheSameCallerAndKey(t *testing.T) {
	seen := map[string]bool{}
	callers := [][3]string{{"a", "b", "c"}, {"a", "b c", "d"}, {"a", "b", "c d"}, {"x", "b", "c"}, {"a", "b", ""}}
	for _, from := range callers {
		id := NewID(from[0], cluster.Owner{Subject: from[1]}, from[2])
		repeats := id == NewID(from[0], cluster.Owner{Subject: from[1]}, from[2])
		if repeats != (from[2] != "") || seen[id] || !idPattern.MatchString(id) {
			t.Errorf("%q gave %s: repeats %t, seen before %t", from, id, repeats, seen[id])
		}
		seen[id] = true
	}
}
