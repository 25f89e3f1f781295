//go:build linux

package collect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const (
	leastSaving = 1 << 20
	// maxRewrites keeps one tenant from holding up the others.
	maxRewrites = 64
)

// worthRewriting reports whether the pack could go, if each of its users
// copied its own part, and those copies together would be under half of it.
func (o *object) worthRewriting() bool {
	return !o.fixed && o.live < o.size/2 && o.size-o.live >= leastSaving
}

// rewrite moves records off the packs that are mostly dead, which later scans then find unused.
func (s *scan) rewrite(ctx context.Context) error {
	packsOf := map[string][]string{}
	for name, pack := range s.objects {
		for _, user := range pack.users {
			if packsOf[user] != nil || len(packsOf) < maxRewrites {
				packsOf[user] = append(packsOf[user], name)
			}
		}
	}
	var failures []error
	for key, packs := range packsOf {
		err := s.rewriteRoot(ctx, key, packs)
		if err != nil && !errors.Is(err, bucket.ErrConflict) && !errors.Is(err, bucket.ErrNotFound) {
			failures = append(failures, fmt.Errorf("rewrite the packs of %s: %w", key, err))
		}
	}
	return errors.Join(failures...)
}

func (s *scan) rewriteRoot(ctx context.Context, key string, packs []string) error {
	// Like anyone who is not a session's owner, this must not outlast another host's two scans.
	ctx, cancel := context.WithTimeout(ctx, s.grace/2)
	defer cancel()
	data, tag, err := s.Bucket.Get(ctx, key)
	if err != nil {
		return err
	}
	err = s.replace(ctx, key, tag, data, packs)
	if errors.Is(err, protocol.ErrSnapshotDamaged) {
		// A session that has moved on deletes what it has superseded.
		if _, current, failure := s.Bucket.Get(ctx, key); current != tag {
			return failure
		}
	}
	return err
}

// replace swaps a record, which has that tag and data, for one whose machine does without the packs.
func (s *scan) replace(ctx context.Context, key string, tag bucket.ETag, data []byte, packs []string) error {
	r, err := parseRoot(key, data)
	if err != nil || r.rewritable == "" {
		return err
	}
	old, err := s.vault.Load(ctx, r.rewritable)
	if err != nil {
		return err
	}
	packs = slices.DeleteFunc(packs, func(name string) bool { return old.Packs[name] == 0 })
	if len(packs) == 0 {
		return nil
	}
	rewritten, err := old.Rewrite(ctx, r.prefix()+"machine/", packs)
	if err != nil {
		return err
	}
	data, err = r.withMachine(data, rewritten.Ref())
	if err != nil {
		return err
	}
	if _, err := s.Bucket.Swap(ctx, key, tag, data); err != nil {
		return err // what was written is unused, and goes as such
	}
	saved := old.Bytes() - rewritten.Bytes()
	s.Log.Info("rewrote packs that were mostly dead", "record", key, "packs", len(packs), "saved_bytes", saved)
	return nil
}

// withMachine returns the record, whose JSON is data, with another manifest.
// Other fields keep their exact values, even those that this release does not know.
func (r root) withMachine(data []byte, machine snapshot.Ref) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	fields["machine"] = fmt.Appendf(nil, "%q", machine) // a key has no character that JSON escapes
	if r.session.ID != "" {
		fields["revision"] = fmt.Append(nil, r.session.Revision+1)
		// A host that is waking it from the old manifest must not delete that one's packs, which the new one shares.
		fields["shared"] = []byte("true")
	}
	return json.Marshal(fields)
}
