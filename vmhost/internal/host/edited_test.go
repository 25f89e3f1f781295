//go:build linux

package host

import (
	"bytes"
	"errors"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/collect"
	"github.com/berth-sh/berth/vmhost/internal/tagged"
)

func TestEditingAnAwakeSessionsRecordChangesAndLosesNothing(t *testing.T) {
	ctx := t.Context()
	var raw bucket.Bucket
	h := newStandInHost(t, func(o *Options) {
		raw = o.Records.Bucket
		o.Records.Bucket = collect.NoteHandovers(tagged.Bucket(raw, []byte("key")))
	})
	s, err := h.newSession(ctx, script{}.serve)
	noFailure(t, err)
	defer s.Close()
	_, err = h.TakeSnapshot(ctx, s, "shares-its-packs", "")
	noFailure(t, err)

	key := "tenants/tenant/sessions/" + s.ID + "/record"
	stored, _, err := raw.Get(ctx, key)
	noFailure(t, err)
	noFailure(t, raw.Put(ctx, key, bytes.Replace(stored, []byte(`"subject":"owner"`), []byte(`"subject":"eve"`), 1)))
	if _, err := h.Records.Get(ctx, "tenant", s.ID); !errors.Is(err, protocol.ErrSnapshotDamaged) {
		t.Fatalf("reading the edited record gave %v", err)
	}

	_, err = s.Pause(ctx)
	noFailure(t, err)
	r, err := h.Records.Get(ctx, "tenant", s.ID)
	if err != nil || r.State != protocol.StatePaused || r.Subject != "owner" {
		t.Errorf("after a pause the record is %s and %s's: %v", r.State, r.Subject, err)
	}
}
