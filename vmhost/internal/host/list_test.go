//go:build linux

package host

import (
	"slices"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

func TestFilteredPagesThatReadAheadSkipNothing(t *testing.T) {
	h := newStandInHost(t)
	var want, got []string
	for age, team := range []string{"blue", "red", "red", "blue", "blue", "red", "red"} {
		r := record.Record{
			Tenant: "tenant", Subject: "owner", ID: record.NewID("tenant", standInOwner, ""),
			State:     protocol.StatePaused,
			CreatedAt: time.Unix(int64(1000-age), 0),
			Settings:  protocol.Settings{Metadata: map[string]string{"team": team}},
		}
		noFailure(t, h.Records.Enlist(t.Context(), r))
		_, err := h.Records.Swap(t.Context(), r)
		if noFailure(t, err); team == "red" {
			want = append(want, r.ID)
		}
	}
	query := Query{Limit: 1, Metadata: map[string]string{"team": "red"}}
	for range want {
		page, err := h.List(t.Context(), adminOf("tenant"), query)
		if noFailure(t, err); len(page.Sessions) != 1 {
			t.Fatalf("a page of one has %d", len(page.Sessions))
		}
		got, query.Cursor = append(got, page.Sessions[0].ID), page.NextCursor
	}
	if !slices.Equal(got, want) || query.Cursor != "" {
		t.Errorf("got %v and the cursor %q, want %v", got, query.Cursor, want)
	}
}
