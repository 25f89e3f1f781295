package buildstore

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const tenant = "acme"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inBubble(t *testing.T, test func(*testing.T, *Store)) {
	synctest.Test(t, func(t *testing.T) {
		b, err := bucket.Open(t.Context(), t.TempDir())
		must(t, err)
		snapshots, err := snapshot.Open(t.Context(), b, []byte("a master key for the builds' test"))
		must(t, err)
		test(t, &Store{
			Bucket: b, Snapshots: snapshots, Directory: directory.NewMemory(),
			HostID: "h_one", Lease: 8 * time.Second, Log: slog.New(slog.DiscardHandler),
		})
	})
}

func started(t *testing.T, s *Store) string {
	asked := protocol.NewBuild{Template: "app"}
	build, err := s.Create(t.Context(), tenant, asked)
	must(t, err)
	_, err = s.Start(t.Context(), tenant, build.ID, asked)
	must(t, err)
	return build.ID
}

func wantState(t *testing.T, s *Store, id string, want protocol.BuildState) protocol.Build {
	t.Helper()
	build, err := s.Get(t.Context(), tenant, id)
	must(t, err)
	if build.State != want {
		t.Fatalf("the build is %s, not %s", build.State, want)
	}
	return build
}

func wantObjects(t *testing.T, s *Store, want int) {
	t.Helper()
	keys, err := s.Bucket.List(t.Context(), prefix(tenant), "", 1000)
	must(t, err)
	if len(keys)-1 != want {
		t.Fatalf("the bucket has %v, and should have %d beside the index", keys, want)
	}
}

type slowReader struct {
	io.Reader
	before func()
}

func (r slowReader) Read(p []byte) (int, error) {
	r.before()
	return r.Reader.Read(p)
}

// Nothing erases what is written for a deleted tenant after some hours, and with no key it would fail a rekey.
func TestAnUploadThatIsTooSlowWritesNothingMore(t *testing.T) {
	inBubble(t, func(t *testing.T, s *Store) {
		outlastTenant := func() {
			_ = s.Bucket.Delete(t.Context(), indexKey(tenant))
			time.Sleep(3 * time.Hour)
		}
		err := s.Upload(t.Context(), tenant, "slow", slowReader{strings.NewReader("a"), outlastTenant}, 1)
		left, listErr := s.Bucket.List(t.Context(), prefix(tenant), "", 10)
		must(t, listErr)
		if !errors.Is(err, protocol.ErrLimitExceeded) || len(left) > 0 {
			t.Errorf("it ended with %v, and left %v", err, left)
		}
	})
}

func TestABuildFailsOnceItsHostIsSilentAndUnlisted(t *testing.T) {
	inBubble(t, func(t *testing.T, s *Store) {
		id := started(t, s)
		wantState(t, s, id, protocol.BuildRunning)
		must(t, s.Directory.Announce(t.Context(), directory.Host{ID: s.HostID}, time.Minute))
		time.Sleep(2 * s.Lease)
		wantState(t, s, id, protocol.BuildRunning)
		time.Sleep(time.Minute)
		if problem := wantState(t, s, id, protocol.BuildFailed).Problem; problem.Code != protocol.ErrInterrupted {
			t.Errorf("it failed with %v", problem)
		}

		// A host that was only cut off stops the work, and leaves the ending as it was told.
		s.Run(t.Context(), tenant, id, func(ctx context.Context, _ func(protocol.BuildEvent)) (int, *protocol.Problem) {
			<-ctx.Done()
			return 1, nil
		})
		wantState(t, s, id, protocol.BuildFailed)
	})
}

func TestABuildOutlastsAWipedDirectoryAndItsLogIsBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, s *Store) {
		id := started(t, s)
		work := func(_ context.Context, report func(protocol.BuildEvent)) (int, *protocol.Problem) {
			time.Sleep(3 * s.Lease)
			wantState(t, s, id, protocol.BuildRunning)
			report(protocol.BuildEvent{Output: "in two "})
			report(protocol.BuildEvent{Output: "parts\r\n" + strings.Repeat("é", maxLogBytes)})
			report(protocol.BuildEvent{Step: "a late step"})
			report(protocol.BuildEvent{Output: "the last words"})
			return 7, nil
		}
		s.Run(t.Context(), tenant, id, work)
		page, err := s.ReadLog(t.Context(), tenant, id, 0, protocol.MaxBuildLogEntries)
		must(t, err)
		entries := page.Entries
		isLate := func(e protocol.BuildLogEntry) bool { return e.Step == "a late step" }
		if page.Build.Version != 7 || entries[0].Output != "in two parts" || !slices.ContainsFunc(entries, isLate) ||
			entries[len(entries)-1].Output != "the last words" || len(entries) > maxLogBytes/maxLineBytes+tailLines {
			t.Errorf("the build is %+v, with %d entries from %+v", page.Build, len(entries), entries[0])
		}

		time.Sleep(keptFor)
		must(t, s.Sweep(t.Context()))
		wantObjects(t, s, 0)
	})
}

func TestUploadsAreWholeOrGoneAndExpire(t *testing.T) {
	inBubble(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		must(t, s.Upload(ctx, tenant, "a", strings.NewReader("whole"), -1))
		start := strings.NewReader(strings.Repeat("x", partBytes+1))
		cut := io.MultiReader(start, iotest.ErrReader(io.ErrUnexpectedEOF))
		if err := s.Upload(ctx, tenant, "a", cut, -1); !errors.Is(err, protocol.ErrInvalidRequest) {
			t.Errorf("a cut upload gave %v", err)
		}
		if err := s.Upload(ctx, tenant, "a", cut, maxUploadBytes+1); !errors.Is(err, protocol.ErrTooLarge) {
			t.Errorf("a large upload gave %v", err)
		}
		wantObjects(t, s, 1)
		kept, err := s.OpenUpload(ctx, tenant, "a")
		must(t, err)
		must(t, iotest.TestReader(kept, []byte("whole")))

		time.Sleep(uploadLife + time.Second)
		if _, err := s.OpenUpload(ctx, tenant, "a"); err == nil {
			t.Error("an upload has outlived its time")
		}
		must(t, s.Sweep(ctx))
		wantObjects(t, s, 0)
	})
}

func TestOnlyWholeUploadsMakeRoom(t *testing.T) {
	x := &index{Uploads: []*upload{{ID: "old", Bytes: 1, Whole: true}}}
	for range maxUploadsBytes / maxUploadBytes {
		must(t, x.reserve(upload{Bytes: maxUploadBytes}))
	}
	if slices.Contains(x.folders(), "old") {
		t.Error("the oldest upload was kept past the limit")
	}
	if err := x.reserve(upload{Bytes: 1}); !errors.Is(err, protocol.ErrLimitExceeded) {
		t.Errorf("one more gave %v", err)
	}
}
