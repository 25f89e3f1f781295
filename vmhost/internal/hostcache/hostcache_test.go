//go:build linux

package hostcache

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

const mib = 1 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fill writes a file of 1 GiB that takes 1 MiB of disk.
func fill(t *testing.T, path string) {
	t.Helper()
	data := make([]byte, mib)
	rand.Read(data)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, data, 0o600))
	must(t, os.Truncate(path, 1<<30))
}

func age(t *testing.T, path string, hours time.Duration) {
	t.Helper()
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-hours*time.Hour)))
}

// newCache returns a cache and its three entries, the least recently used first.
func newCache(t *testing.T) (cache string, entries []string) {
	cache = t.TempDir()
	entries = []string{
		filepath.Join(cache, "volumes-v1", "v"),
		filepath.Join(cache, "sets-v1", "s"),
		filepath.Join(cache, "packs-v1", "p"),
	}
	fill(t, entries[0])
	fill(t, filepath.Join(entries[1], "memory"))
	fill(t, entries[2])
	for i, entry := range entries {
		age(t, entry, time.Duration(9-i))
	}
	return cache, entries
}

func wantAfterTrim(t *testing.T, cache string, limit int64, want ...string) {
	t.Helper()
	stopped, stop := context.WithCancel(t.Context())
	stop()
	Keep(stopped, cache, limit, slog.New(slog.DiscardHandler))
	got, err := filepath.Glob(filepath.Join(cache, "*", "*"))
	must(t, err)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Fatalf("within %d bytes the cache has %v, want %v", limit, got, want)
	}
}

func TestLeastRecentlyUsedGoFirstAndHolesAreFree(t *testing.T) {
	cache, entries := newCache(t)
	wantAfterTrim(t, cache, 4*mib, slices.Clone(entries)...)
	wantAfterTrim(t, cache, 5*mib/2, entries[1], entries[2])
	wantAfterTrim(t, cache, 3*mib/2, entries[2])
	if _, err := Hold(entries[1]); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("holding what has gone: %v", err)
	}
}

// An flock belongs to an open file, so these holders stand for other processes.
func TestEntryStaysUntilItsLastHolderLetsGo(t *testing.T) {
	cache, entries := newCache(t)
	first, err := Hold(entries[1])
	must(t, err)
	second, err := Hold(entries[1])
	must(t, err)
	first()
	age(t, entries[1], 20)
	wantAfterTrim(t, cache, 0, entries[1])
	second()
	age(t, entries[1], 20)
	wantAfterTrim(t, cache, 0)
}

func TestHoldingCountsAsUse(t *testing.T) {
	cache, entries := newCache(t)
	release, err := Hold(entries[0])
	must(t, err)
	release()
	wantAfterTrim(t, cache, 3*mib/2, entries[0])
}

func TestWhatIsBeingWrittenStaysAndWhatWasBeingRemovedGoes(t *testing.T) {
	cache := t.TempDir()
	draft := filepath.Join(cache, "packs-v1", ".draft")
	fresh := filepath.Join(cache, "packs-v1", "new")
	other := filepath.Join(cache, "images", "default")
	for _, path := range []string{draft, fresh, other, filepath.Join(cache, removedFolder, "x", "memory")} {
		fill(t, path)
	}
	age(t, draft, 1)
	age(t, other, 1)
	wantAfterTrim(t, cache, 0, draft, fresh, other)
}
