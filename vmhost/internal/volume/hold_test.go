//go:build linux

package volume

import (
	"errors"
	"math/rand/v2"
	"os"
	"path"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

func TestWhatAHolderStoredOutlivesIt(t *testing.T) {
	f, ctx := newFixture(t, "data"), t.Context()
	early := f.mount("early", readOnly("data"))
	saved, _ := f.mark("writer", f.mount("writer", writable("data")), "written")
	for _, state := range []protocol.State{protocol.StateRunning, protocol.StatePaused, protocol.StateCrashed} {
		f.putSession("writer", state, saved)
		f.wait(time.Hour)
		must(t, f.Release(ctx, tenant, "writer", saved))
		wantCode(t, failure(f.Hold(ctx, tenant, "other", writable("data"))), protocol.ErrVolumeInUse, "writer")
		wantCode(t, failure(f.Hold(ctx, tenant, "other", readOnly("data"))), protocol.ErrVolumeInUse, "writer")
		wantCode(t, f.Delete(ctx, admin, "data"), protocol.ErrVolumeInUse, "writer")
	}
	f.putSession("writer", protocol.StateTerminated, nil)
	must(t, f.Release(ctx, tenant, "writer", saved))
	next := f.mount("next", writable("data"))
	f.wantMark(next, "written")

	// A repeat takes nothing from the next holder, nor puts old content back.
	newer, _ := f.mark("next", next, "written again")
	must(t, f.Release(ctx, tenant, "writer", saved))
	must(t, f.Release(ctx, tenant, "next", newer))
	must(t, f.Release(ctx, tenant, "writer", saved))
	f.wantMark(f.mount("late", readOnly("data")), "written again")

	must(t, f.Delete(ctx, owner, "data"))
	f.wantMark(early, "")
}

func TestAHolderThatEndedOrNeverBeganIsReplaced(t *testing.T) {
	f := newFixture(t, "data")
	saved, _ := f.mark("ended", f.mount("ended", writable("data")), "last words")
	f.putSession("ended", protocol.StateTerminated, saved)
	f.wantMark(f.mount("unborn", writable("data")), "last words")

	f.wait(createTimeout - time.Minute)
	wantCode(t, failure(f.Hold(t.Context(), tenant, "next", writable("data"))), protocol.ErrVolumeInUse, "unborn")
	f.wait(2 * time.Minute)
	f.wantMark(f.mount("next", writable("data")), "last words")

	must(t, f.bucket.Put(t.Context(), sessionPrefix("next")+"record", []byte("{damaged")))
	f.wait(time.Hour)
	wantCode(t, failure(f.Hold(t.Context(), tenant, "last", writable("data"))), protocol.ErrVolumeInUse, "next")
}

func TestHoldTakesAllOrNone(t *testing.T) {
	f := newFixture(t, "free", "taken")
	f.mount("first", writable("taken"))
	f.mount("first", writable("taken"))
	wantCode(t, failure(f.Hold(t.Context(), tenant, "second", writable("free", "taken"))),
		protocol.ErrVolumeInUse, "first")
	wantCode(t, failure(f.Hold(t.Context(), tenant, "third", writable("free", "missing"))),
		protocol.ErrVolumeNotFound, "missing")
	wantCode(t, failure(f.Hold(t.Context(), "another", "fourth", writable("free"))), protocol.ErrVolumeNotFound, "free")
	f.mount("fifth", writable("free"))
}

func TestOneOfManyGetsAVolume(t *testing.T) {
	f := newFixture(t, "data")
	results := make([]error, 8)
	var racing sync.WaitGroup
	for i := range results {
		racing.Go(func() { _, results[i] = f.Hold(t.Context(), tenant, strconv.Itoa(i), writable("data")) })
	}
	racing.Wait()
	held, err := f.Get(t.Context(), owner, "data")
	must(t, err)
	winner, err := strconv.Atoi(held.HeldBy)
	must(t, err)
	for i, err := range results {
		if i == winner && err != nil || i != winner && !errors.Is(err, protocol.ErrVolumeInUse) {
			t.Errorf("session %d got %v, and session %d holds it", i, err, winner)
		}
	}
}

func TestUnchangedDataIsNotStoredAgain(t *testing.T) {
	f := newFixture(t, "data")
	noise := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	saved, first := f.mark("one", f.mount("one", writable("data")), string(noise)+".")
	must(t, f.Release(t.Context(), tenant, "one", saved))
	saved, second := f.mark("two", f.mount("two", writable("data")), "x")
	if first < int64(len(noise)) || second > first/10 {
		t.Errorf("the noise added %d bytes, and one more byte %d", first, second)
	}
	f.wantMark(saved, "x"+string(noise[1:])+".")
}

func TestReadersShareACopyThatIsHeldWhileTheyRun(t *testing.T) {
	f := newFixture(t, "data")
	mounted, one, two := f.mount("reader", readOnly("data")), t.TempDir(), t.TempDir()
	path := f.drive(mounted, one)
	if other := f.drive(mounted, two); other != path {
		t.Fatalf("two readers have %s and %s", path, other)
	}
	if entries, _ := os.ReadDir(f.cache); len(entries) != 1 {
		t.Errorf("the cache has %v", entries)
	}
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	must(t, os.Remove(one))
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
		t.Fatalf("locking a copy in use, as eviction does, gave %v", err)
	}
	must(t, os.Remove(two))
	must(t, syscall.Flock(int(file.Fd()), syscall.LOCK_EX)) // it waits for the holds to end

	must(t, os.Remove(path))
	f.wantMark(mounted, "")
}

func TestASlowCreateKeepsOnlyWhatNobodyElseHasTouched(t *testing.T) {
	f, ctx := newFixture(t, "data", "other"), t.Context()
	slow, reading := f.mount("slow", writable("data")), f.mount("slow", readOnly("other"))
	f.wait(createTimeout - time.Minute)
	must(t, f.Confirm(ctx, tenant, "slow", append(reading, slow...)))
	f.wait(2 * time.Minute)
	wantCode(t, failure(f.Hold(ctx, tenant, "next", writable("data"))), protocol.ErrVolumeInUse, "slow")

	f.wait(createTimeout)
	saved, _ := f.mark("next", f.mount("next", writable("data")), "newer")
	wantCode(t, f.Confirm(ctx, tenant, "slow", slow), protocol.ErrVolumeInUse, "next")
	must(t, f.Release(ctx, tenant, "next", saved))
	wantCode(t, f.Confirm(ctx, tenant, "slow", slow), protocol.ErrConflict, "changed")
	must(t, f.Release(ctx, tenant, "slow", slow))
	f.wantMark(f.mount("last", writable("data")), "newer")

	must(t, f.Delete(ctx, owner, "other"))
	wantCode(t, f.Confirm(ctx, tenant, "slow", reading), protocol.ErrVolumeNotFound, "other")
}

func TestEmptyVolumesAreStoredApart(t *testing.T) {
	mounted := newFixture(t, "a", "b").mount("session", writable("a", "b"))
	if folder := path.Dir(string(mounted[0].Data)); folder == path.Dir(string(mounted[1].Data)) {
		t.Errorf("both lie in %s, which collection spares while it grows", folder)
	}
}
