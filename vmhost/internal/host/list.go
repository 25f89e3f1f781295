//go:build linux

package host

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

const (
	// maxScanned bounds the records that one page reads to find those that match.
	maxScanned = 1000
	// leastFiltered is how many are read at a time once some have not matched, however few are still wanted.
	leastFiltered = 100
)

// Query selects one page of sessions.
type Query struct {
	Cursor   string
	Limit    int
	State    protocol.State
	Metadata map[string]string
}

func (q Query) matches(session protocol.Session) bool {
	for key, want := range q.Metadata {
		if value, ok := session.Metadata[key]; !ok || value != want {
			return false
		}
	}
	return q.State == "" || q.State == session.State
}

// List returns a page of the sessions that the principal owns, without waking any.
func (h *Host) List(ctx context.Context, p cluster.Principal, q Query) (protocol.SessionList, error) {
	users := p.Owners()
	if p.Has(protocol.ScopeAdmin) {
		users = []cluster.Owner{record.Everyone}
	}
	list := protocol.SessionList{Sessions: []protocol.Session{}, NextCursor: q.Cursor}
	for scanned := 0; scanned < maxScanned && len(list.Sessions) < q.Limit; {
		want := q.Limit - len(list.Sessions)
		if scanned > 0 {
			want = max(want, leastFiltered)
		}
		records, next, err := h.Records.Page(ctx, p.Tenant, users, list.NextCursor, want)
		if err != nil {
			return list, err
		}
		for i, view := range h.views(ctx, p, records) {
			if len(list.Sessions) == q.Limit {
				next = records[i-1].Cursor
				break
			}
			if q.matches(view) {
				list.Sessions = append(list.Sessions, view)
			}
		}
		scanned += want
		list.NextCursor = next
		if next == "" {
			break
		}
	}
	return list, nil
}

// Awake returns the sessions that have a machine here, of every tenant.
func (h *Host) Awake() (awake []cluster.AwakeSession) {
	h.mu.Lock()
	sessions := slices.Collect(maps.Values(h.sessions))
	h.mu.Unlock()
	for _, s := range sessions {
		if view := s.View(); view.Host != "" {
			owner := cluster.Owner{Issuer: view.Issuer, Subject: view.Subject}
			awake = append(awake, cluster.AwakeSession{Tenant: s.Tenant, ID: s.ID, Owner: owner, Mint: s.Now().Mint})
		}
	}
	return awake
}

// views shows each record, with what this host knows better: the brief states
// of its own sessions, and that a session whose host has vanished has crashed.
func (h *Host) views(ctx context.Context, p cluster.Principal, records []record.Record) []protocol.Session {
	views := make([]protocol.Session, len(records))
	var group errgroup.Group
	group.SetLimit(32)
	for i, r := range records {
		views[i] = r.Session()
		if r.HostID == "" {
			continue
		}
		group.Go(func() error {
			// It fails for a session on another host, whose record is then the best we have.
			if s, err := h.Open(ctx, p, r.ID, protocol.AccessWatch); err == nil {
				views[i] = s.View()
				s.Close()
			}
			return nil
		})
	}
	_ = group.Wait() // no task fails
	return views
}
