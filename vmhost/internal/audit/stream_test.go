package audit

import (
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func ownedBy(subject string) Filter { return Filter{Owners: []cluster.Owner{{Subject: subject}}} }

func TestAStreamResumesAnywhereAndHasWhatLandedLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t)
		late, prompt := newHost(t, b, "late", DefaultConfig()), newHost(t, b, "prompt", DefaultConfig())
		prompt.note("s_2", "before")
		check(t, prompt.settle())
		events, cursor := prompt.streamed(Filter{}, "")
		wantNames(t, events)

		late.note("s_1", "early")
		time.Sleep(24 * time.Hour)
		prompt.note("s_2", "a", "b")
		check(t, prompt.settle())
		events, _ = prompt.streamed(Filter{}, cursor)
		wantNames(t, events, "a", "b")

		check(t, late.settle())
		rest, _ := late.streamed(Filter{}, events[0].Cursor)
		wantNames(t, rest, "b", "early")
		rest, _ = prompt.streamed(Filter{}, events[1].Cursor)
		wantNames(t, rest, "early")
		rest, _ = prompt.streamed(ownedBy("owner-of-s_2"), protocol.EventsStart)
		wantNames(t, rest, "before", "a", "b")

		for _, bad := range []string{"x", "0-0", "1--1", "5-0", "4-1", "1-0x", events[0].ID} {
			_, err := prompt.Follow(t.Context(), tenant, Filter{}, bad)
			if !errors.Is(err, protocol.ErrInvalidRequest) {
				t.Errorf("the cursor %q gave %v", bad, err)
			}
		}
	})
}

func TestAnUnansweredAppendIsNotRepeatedAfterAnothersAppend(t *testing.T) {
	for _, arrived := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			b := newBucket(t)
			one, two := newHost(t, b, "one", DefaultConfig()), newHost(t, b, "two", DefaultConfig())
			one.note("s_1", "a")
			check(t, one.Flush(t.Context(), tenant, "s_1"))
			one.mute.Store(true)
			one.down.Store(!arrived)
			if err := one.settle(); !errors.Is(err, errBucket) {
				t.Fatal(err)
			}
			one.mute.Store(false)
			one.down.Store(false)
			two.note("s_2", "b")
			check(t, two.settle())
			check(t, one.settle())
			if events, _ := two.streamed(Filter{}, protocol.EventsStart); arrived {
				wantNames(t, events, "a", "b")
			} else {
				wantNames(t, events, "b", "a")
			}
		})
	}
}

func TestAnOpenStreamHasEveryHostsEventsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t)
		reader := newHost(t, b, "reader", DefaultConfig())
		stopReader := reader.run()
		stream, err := reader.Follow(t.Context(), tenant, Filter{}, "")
		check(t, err)
		defer stream.Close()
		names := []string{"a", "b", "c", "d", "e"}
		var writers sync.WaitGroup
		for i := range 4 { // their rounds fall on the same instants
			h := newHost(t, b, strconv.Itoa(i), DefaultConfig())
			writers.Go(func() {
				defer h.run()()
				for _, name := range names {
					h.note("s_"+strconv.Itoa(i), name)
					time.Sleep(storeEvery)
				}
			})
		}
		writers.Go(func() {
			time.Sleep(2 * recheckEvery)
			stopReader()
		})
		bySession := map[string][]protocol.AuditEvent{}
		for err == nil {
			var events []protocol.AuditEvent
			events, err = stream.Next(t.Context())
			for _, e := range events {
				bySession[e.Session] = append(bySession[e.Session], e)
			}
		}
		writers.Wait()
		if !errors.Is(err, protocol.ErrShuttingDown) || len(bySession) != 4 {
			t.Fatalf("the stream ended with %v, after events of %d sessions", err, len(bySession))
		}
		for _, events := range bySession {
			wantNames(t, events, names...)
		}
	})
}

func TestATenantsStreamsAreLimited(t *testing.T) {
	h := newHost(t, newBucket(t), "one", DefaultConfig())
	var last *Stream
	for range maxStreams {
		stream, err := h.Follow(t.Context(), tenant, Filter{}, "")
		check(t, err)
		last = stream
	}
	if _, err := h.Follow(t.Context(), tenant, Filter{}, ""); !errors.Is(err, protocol.ErrRateLimited) {
		t.Errorf("one more gave %v", err)
	}
	last.Close()
	_, err := h.Follow(t.Context(), tenant, Filter{}, "")
	check(t, err)
}

func TestRetentionDeletesOnlyWhatIsOldAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t, newBucket(t), "one", DefaultConfig())
		retention, others := h.config.Retention.Std(), []string{tenant + "-2", tenant + "0"}
		for _, other := range others {
			h.Record(protocol.AuditEvent{Kind: protocol.AuditState, Tenant: other, Session: "s_1"})
		}
		for i := range sweepKeys + 2 {
			h.note("s_"+strconv.Itoa(i), "old")
		}
		check(t, h.settle())
		time.Sleep(retention / 2)
		h.note("s_1", "new")
		check(t, h.settle())
		events, end := h.streamed(Filter{}, protocol.EventsStart)
		wantExpired := func(cursor string) {
			t.Helper()
			if _, err := h.Follow(t.Context(), tenant, Filter{}, cursor); !errors.Is(err, protocol.ErrOutputTrimmed) {
				t.Errorf("resuming before events that are gone gave %v", err)
			}
		}
		expire := func(after time.Duration) {
			time.Sleep(after)
			check(t, h.Expire(t.Context()))
		}

		expire(retention/2 + time.Hour)
		wantNames(t, h.trail(ofOne, 10), "new")
		if keys := h.keys("tenants/"); len(keys) != 2+len(others) || slices.Contains(keys, feedKey(tenant, 1)) {
			t.Errorf("the bucket keeps %q", keys)
		}
		wantExpired(events[0].Cursor)
		lastOld := events[len(events)-2].Cursor
		for _, cursor := range []string{protocol.EventsStart, lastOld} {
			kept, _ := h.streamed(Filter{}, cursor)
			wantNames(t, kept, "new")
		}
		h.reads.Store(0)
		expire(time.Minute)
		if h.reads.Load() != 0 {
			t.Error("a pass follows the last at once")
		}

		expire(retention)
		wantNames(t, h.trail(ofOne, 10))
		wantExpired(lastOld)
		h.note("s_1", "afterwards")
		check(t, h.settle())
		events, _ = h.streamed(Filter{}, end)
		wantNames(t, events, "afterwards")
	})
}
