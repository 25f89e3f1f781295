package stream

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// storage saves one log again and again, keeping only the last snapshot.
type storage struct {
	t      *testing.T
	bucket bucket.Bucket
	vault  *snapshot.Vault
	last   *snapshot.Manifest
}

func newStorage(t *testing.T) *storage {
	folder, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	store, err := snapshot.Open(t.Context(), folder, []byte("a master key for these tests only"))
	must(t, err)
	return &storage{t: t, bucket: folder, vault: store.Shared()}
}

func (s *storage) save(l *Log) (stored StoredLog) {
	w := s.vault.NewWriter(s.t.Context(), "session/", s.last)
	described, err := l.Capture().Save(s.t.Context(), w, "stdout")
	must(s.t, err)
	m, err := w.Commit(described)
	must(s.t, err)
	if s.last != nil {
		must(s.t, s.last.Retire(s.t.Context(), func(string) bool { return true }, m))
	}
	s.last, err = s.vault.Load(s.t.Context(), m.Ref())
	must(s.t, err)
	must(s.t, s.last.ReadMeta(&stored))
	return stored
}

func (s *storage) pauseAndWake(l *Log) *Log {
	stored := s.save(l)
	l = stored.Open(s.last, "stdout", l.retain)
	must(s.t, l.Reopen(s.t.Context()))
	return l
}

func TestPipeSurvivesPausesAtAnyLength(t *testing.T) {
	const retain = 4 * segmentBytes
	output := noise(2 << 20)
	clear(output[segmentBytes : 2*segmentBytes+10])
	s, l := newStorage(t), NewLog(nil, retain)
	for _, size := range []int{
		0, 1, segmentBytes - 1, 0, segmentBytes + 5, 4091, trimSlack, 3 * segmentBytes, 7, trimSlack,
	} {
		l.Append(t.Context(), output[l.End():][:size])
		l = s.pauseAndWake(l)
		// Another copy is read, so that l goes on with bytes that it never fetched.
		stored := s.save(l)
		from := max(0, l.End()-retain)
		got := drain(t, follow(t, stored.Open(s.last, "stdout", retain), from))
		if !bytes.Equal(got, output[from:l.End()]) {
			t.Fatalf("the stored log of %d bytes differs", l.End())
		}
	}
	l.Discard()
	if chunk := read(t, follow(t, s.pauseAndWake(l), 0), 1); chunk.Missed != l.End() {
		t.Errorf("of %d discarded bytes, %d are reported missed", l.End(), chunk.Missed)
	}
}

func TestScreenSurvivesPauses(t *testing.T) {
	s, m := newStorage(t), newMirrored(t)
	for _, step := range []func(){
		func() { m.print("\x1b[?2004htitle \xe2\x82") },
		func() { m.print("\xac\x1b[3") },
		func() { m.print("1mred") },
		func() { m.resize(large) },
		func() { m.flood(trimSlack - segmentBytes) },
		func() { m.flood(4 * segmentBytes) }, // trims bytes that are only in the bucket
	} {
		step()
		m.log = s.pauseAndWake(m.log)
	}
	m.check()
}

func TestLostOutputIsAnErrorButTheScreenIsStillShown(t *testing.T) {
	s, m := newStorage(t), newMirrored(t)
	m.print("hello")
	stored := s.save(m.log)
	for pack := range s.last.Packs {
		must(t, s.bucket.Delete(t.Context(), pack))
	}
	l := stored.Open(s.last, "stdout", segmentBytes)
	if got, err := l.Screen(t.Context()); !bytes.Equal(got.Repaint, m.screen.Repaint()) {
		t.Errorf("the screen is %q, %v", got.Repaint, err)
	}
	_, readErr := follow(t, l, 0).Read(t.Context(), 5)
	for _, err := range []error{readErr, l.Reopen(t.Context()), l.Record(t.Context(), new(bytes.Buffer))} {
		if !errors.Is(err, protocol.ErrSnapshotDamaged) {
			t.Errorf("got %v", err)
		}
	}
}

func TestOpenedLogDoesNotChangeWhatWasStored(t *testing.T) {
	s, m := newStorage(t), newMirrored(t)
	m.print("hello")
	stored := s.save(m.log)
	before, err := json.Marshal(stored)
	must(t, err)
	stored.Open(s.last, "stdout", segmentBytes).Resize(large)
	if after, _ := json.Marshal(stored); !bytes.Equal(before, after) {
		t.Errorf("%s became %s", before, after)
	}
}
