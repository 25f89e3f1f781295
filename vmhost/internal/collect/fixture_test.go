//go:build linux

package collect

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	tenant = "acme"
	grace  = time.Hour
	block  = snapshot.BlockSize
)

var (
	masterKey = []byte("a master key for these tests only")
	errOutage = errors.New("the bucket is down")
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// noise returns bytes that do not compress, the same for the same seed.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// hooked is the collector's way to the bucket. It calls before, unless that is nil, one call at a time.
type hooked struct {
	bucket.Bucket
	mu     sync.Mutex
	before func(verb, key string) error
}

func (h *hooked) hook(verb, key string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.before == nil {
		return nil
	}
	return h.before(verb, key)
}

func (h *hooked) Get(ctx context.Context, key string) ([]byte, bucket.ETag, error) {
	if err := h.hook("get", key); err != nil {
		return nil, "", err
	}
	return h.Bucket.Get(ctx, key)
}

func (h *hooked) List(ctx context.Context, prefix, after string, limit int) ([]string, error) {
	if err := h.hook("list", prefix); err != nil {
		return nil, err
	}
	return h.Bucket.List(ctx, prefix, after, limit)
}

// write calls the hook afterwards too, since a write that fails may have happened.
func (h *hooked) write(verb, key string, do func() error) error {
	err := h.hook(verb, key)
	if err == nil {
		err = do()
	}
	if err == nil {
		err = h.hook("after "+verb, key)
	}
	return err
}

func (h *hooked) Put(ctx context.Context, key string, data []byte) error {
	return h.write("put", key, func() error { return h.Bucket.Put(ctx, key, data) })
}

func (h *hooked) Delete(ctx context.Context, key string) error {
	return h.write("delete", key, func() error { return h.Bucket.Delete(ctx, key) })
}

func (h *hooked) Swap(ctx context.Context, key string, old bucket.ETag, data []byte) (tag bucket.ETag, err error) {
	err = h.write("swap", key, func() (err error) {
		tag, err = h.Bucket.Swap(ctx, key, old, data)
		return err
	})
	return tag, err
}

type fields = map[string]any

// world is a folder bucket, sessions that use it as a host's do, and a clock.
type world struct {
	*testing.T
	dir    string
	bucket bucket.Bucket
	vault  *snapshot.Vault
	hooks  *hooked
	store  *snapshot.Store // the collector's
	graces atomic.Int64
	window int
}

func newWorld(t *testing.T) *world { return openWorld(t, t.TempDir()) }

func openWorld(t *testing.T, dir string) *world {
	folder, err := bucket.Open(t.Context(), dir)
	must(t, err)
	w := &world{T: t, dir: dir, bucket: NoteHandovers(folder), window: 1000}
	w.hooks = &hooked{Bucket: w.bucket}
	hosts, err := snapshot.Open(t.Context(), w.bucket, masterKey)
	must(t, err)
	w.vault, err = hosts.Tenant(t.Context(), tenant)
	must(t, err)
	w.store, err = snapshot.Open(t.Context(), w.hooks, masterKey)
	must(t, err)
	return w
}

// collector returns one that knows nothing, as after a restart or on another host.
func (w *world) collector() *collector {
	return &collector{
		Environment: Environment{Bucket: w.hooks, Snapshots: w.store, Log: slog.New(slog.DiscardHandler)},
		grace:       grace, window: w.window,
		now: func() time.Time { return time.Unix(1e9, 0).Add(time.Duration(w.graces.Load()) * grace) },
	}
}

func (w *world) tryScan(ctx context.Context) error {
	w.graces.Add(1)
	return w.collector().collect(ctx, tenant)
}

// scans runs so many, a grace apart.
func (w *world) scans(n int) {
	w.Helper()
	for range n {
		must(w.T, w.tryScan(w.Context()))
	}
}

func session(id string) string { return tenantPrefix(tenant) + "sessions/" + id + "/" }

// upload stores a snapshot that nothing refers to yet.
func (w *world) upload(prefix string, parent *snapshot.Manifest, content []byte) *snapshot.Manifest {
	w.Helper()
	writer := w.vault.NewWriter(w.Context(), prefix, parent)
	must(w.T, writer.File("disk", int64(len(content)), nil).Write(0, content))
	m, err := writer.Commit(nil)
	must(w.T, err)
	return m
}

func (w *world) read(prefix string) (fields, bucket.ETag) {
	w.Helper()
	record := fields{"version": 1}
	data, tag, err := w.bucket.Get(w.Context(), prefix+"record")
	if !errors.Is(err, bucket.ErrNotFound) {
		must(w.T, err)
		must(w.T, json.Unmarshal(data, &record))
	}
	return record, tag
}

// set changes or makes a record. A nil value removes the field.
func (w *world) set(prefix string, changes fields) {
	w.Helper()
	for {
		record, tag := w.read(prefix)
		maps.Copy(record, changes)
		maps.DeleteFunc(record, func(_ string, value any) bool { return value == nil })
		data, err := json.Marshal(record)
		must(w.T, err)
		_, err = w.bucket.Swap(w.Context(), prefix+"record", tag, data)
		if !errors.Is(err, bucket.ErrConflict) {
			must(w.T, err)
			return
		}
	}
}

// machine returns the manifest that a record names, or nil.
func (w *world) machine(prefix string) *snapshot.Manifest {
	w.Helper()
	record, _ := w.read(prefix)
	ref, ok := record["machine"].(string)
	if !ok {
		return nil
	}
	m, err := w.vault.Load(w.Context(), snapshot.Ref(ref))
	must(w.T, err)
	return m
}

func (w *world) wake(id string) {
	w.set(session(id), fields{"id": id, "state": "running", "owner": "host"})
}

// beginPause wakes the session and uploads its content. The result writes the record.
func (w *world) beginPause(id string, content []byte) (commit func()) {
	w.wake(id)
	old := w.machine(session(id))
	m := w.upload(session(id)+"machine/", old, content)
	return func() {
		w.set(session(id), fields{"state": "paused", "owner": nil, "machine": m.Ref()})
		if record, _ := w.read(session(id)); old != nil && record["shared"] != true {
			must(w.T, old.Retire(w.Context(), func(string) bool { return true }, m))
		}
	}
}

func (w *world) pause(id string, content []byte) { w.beginPause(id, content)() }

func (w *world) fork(parent, id string) {
	w.set(session(parent), fields{"shared": true})
	record, _ := w.read(session(parent))
	w.set(session(id), fields{"id": id, "state": "paused", "shared": true, "machine": record["machine"]})
}

// end deletes a session that is shared, which removes nothing itself.
func (w *world) end(id string) {
	w.set(session(id), fields{"state": "terminated", "owner": nil, "machine": nil})
}

func (w *world) wantContent(prefix string, want []byte) {
	w.Helper()
	m := w.machine(prefix)
	got := make(snapshot.Buffer, m.Sizes()["disk"])
	must(w.T, m.Extract(w.Context(), map[string]io.WriterAt{"disk": got}))
	if !bytes.Equal(got, want) {
		w.Fatalf("%s does not hold what was stored", prefix)
	}
}

func (w *world) keys(prefix string) []string {
	w.Helper()
	keys, err := w.bucket.List(w.Context(), prefix, "", 10000)
	must(w.T, err)
	return keys
}

// stored returns the tenant's manifests and packs.
func (w *world) stored() []string {
	return slices.DeleteFunc(w.keys(tenantPrefix(tenant)), func(key string) bool { return !isCandidate(tenant, key) })
}

// wantOnly checks that the tenant has these manifests and their packs, and no others.
func (w *world) wantOnly(manifests ...*snapshot.Manifest) {
	w.Helper()
	var want []string
	for _, m := range manifests {
		want = slices.AppendSeq(append(want, string(m.Ref())), maps.Keys(m.Packs))
	}
	slices.Sort(want)
	if got := w.stored(); !slices.Equal(got, slices.Compact(want)) {
		w.Fatalf("the bucket has %q, want %q", got, slices.Compact(want))
	}
}
