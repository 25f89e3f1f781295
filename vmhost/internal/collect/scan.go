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

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const (
	// rereads is how often a scan follows a record that changes before its manifests can be read.
	rereads = 8
	// remembered is how many manifests a scan keeps in mind, since forks name the same ones.
	remembered = 1024
)

// scan is one reading of all that a tenant refers to.
type scan struct {
	*collector
	tenant string
	vault  *snapshot.Vault
	cursor string
	// handovers have been taken into account, and can go.
	handovers []string

	mu      sync.Mutex
	objects map[string]*object // the candidates, by key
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
	// Candidates come first. So one that a session's record lacks, when that has no owner, is no part of a pause to come.
	if err := s.chooseCandidates(ctx, last); err != nil {
		return nil, err
	}
	if len(s.objects) > 0 {
		err = s.readRoots(ctx)
	}
	if err == nil {
		err = s.readHandovers(ctx)
	}
	return s, err
}

// keys yields the tenant's keys that follow after, but for its audit trail, which refers to nothing and soon outnumbers the rest.
func (s *scan) keys(ctx context.Context, after string) iter.Seq2[string, error] {
	prefix := tenantPrefix(s.tenant)
	return func(yield func(string, error) bool) {
		for key, err := range bucket.Keys(ctx, s.Bucket, prefix, after) {
			if strings.HasPrefix(key, prefix+"audit/") {
				bucket.Keys(ctx, s.Bucket, prefix, prefix+"audit0")(yield) // '0' follows '/'
				return
			} else if !yield(key, err) {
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
		if s.cursor = key; isCandidate(s.tenant, key) {
			s.objects[key] = &object{}
		}
	}
	s.cursor = ""
	return nil
}

func (s *scan) readRoots(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(inFlight + 1)
	group.Go(func() error {
		// Both listings are in the order of session ids, so one pass through each is enough.
		nextEnded, stop := iter.Pull2(bucket.Keys(ctx, s.Bucket, ownPrefix(s.tenant)+"ended/", ""))
		defer stop()
		ended, more := "", true
		for key, err := range s.keys(ctx, "") {
			_, kind, ok := isRoot(key)
			for ok && kind == "sessions" && err == nil && more && ended < s.endedKey(key) {
				ended, err, more = nextEnded()
			}
			if err != nil {
				return err
			}
			if ok && (kind != "sessions" || ended != s.endedKey(key)) {
				group.Go(func() error { return s.readRoot(ctx, key) })
			}
		}
		return nil
	})
	return group.Wait()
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
		if err = s.follow(ctx, r); err == nil {
			return nil
		}
		failure, failedAt = fmt.Errorf("follow %s: %w", key, err), tag
	}
	return failure
}

func (s *scan) follow(ctx context.Context, r root) error {
	refs, rewritable := r.references(), r.rewritable()
	if r.isSession() && r.fields["purged"] == true && len(refs) == 0 {
		return s.Bucket.Put(ctx, s.endedKey(r.key), nil)
	}
	for _, ref := range refs {
		// Were it named a second time, that use would stay as it is.
		movable := ref == rewritable
		if movable {
			rewritable = ""
		}
		err := s.use(ctx, ref, func(pack *object, share share) {
			pack.live, pack.size, pack.fixed = pack.live+share.live, share.size, pack.fixed || !movable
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
	if r.isSession() && r.text("owner") != "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.awake[r.prefix()] = "after " + path.Base(r.text("machine"))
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
	if len(s.manifests) >= remembered {
		clear(s.manifests)
	}
	s.manifests[ref] = shares
	for name, share := range shares {
		if pack := s.objects[name]; pack != nil {
			if pack.used = true; count != nil {
				count(pack, share)
			}
		}
	}
	return nil
}

// judge returns what is unused, as [findings] holds it, and which of that is to be deleted now.
func (s *scan) judge(before map[string]string) (unused map[string]string, doomed []string) {
	unused = map[string]string{}
	growing := map[string]bool{}
	for key, o := range s.objects {
		if o.used {
			continue
		}
		machine, awake := s.awake[sessionPrefix(key)]
		switch was, seen := before[key]; {
		case !seen:
			unused[key], growing[uploadPrefix(key)] = machine, true
		case was == "":
			unused[key], doomed = "", append(doomed, key)
		case awake && was == machine:
			unused[key] = was
		default:
			// Only now is it known that no pause needs it, so this counts as the first of two scans.
			unused[key] = ""
		}
	}
	// The upload of a template or a rescued disk has no owner to tell by, but it keeps adding packs.
	return unused, slices.DeleteFunc(doomed, func(key string) bool { return !ofAPause(key) && growing[uploadPrefix(key)] })
}

// ofAPause reports whether an object lies where a session's owner stores it.
func ofAPause(key string) bool {
	return sessionPrefix(key) != "" && slices.Contains([]string{"machine", "output", "volumes"}, path.Base(uploadPrefix(key)))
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
