//go:build linux

package collect

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const (
	// rereads is how often a scan follows a record that changes before its manifests can be read.
	rereads = 8
	// maxCached is how many manifests a scan caches, since forks name the same ones.
	maxCached = 1024
)

// scan is one reading of all that a tenant refers to.
type scan struct {
	*collector
	tenant string
	vault  *snapshot.Vault
	cursor string

	mu      sync.Mutex
	objects map[string]*object // the candidates, by key
	// handovers have been taken into account, and can go.
	handovers []string
	// awake has, by the prefix of each session with an owner, what stands for its machine.
	awake     map[string]string
	manifests map[snapshot.Ref]map[string]share
}

// share is how much of a pack one manifest uses.
type share struct{ live, size int }

type object struct {
	used bool
	// The rest is for packs. What several manifests use counts once for each, as a rewrite would copy it.
	share
	// fixed means that something that cannot be rewritten uses it.
	fixed bool
	users []string // the keys of roots, for as long as it is worth rewriting
}

// scan fails unless it has read everything that may refer to a candidate.
func (c *collector) scan(ctx context.Context, tenant string, last findings) (*scan, error) {
	vault, err := c.Snapshots.Tenant(ctx, tenant)
	if err != nil {
		return nil, err
	}
	s := &scan{
		collector: c, tenant: tenant, vault: vault,
		objects: map[string]*object{}, awake: map[string]string{}, manifests: map[snapshot.Ref]map[string]share{},
	}
	// Candidates come first. So one that the record of a session with no owner lacks is no part of a pause to come.
	if err := s.chooseCandidates(ctx, last); err != nil {
		return nil, err
	}
	if len(s.objects) > 0 {
		if err := bucket.Each(ctx, s.roots(ctx), inFlight, s.readRoot); err != nil {
			return nil, err
		}
	}
	return s, bucket.Each(ctx, bucket.Keys(ctx, s.Bucket, handoverPrefix(tenant), ""), inFlight, s.readHandover)
}

// keys yields the tenant's keys that follow after. It skips the audit trail, which is large and refers to nothing.
func (s *scan) keys(ctx context.Context, after string) iter.Seq2[string, error] {
	prefix := tenantPrefix(s.tenant)
	return func(yield func(string, error) bool) {
		for key, err := range bucket.Keys(ctx, s.Bucket, prefix, after) {
			if strings.HasPrefix(key, prefix+"audit/") {
				bucket.Keys(ctx, s.Bucket, prefix, prefix+"audit0")(yield) // '0' follows '/'
				return
			}
			if !yield(key, err) {
				return
			}
		}
	}
}

// chooseCandidates takes those that the last scan found unused, and as many more as fit.
func (s *scan) chooseCandidates(ctx context.Context, last findings) error {
	for key := range last.Unused {
		if isCandidate(s.tenant, key) {
			s.objects[key] = &object{}
		}
	}
	s.cursor = last.Cursor
	for key, err := range s.keys(ctx, s.cursor) {
		if err != nil || len(s.objects) >= s.window {
			return err
		}
		s.cursor = key
		if isCandidate(s.tenant, key) {
			s.objects[key] = &object{}
		}
	}
	s.cursor = ""
	return nil
}

// roots yields the keys of the tenant's records, but for those of sessions that are marked as ended.
func (s *scan) roots(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		// Both listings are in the order of session ids, so one pass through each is enough.
		nextEnded, stop := iter.Pull2(bucket.Keys(ctx, s.Bucket, ownPrefix(s.tenant)+"ended/", ""))
		defer stop()
		ended, more := "", true
		for key, err := range s.keys(ctx, "") {
			kind := layout.KindOf(key)
			for kind == layout.Session && err == nil && more && ended < s.endedKey(key) {
				ended, err, more = nextEnded()
			}
			skip := kind == "" || kind == layout.Session && ended == s.endedKey(key)
			if (err != nil || !skip) && !yield(key, err) {
				return
			}
		}
	}
}

// endedKey names the empty object which says that a session's record will never refer to anything again.
func (s *scan) endedKey(root string) string {
	return ownPrefix(s.tenant) + "ended/" + path.Base(path.Dir(root))
}

func (s *scan) readRoot(ctx context.Context, key string) error {
	var failure error
	var failedAt bucket.ETag
	for range rereads {
		data, tag, err := s.Bucket.Get(ctx, key)
		switch {
		case errors.Is(err, bucket.ErrNotFound):
			return nil
		case err != nil:
			return err
		case failure != nil && tag == failedAt:
			return failure
		}
		r, err := parseRoot(key, data)
		if err != nil {
			return err
		}
		// A session deletes the manifests that it has superseded, so a failure only counts if the record stands.
		err = s.follow(ctx, r)
		if err == nil {
			return nil
		}
		failure = fmt.Errorf("follow %s: %w", key, err)
		failedAt = tag
	}
	return failure
}

func (s *scan) follow(ctx context.Context, r root) error {
	if r.session.Purged && len(r.references) == 0 {
		return s.Bucket.Put(ctx, s.endedKey(r.key), nil)
	}
	for i, ref := range r.references {
		// Were it named a second time, that use would stay as it is.
		movable := ref == r.rewritable && i == slices.Index(r.references, ref)
		err := s.use(ctx, ref, func(pack *object, share share) {
			pack.live += share.live
			pack.size = share.size
			pack.fixed = pack.fixed || !movable
			if !pack.worthRewriting() {
				pack.users = nil
			} else if !slices.Contains(pack.users, r.key) {
				pack.users = append(pack.users, r.key)
			}
		})
		if err != nil {
			return err
		}
	}
	if r.session.HostID != "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.awake[r.prefix()] = "after " + path.Base(string(r.session.Machine))
	}
	return nil
}

// use marks a manifest and its packs as used, and calls count, unless that is nil, for each pack that is a candidate.
func (s *scan) use(ctx context.Context, ref snapshot.Ref, count func(*object, share)) error {
	s.mu.Lock()
	shares, known := s.manifests[ref]
	if manifest := s.objects[string(ref)]; manifest != nil {
		manifest.used = true
	}
	s.mu.Unlock()
	if !known {
		m, err := s.vault.Load(ctx, ref)
		if err != nil {
			return err
		}
		shares = map[string]share{}
		for name, live := range m.Live() {
			shares[name] = share{live, m.Packs[name]}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.manifests) >= maxCached {
		clear(s.manifests)
	}
	s.manifests[ref] = shares
	for name, share := range shares {
		if pack := s.objects[name]; pack != nil {
			pack.used = true
			if count != nil {
				count(pack, share)
			}
		}
	}
	return nil
}

// findUnused returns what is unused, as [findings] holds it, and which of that is to be deleted now.
func (s *scan) findUnused(before map[string]string) (unused map[string]string, garbage []string) {
	unused = map[string]string{}
	growing := map[string]bool{}
	for key, o := range s.objects {
		if o.used {
			continue
		}
		machine, awake := s.awake[sessionPrefix(key)]
		switch was, seen := before[key]; {
		case !seen:
			unused[key] = machine
			growing[uploadPrefix(key)] = true
		case was == "":
			unused[key] = ""
			garbage = append(garbage, key)
		case awake && was == machine:
			unused[key] = was
		default:
			// Only now is it known that no pause needs it, so this counts as the first of two scans.
			unused[key] = ""
		}
	}
	// The upload of a template or a rescued disk has no owner to tell by, but it keeps adding packs.
	uploading := func(key string) bool { return !inPauseFolder(key) && growing[uploadPrefix(key)] }
	return unused, slices.DeleteFunc(garbage, uploading)
}

// inPauseFolder reports whether an object lies where a session's owner stores it.
func inPauseFolder(key string) bool {
	folder := path.Base(uploadPrefix(key))
	return sessionPrefix(key) != "" && slices.Contains([]string{"machine", "output", "volumes"}, folder)
}

// uploadPrefix returns what the manifests and packs of one writer share.
func uploadPrefix(key string) string { return path.Dir(path.Dir(key)) }

// sessionPrefix returns the prefix of the session that a key lies under, if there is one.
func sessionPrefix(key string) string {
	if parts := strings.SplitAfterN(key, "/", 5); len(parts) == 5 && parts[2] == "sessions/" {
		return strings.Join(parts[:4], "")
	}
	return ""
}
