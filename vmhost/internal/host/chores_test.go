//go:build linux

package host

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

// pausedRecord returns the record of a new session, once the host has let go of it.
func pausedRecord(t *testing.T, h *standInHost) record.Record {
	s, err := h.newSession(t.Context(), script{}.serve)
	noFailure(t, err)
	_, err = s.Pause(t.Context())
	s.Close()
	noFailure(t, err)
	h.awaitGone(t, s)
	r, err := h.Records.Get(t.Context(), s.Tenant, s.ID)
	noFailure(t, err)
	return r
}

func TestDeadHostsSessionIsRestoredWhereThereIsRoom(t *testing.T) {
	h, ctx := newStandInHost(t), t.Context()
	h.PastIDs = []string{"dead"}
	r := pausedRecord(t, h)
	r.HostID, r.State, r.OnCrash = "dead", protocol.StateRunning, protocol.OnCrashRestore
	r, err := h.Records.Swap(ctx, r)
	noFailure(t, err)
	noFailure(t, h.Records.Mark(ctx, r.Marker()))
	want := func(state protocol.State, waiting int) {
		t.Helper()
		r, err := h.Records.Get(ctx, r.Tenant, r.ID)
		noFailure(t, err)
		if moves, err := h.Records.Moves(ctx); err != nil || r.State != state || len(moves) != waiting {
			t.Fatalf("the session is %s, with the moves %v, %v; want %s with %d", r.State, moves, err, state, waiting)
		}
	}

	var all record.Record
	all.Limits.MemoryMiB = h.Admission.CapacityMiB
	makeRoom, err := h.Admission.Occupy(ctx, all)
	noFailure(t, err)
	s, err := h.acquire(r.Tenant, r.ID)
	noFailure(t, err)
	noFailure(t, (&orphans{host: h.Host}).find(ctx))
	s.Close()
	h.awaitGone(t, s)
	h.takeMoves(ctx)
	want(protocol.StateCrashed, 1)

	makeRoom()
	h.takeMoves(ctx)
	want(protocol.StateRunning, 0)
}

func TestRetentionThatWasMadeLongerStillEnds(t *testing.T) {
	h := newStandInHost(t)
	r := pausedRecord(t, h)
	noFailure(t, h.Records.Remind(t.Context(), r, time.Now().Add(-time.Second)))
	h.Policies.Host.PausedRetention = time.Hour
	noFailure(t, h.followReminders(t.Context()))
	for after, want := range map[time.Duration]int{59 * time.Minute: 0, 2 * time.Hour: 1} {
		if due, err := h.Records.Due(t.Context(), r.StoredAt.Add(after), ""); err != nil || len(due) != want {
			t.Errorf("after %s the reminders due are %v, %v", after, due, err)
		}
	}
}

// stubbornBucket refuses to replace records while it is told to.
type stubbornBucket struct {
	bucket.Bucket
	refusing atomic.Bool
	writes   bool // all the same
}

func (b *stubbornBucket) install(o *Options) { b.Bucket, o.Records.Bucket = o.Records.Bucket, b }

func (b *stubbornBucket) Swap(ctx context.Context, key string, old bucket.ETag, data []byte) (bucket.ETag, error) {
	if b.refusing.Load() && strings.HasSuffix(key, "/record") {
		if b.writes {
			_, _ = b.Bucket.Swap(ctx, key, old, data)
		}
		return "", protocol.ErrStorageUnavailable.Errorf("the bucket is down")
	}
	return b.Bucket.Swap(ctx, key, old, data)
}

func TestDeleteThatFailedIsFinishedUnasked(t *testing.T) {
	b := &stubbornBucket{}
	h := newStandInHost(t, b.install)
	ctx, cancel := context.WithTimeout(t.Context(), standInPatience)
	defer cancel()
	h.Policies.Host.Retention = time.Hour
	s, err := h.newSession(ctx, script{}.serve)
	noFailure(t, err)
	b.refusing.Store(true)
	if err := s.Delete(ctx); err == nil {
		t.Error("the delete succeeded without the bucket")
	}
	b.refusing.Store(false)
	s.Close()
	for ids := []string{s.ID}; len(ids) > 0; {
		noFailure(t, cluster.Sleep(ctx, 50*time.Millisecond))
		noFailure(t, h.followReminders(ctx))
		ids, _, err = h.Records.IDs(ctx, s.Tenant, record.Everyone, "", 1)
		noFailure(t, err)
	}
}

func TestARequestThatFinishesARollbackWakesNothingOnTheOldSession(t *testing.T) {
	b := &stubbornBucket{}
	h, ctx := newStandInHost(t, b.install), t.Context()
	s, err := h.newSession(ctx, script{}.serve)
	noFailure(t, err)
	defer s.Close()
	_, err = h.TakeSnapshot(ctx, s, "before", "")
	noFailure(t, err)
	b.refusing.Store(true)
	if err := s.Rollback(ctx, adminOf(s.Tenant), "before"); err == nil {
		t.Error("the rollback succeeded without the bucket")
	}
	b.refusing.Store(false)
	if _, err := s.Resume(ctx, protocol.ResumeRequest{}); !errors.Is(err, session.ErrStale) {
		t.Errorf("a resume gave %v", err)
	}
	r, err := h.Records.Get(ctx, s.Tenant, s.ID)
	if err != nil || r.Reason != protocol.ReasonRolledBack || h.Admission.Awake() != 0 {
		t.Errorf("the session is %s (%s), with %d machines: %v", r.State, r.Reason, h.Admission.Awake(), err)
	}
}

// watchedBucket calls onGet before each read.
type watchedBucket struct {
	bucket.Bucket
	onGet atomic.Pointer[func(key string)]
}

func (b *watchedBucket) Get(ctx context.Context, key string) ([]byte, bucket.ETag, error) {
	if onGet := b.onGet.Load(); onGet != nil {
		(*onGet)(key)
	}
	return b.Bucket.Get(ctx, key)
}

func TestAFailedRestoreTellsOfNoCrashBeforeItHasReadTheRecordAgain(t *testing.T) {
	b := &watchedBucket{}
	h := newStandInHost(t, func(o *Options) { b.Bucket, o.Records.Bucket = o.Records.Bucket, b })
	ctx := t.Context()
	r := pausedRecord(t, h)
	r.State = protocol.StateCrashed
	r, err := h.Records.Swap(ctx, r)
	noFailure(t, err)
	s, err := h.Open(ctx, adminOf(r.Tenant), r.ID, protocol.AccessOwn)
	noFailure(t, err)
	defer s.Close()

	// Another host restores and pauses it, which deletes the machine that this one knows of.
	noFailure(t, b.Delete(ctx, string(r.Machine)))
	r.State, r.Epoch, r.Generation = protocol.StatePaused, r.Epoch+1, r.Generation+1
	_, err = h.Records.Swap(ctx, r)
	noFailure(t, err)
	wantNoCrash := func(string) {
		if err := s.Now().Ended; err != nil {
			t.Errorf("its users are told %v", err)
		}
	}
	b.onGet.Store(&wantNoCrash)
	if _, err := s.Resume(ctx, protocol.ResumeRequest{}); !errors.Is(err, session.ErrStale) {
		t.Errorf("the resume gave %v", err)
	}
	wantNoCrash("")
	b.onGet.Store(nil)
}
