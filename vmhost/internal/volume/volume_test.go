//go:build linux

package volume

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

func TestWhoMayDoWhat(t *testing.T) {
	f, ctx := newFixture(t, "own", "own-2"), t.Context()
	shared := small("shared")
	shared.Shared = true
	must(t, failure(f.Create(ctx, owner, shared, "")))
	f.wantListed(owner, "own own-2 shared")
	f.wantListed(admin, "own own-2 shared")
	f.wantListed(stranger, "shared")

	for _, err := range []error{
		failure(f.Get(ctx, stranger, "own")), f.Delete(ctx, stranger, "own"),
		f.Authorize(ctx, stranger, readOnly("own")), f.Authorize(ctx, stranger, writable("own")),
	} {
		wantCode(t, err, protocol.ErrVolumeNotFound, "own")
	}
	wantCode(t, f.Delete(ctx, stranger, "shared"), protocol.ErrForbidden, "read-only")
	wantCode(t, f.Authorize(ctx, stranger, writable("shared")), protocol.ErrForbidden, "read-only")
	must(t, f.Authorize(ctx, stranger, readOnly("shared")))
	must(t, f.Authorize(ctx, owner, writable("own", "shared")))
	must(t, f.Authorize(ctx, admin, writable("own", "shared")))
	must(t, f.Delete(ctx, admin, "own"))
	f.wantListed(owner, "own-2 shared")
}

func TestOnlyTheSameRequestMayRepeatAName(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	first, err := f.Create(ctx, owner, small("data"), "key")
	must(t, err)
	if again, err := f.Create(ctx, owner, small("data"), "key"); err != nil || !again.CreatedAt.Equal(first.CreatedAt) {
		t.Errorf("the repeat got %+v, %v", again, err)
	}
	for _, err := range []error{
		failure(f.Create(ctx, owner, small("data"), "another key")),
		failure(f.Create(ctx, stranger, small("data"), "key")),
		failure(f.Create(ctx, owner, protocol.VolumeRequest{Name: "data"}, "key")),
	} {
		wantCode(t, err, protocol.ErrNameTaken, "data")
	}
	must(t, f.Delete(ctx, owner, "data"))
	wantCode(t, f.Delete(ctx, owner, "data"), protocol.ErrVolumeNotFound, "data")
	must(t, failure(f.Create(ctx, stranger, small("data"), "")))
}

// undeleting is a bucket whose deletions fail.
type undeleting struct{ bucket.Bucket }

func (undeleting) Delete(context.Context, string) error { return errors.New("no answer") }

func TestANameRestsWhileItsRemovalMayStillArrive(t *testing.T) {
	f := newFixture(t, "data")
	f.bucket = undeleting{f.bucket}
	must(t, f.Delete(t.Context(), owner, "data"))
	f.wantListed(owner, "")
	wantCode(t, failure(f.Create(t.Context(), owner, small("data"), "")), protocol.ErrNameTaken, "being deleted")
	f.wait(nameReuseDelay)
	must(t, failure(f.Create(t.Context(), owner, small("data"), "")))
	f.wantListed(owner, "data")
}

func TestUnreadableRecordsAreNamedAndKept(t *testing.T) {
	f := newFixture(t, "good")
	for name, code := range map[string]protocol.Code{
		`{"version": 2}`: protocol.ErrSnapshotMismatch, "{": protocol.ErrSnapshotDamaged,
	} {
		must(t, f.bucket.Put(t.Context(), recordKey(tenant, "bad"), []byte(name)))
		wantCode(t, failure(f.Get(t.Context(), admin, "bad")), code, "volumes/bad/record")
		wantCode(t, failure(f.Create(t.Context(), admin, small("bad"), "")), code, "volumes/bad/record")
		f.wantListed(admin, "good")
	}
}

func TestAFilledVolumeAppearsWholeOrNotAtAll(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	fill := func(session string, meanwhile func([]Mounted) error) error {
		return failure(f.CreateFilled(ctx, owner, small("data"), session, func(context.Context) error {
			return meanwhile(f.mount(session, writable("data")))
		}))
	}
	store := func(session string, mounted []Mounted) error {
		saved, _ := f.mark(session, mounted, session)
		return f.Release(ctx, tenant, session, saved)
	}

	wantCode(t, fill("refused", func(mounted []Mounted) error {
		must(t, store("refused", mounted))
		return protocol.ErrInvalidArchive.Errorf("not a tar")
	}), protocol.ErrInvalidArchive, "not a tar")
	wantCode(t, fill("crashed", func(mounted []Mounted) error {
		return f.Release(ctx, tenant, "crashed", mounted)
	}), protocol.ErrInterrupted, "before it was stored")
	wantCode(t, fill("deleted", func([]Mounted) error { return f.Delete(ctx, owner, "data") }),
		protocol.ErrConflict, "was deleted")
	f.wantListed(owner, "")

	// To the second, the first is a host that has died.
	wantCode(t, fill("first", func([]Mounted) error {
		wantCode(t, failure(f.Create(ctx, owner, small("data"), "")), protocol.ErrNameTaken, "being filled")
		f.wait(FillTimeout + time.Minute)
		return fill("second", func(mounted []Mounted) error {
			must(t, store("second", mounted))
			f.wantListed(owner, "")
			wantCode(t, failure(f.Hold(ctx, tenant, "eager", readOnly("data"))), protocol.ErrVolumeNotFound, "data")
			return nil
		})
	}), protocol.ErrConflict, "was deleted")
	f.wantMark(f.mount("reader", readOnly("data")), "second")
}

func TestAnotherIssuersNamesakeIsAStranger(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	must(t, failure(f.Create(ctx, owner, small("data"), "key")))
	namesake := owner
	namesake.Issuer = "other"
	f.wantListed(namesake, "")
	wantCode(t, f.Authorize(ctx, namesake, readOnly("data")), protocol.ErrVolumeNotFound, "data")
	wantCode(t, failure(f.Create(ctx, namesake, small("data"), "key")), protocol.ErrNameTaken, "data")
}
