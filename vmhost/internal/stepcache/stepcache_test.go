//go:build linux

package stepcache

import (
	"crypto/rand"
	"io"
	"os"
	"testing"
	"time"
)

func keep(t *testing.T, c *Cache, key string, content []byte) (id string) {
	entry := c.Begin()
	defer entry.Close()
	_, _ = entry.Write(content)
	if err := entry.Keep(key); err != nil {
		t.Fatal(err)
	}
	return entry.ID
}

func has(c *Cache, key string) bool {
	_, found := c.Read(key, func(io.Reader) error { return nil })
	return found
}

func TestALayerIsItsTenantsAndIsNotUsedOnceDamaged(t *testing.T) {
	folder, scratch := t.TempDir(), t.TempDir()
	ours, theirs := Open(folder, scratch, "ours"), Open(folder, scratch, "theirs")
	layer := rand.Text()
	kept := keep(t, ours, "key", []byte(layer))
	var content []byte
	id, found := ours.Read("key", func(from io.Reader) (err error) {
		content, err = io.ReadAll(from)
		return err
	})
	if !found || id != kept || string(content) != layer || has(theirs, "key") {
		t.Errorf("it reads %q with the id %q, and another tenant finds it: %v", content, id, has(theirs, "key"))
	}
	packed, err := os.ReadFile(ours.path("key"))
	if err != nil {
		t.Fatal(err)
	}
	packed[len(packed)-8] ^= 1
	if err := os.WriteFile(ours.path("key"), packed, 0o600); err != nil || has(ours, "key") {
		t.Errorf("a damaged layer is found (%v)", err)
	}
}

func TestALayerThatIsNotKeptIsInNoFile(t *testing.T) {
	folder := t.TempDir()
	entry := Open(folder, folder, "ours").Begin()
	defer entry.Close()
	_, _ = entry.Write([]byte("a secret"))
	if files, err := os.ReadDir(folder); err != nil || len(files) > 0 {
		t.Errorf("the cache has %v (%v)", files, err)
	}
}

func TestATenantPastItsShareLosesOnlyItsOwnLeastUsed(t *testing.T) {
	folder, scratch := t.TempDir(), t.TempDir()
	ours, theirs := Open(folder, scratch, "ours"), Open(folder, scratch, "theirs")
	ours.maxBytes = 2500
	layer := make([]byte, 1000)
	_, _ = rand.Read(layer)
	for i, c := range []struct {
		*Cache
		key string
	}{{theirs, "oldest"}, {ours, "used"}, {ours, "unused"}} {
		keep(t, c.Cache, c.key, layer)
		if err := os.Chtimes(c.path(c.key), time.Time{}, time.Unix(int64(i+1), 0)); err != nil {
			t.Fatal(err)
		}
	}
	has(ours, "used")
	keep(t, ours, "new", layer)
	if !has(theirs, "oldest") || !has(ours, "used") || has(ours, "unused") || !has(ours, "new") {
		files, _ := os.ReadDir(ours.folder)
		t.Errorf("the cache has %v", files)
	}
}
