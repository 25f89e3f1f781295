package audit

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

var ofOne = Filter{Session: "s_1"}

func TestFlushIsOneSealedWriteThatAnyHostReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t)
		one, two := newHost(t, b, "one", DefaultConfig()), newHost(t, b, "two", DefaultConfig())
		one.note("s_1", "first-name", "second-name")
		one.note("s_2", "another's")
		wantNames(t, one.trail(ofOne, 10), "first-name", "second-name")
		wantNames(t, two.trail(ofOne, 10))

		one.reads.Store(0)
		check(t, one.Flush(t.Context(), tenant, "s_1"))
		if reads, writes := one.reads.Load(), one.writes.Load(); reads != 0 || writes != 1 {
			t.Errorf("a flush took %d reads and %d writes", reads, writes)
		}
		events := two.trail(ofOne, 10)
		wantNames(t, events, "first-name", "second-name")
		if e := events[0]; e.Host != "one" || e.At.IsZero() || e.ID >= events[1].ID {
			t.Errorf("the events are %+v", events)
		}
		stored, _, err := b.Get(t.Context(), one.keys(trailsPrefix(tenant))[0])
		if err != nil || bytes.Contains(stored, []byte("first-name")) {
			t.Errorf("the bucket has %q, %v", stored, err)
		}
		if page, err := two.Page(t.Context(), "other", ofOne, "", 10); err != nil || len(page.Events) > 0 {
			t.Errorf("another tenant reads %v, %v", page, err)
		}
	})
}

func TestPagesMergeOverlappingBatchesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t)
		quick, slow := newHost(t, b, "quick", DefaultConfig()), newHost(t, b, "slow", DefaultConfig())
		var names []string
		for i := range 3 * bucket.Parallel {
			names = append(names, "quick"+strconv.Itoa(i), "slow"+strconv.Itoa(i))
			quick.note("s_1", names[2*i])
			slow.note("s_1", names[2*i+1])
			check(t, quick.Flush(t.Context(), tenant, "s_1"))
		}
		check(t, slow.Flush(t.Context(), tenant, "s_1"))
		for _, limit := range []int{1, 7, 31, len(names), 1000} {
			wantNames(t, quick.trail(ofOne, limit), names...)
		}
		_, err := quick.Page(t.Context(), tenant, ofOne, "../s_2/x", 1)
		if !errors.Is(err, protocol.ErrInvalidRequest) {
			t.Errorf("a bad cursor gave %v", err)
		}
	})
}

func TestAPageCostsNothingForOtherSessionsAndLittleForOtherKinds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t, newBucket(t), "one", DefaultConfig())
		for range maxPageBatches + 5 {
			h.note("s_2", "noise")
			time.Sleep(maxBatchSpan)
		}
		h.Record(protocol.AuditEvent{Kind: protocol.AuditSnapshot, Tenant: tenant, Session: "s_2", Name: "rare"})
		h.note("s_1", "only")
		check(t, h.storeAll(t.Context(), false))
		h.reads.Store(0)
		wantNames(t, h.trail(ofOne, 10), "only")
		if h.reads.Load() != 3 {
			t.Errorf("one list, of one key, and one read came to %d", h.reads.Load())
		}
		rare := Filter{Session: "s_2", Kinds: []protocol.AuditKind{protocol.AuditSnapshot}}
		page, err := h.Page(t.Context(), tenant, rare, "", 10)
		if err != nil || len(page.Events) > 0 || page.NextCursor == "" {
			t.Errorf("the first page is %v, %v; want it to stop short, with a cursor", page, err)
		}
		wantNames(t, h.trail(rare, 10), "rare")
	})
}

func TestAFailingBucketLosesAndRepeatsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t)
		writer, reader := newHost(t, b, "writer", DefaultConfig()), newHost(t, b, "reader", DefaultConfig())
		stop := writer.run()
		writer.down.Store(true)
		writer.note("s_1", "a")
		if err := writer.Flush(t.Context(), tenant, "s_1"); !errors.Is(err, errBucket) {
			t.Fatalf("a flush gave %v", err)
		}
		writer.mute.Store(true)
		writer.down.Store(false)
		time.Sleep(2 * storeEvery)
		writer.note("s_1", "b")
		time.Sleep(2 * storeEvery)
		writer.mute.Store(false)
		time.Sleep(2 * storeEvery)
		wantNames(t, reader.trail(ofOne, 10), "a", "b")

		writer.note("s_1", "last")
		stop()
		wantNames(t, reader.trail(ofOne, 1), "a", "b", "last")
		events, _ := reader.streamed(Filter{}, protocol.EventsStart)
		wantNames(t, events, "a", "b", "last")
	})
}

func tally(events []protocol.AuditEvent) map[string]int {
	counts := map[string]int{}
	for _, e := range events {
		counts[strings.TrimSpace(string(e.Kind)+" "+e.Result)] += max(e.Count, 1)
	}
	return counts
}

func TestAFloodIsCountedAndHidesNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t, newBucket(t), "one", DefaultConfig())
		record := func(n int, kind protocol.AuditKind, result string) {
			for range n {
				h.Record(protocol.AuditEvent{Kind: kind, Result: result, Tenant: tenant, Session: "s_1", Owner: "ann"})
			}
		}
		record(burst+500, protocol.AuditLookup, protocol.ResultAllowed)
		record(1, protocol.AuditLookup, protocol.ResultRefused)
		record(1, protocol.AuditConnection, protocol.ResultAllowed)
		record(1, protocol.AuditState, "")
		check(t, h.settle())
		check(t, h.settle()) // an empty queue must not bring a new burst
		time.Sleep(10 * time.Second)
		record(100, protocol.AuditLookup, protocol.ResultAllowed)
		check(t, h.settle())
		events, _ := h.streamed(ownedBy("ann"), protocol.EventsStart)
		for _, got := range []map[string]int{tally(events), tally(h.trail(ofOne, 1000))} {
			if got["network.lookup allowed"] != burst+20 || got["audit.dropped"] != 580 ||
				got["network.lookup refused"] != 1 || got["network.connection allowed"] != 1 ||
				got["session.state"] != 1 {
				t.Errorf("got %v", got)
			}
		}
		time.Sleep(2 * time.Hour)
		check(t, h.settle())
		if len(h.sessions)+len(h.feeds)+len(h.streams)+h.held != 0 {
			t.Errorf("a quiet host still holds %v, %v, %v and %d bytes", h.sessions, h.feeds, h.streams, h.held)
		}
	})
}

func TestGuestsCannotFillTheMemoryThatLifecycleEventsNeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t, newBucket(t), "one", DefaultConfig())
		paths := slices.Repeat([]string{strings.Repeat("x", 1000)}, 60)
		big := protocol.AuditEvent{Kind: protocol.AuditLookup, Tenant: tenant, Paths: paths}
		for session := range 10 {
			for range 80 {
				big.Session = "s_" + strconv.Itoa(session)
				h.Record(big)
			}
			held := h.sessions[sessionKey{tenant, big.Session}].held
			if held > ofGuest.sessionBytes || h.held > ofGuest.hostBytes {
				t.Fatalf("the session holds %d bytes, and the host %d", held, h.held)
			}
		}
		big.Kind = protocol.AuditState
		h.Record(big)
		check(t, h.Flush(t.Context(), tenant, big.Session))
		got := tally(h.trail(Filter{Session: big.Session}, 100))
		if got["session.state"] != 1 || got["audit.dropped"] != 80 {
			t.Errorf("the last session has %v", got)
		}
	})
}

func TestADamagedBatchIsReportedAndHidesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t, newBucket(t), "one", DefaultConfig())
		for _, name := range []string{"a", "b", "c"} {
			h.note("s_1", name)
			check(t, h.settle())
		}
		key := h.keys(trailsPrefix(tenant))[1]
		check(t, h.Put(t.Context(), key, []byte("junk")))
		check(t, h.Put(t.Context(), feedKey(tenant, 2), nil))
		streamed, _ := h.streamed(Filter{}, protocol.EventsStart)
		for _, events := range [][]protocol.AuditEvent{h.trail(ofOne, 1), streamed} {
			wantNames(t, events, "a", "", "c")
			if events[1].Kind != protocol.AuditDropped {
				t.Errorf("in its place is %+v", events[1])
			}
		}

		vault, err := h.env.Snapshots.Tenant(t.Context(), tenant)
		check(t, err)
		check(t, h.Put(t.Context(), key, vault.Seal(key, []byte(`{"version": 2}`))))
		if _, err := h.Page(t.Context(), tenant, ofOne, "", 10); !errors.Is(err, protocol.ErrSnapshotMismatch) {
			t.Errorf("a later format gave %v", err)
		}
	})
}
