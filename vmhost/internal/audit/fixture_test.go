package audit

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const tenant = "acme"

var errBucket = errors.New("the bucket is failing, as scripted")

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// link is one host's way to the bucket.
type link struct {
	bucket.Bucket
	// While down, writes fail. While mute, they succeed and seem to fail.
	down, mute    atomic.Bool
	reads, writes atomic.Int64
}

func (l *link) write(do func() error) error {
	l.writes.Add(1)
	if l.down.Load() {
		return errBucket
	}
	if err := do(); !l.mute.Load() {
		return err
	}
	return errBucket
}

func (l *link) Put(ctx context.Context, key string, data []byte) error {
	return l.write(func() error { return l.Bucket.Put(ctx, key, data) })
}

func (l *link) Swap(ctx context.Context, key string, old bucket.ETag, data []byte) (tag bucket.ETag, err error) {
	err = l.write(func() error {
		tag, err = l.Bucket.Swap(ctx, key, old, data)
		return err
	})
	return tag, err
}

func (l *link) Get(ctx context.Context, key string) ([]byte, bucket.ETag, error) {
	l.reads.Add(1)
	return l.Bucket.Get(ctx, key)
}

func (l *link) List(ctx context.Context, prefix, after string, limit int) ([]string, error) {
	keys, err := l.Bucket.List(ctx, prefix, after, limit)
	l.reads.Add(1 + int64(len(keys)))
	return keys, err
}

type host struct {
	*Trail
	*link
	t *testing.T
}

func newBucket(t *testing.T) bucket.Bucket {
	b, err := bucket.Open(t.Context(), t.TempDir())
	check(t, err)
	return b
}

func newHost(t *testing.T, b bucket.Bucket, name string, config Config) host {
	snapshots, err := snapshot.Open(t.Context(), b, make([]byte, 32))
	check(t, err)
	l := &link{Bucket: b}
	log := slog.New(slog.DiscardHandler)
	env := Environment{Bucket: l, Snapshots: snapshots, HostID: name, HostName: name, Log: log}
	return host{New(config, env), l, t}
}

// run returns what stops the host.
func (h host) run() (stop func()) {
	ctx, cancel := context.WithCancel(h.t.Context())
	var running sync.WaitGroup
	running.Go(func() { h.Run(ctx) })
	h.t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

// note records a file event for each name, a moment apart.
func (h host) note(session string, names ...string) {
	for _, name := range names {
		time.Sleep(time.Millisecond)
		h.Record(protocol.AuditEvent{
			Kind: protocol.AuditFile, Tenant: tenant, Session: session, Owner: "owner-of-" + session, Name: name,
		})
	}
}

// settle is one round of Run.
func (h host) settle() error {
	storeErr := h.storeAll(h.t.Context(), false)
	feedErr := h.feedAll(h.t.Context())
	return errors.Join(storeErr, feedErr)
}

func (h host) trail(filter Filter, limit int) (events []protocol.AuditEvent) {
	h.t.Helper()
	for cursor := ""; ; {
		page, err := h.Page(h.t.Context(), tenant, filter, cursor, limit)
		check(h.t, err)
		if len(page.Events) > limit {
			h.t.Fatalf("a page of at most %d has %d events", limit, len(page.Events))
		}
		events = append(events, page.Events...)
		cursor = page.NextCursor
		if cursor == "" {
			return events
		}
	}
}

// streamed returns what the tenant's stream has by now, and the cursor after it.
func (h host) streamed(filter Filter, cursor string) (events []protocol.AuditEvent, next string) {
	h.t.Helper()
	stream, err := h.Follow(h.t.Context(), tenant, filter, cursor)
	check(h.t, err)
	defer stream.Close()
	for next != stream.Cursor() {
		next = stream.Cursor()
		more, err := stream.Next(h.t.Context())
		check(h.t, err)
		events = append(events, more...)
	}
	return events, next
}

func (h host) keys(prefix string) []string {
	keys, err := h.Bucket.List(h.t.Context(), prefix, "", 10_000)
	check(h.t, err)
	return keys
}

func wantNames(t *testing.T, events []protocol.AuditEvent, want ...string) {
	t.Helper()
	var got []string
	for _, event := range events {
		got = append(got, event.Name)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got the events %q, want %q", got, want)
	}
}
