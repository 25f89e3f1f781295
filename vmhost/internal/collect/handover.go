//go:build linux

package collect

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// A scan reads one record after another. If a fork is made behind it and the parent is deleted
// ahead of it, it finds neither. A line of forks could slip past two scans in that way, so a record
// that takes over manifests from another first leaves a handover, which keeps them for one scan.
type handover struct {
	Version   int            `json:"version"`
	Manifests []snapshot.Ref `json:"manifests"`
}

func handoverPrefix(tenant string) string { return ownPrefix(tenant) + "handovers/" }

// NoteHandovers returns b, but that it tells collection whenever a record comes to
// refer to a manifest that is another's. Every record must be written through it.
func NoteHandovers(b bucket.Bucket) bucket.Bucket { return handoverWriter{b} }

type handoverWriter struct{ bucket.Bucket }

func (w handoverWriter) Put(ctx context.Context, key string, data []byte) error {
	if err := w.note(ctx, key, data, false); err != nil {
		return err
	}
	return w.Bucket.Put(ctx, key, data)
}

func (w handoverWriter) Swap(ctx context.Context, key string, old bucket.ETag, data []byte) (bucket.ETag, error) {
	if err := w.note(ctx, key, data, old != ""); err != nil {
		return "", err
	}
	return w.Bucket.Swap(ctx, key, old, data)
}

// note writes the handover that must come before a record, if it needs one.
func (w handoverWriter) note(ctx context.Context, key string, data []byte, replaces bool) error {
	if !isRoot(key) {
		return nil
	}
	next, _ := parseRoot(key, data) // what cannot be parsed stops collection anyway
	taken := next.references
	foreign := func(ref snapshot.Ref) bool { return !strings.HasPrefix(string(ref), next.prefix()) }
	if len(taken) == 0 || !next.session.Shared && !slices.ContainsFunc(taken, foreign) {
		return nil
	}
	if replaces {
		data, _, err := w.Get(ctx, key)
		if err != nil && !errors.Is(err, bucket.ErrNotFound) && !errors.Is(err, protocol.ErrSnapshotDamaged) {
			return err
		}
		// If this is not the record that is to be replaced, the swap will fail.
		last, _ := parseRoot(key, data)
		// A session's own manifests are new ones, unless it is rolled back.
		rolledBack := next.session.Generation != last.session.Generation
		taken = slices.DeleteFunc(taken, func(ref snapshot.Ref) bool {
			return slices.Contains(last.references, ref) || !foreign(ref) && !rolledBack
		})
	}
	if len(taken) == 0 {
		return nil
	}
	slices.Sort(taken)
	note, err := json.Marshal(handover{formatVersion, slices.Compact(taken)})
	if err != nil {
		return err
	}
	return w.Bucket.Put(ctx, fmt.Sprintf("%s%x", handoverPrefix(tenantOf(key)), sha256.Sum256(note)), note)
}

func (s *scan) readHandover(ctx context.Context, key string) error {
	var h handover
	if _, err := layout.Read(ctx, s.Bucket, key, formatVersion, &h); err != nil {
		return err
	}
	for _, ref := range h.Manifests {
		// A manifest may be gone with good reason. If a record still names it, that stops the scan.
		if err := s.use(ctx, ref, nil); err != nil && !errors.Is(err, protocol.ErrSnapshotDamaged) {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.handovers) < s.window {
		s.handovers = append(s.handovers, key)
	}
	return nil
}
