//go:build linux

// Package stepcache keeps the layers of builds on a host's disk, apart for each tenant. It is only a cache: no
// failure of it fails a build. Package hostcache removes the entries that are old, or for which there is no room.
package stepcache

import (
	"bufio"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/berth-sh/berth/vmhost/internal/hostcache"
)

// What one tenant may have on one host. Past either, its least recently used entries go.
const (
	maxTenantBytes   = 8 << 30
	maxTenantEntries = 4096
)

// Cache is one tenant's part of a host's cache.
type Cache struct {
	folder, prefix, scratch string
	maxBytes                int64
}

// Open takes the folder of the host's cache, and a scratch folder on the same file system.
func Open(hostCache, scratch, tenant string) *Cache {
	return &Cache{
		folder: filepath.Join(hostCache, hostcache.StepsFolder), prefix: Key(tenant)[:32] + "-", scratch: scratch,
		maxBytes: maxTenantBytes,
	}
}

// Key identifies values, which must have a form in JSON.
func Key(values ...any) string {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(values); err != nil {
		panic(err)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (c *Cache) path(key string) string { return filepath.Join(c.folder, c.prefix+key) }

// Read gives use a layer, and returns the id that it was written with. Unless found, nothing that use has read
// may be kept.
func (c *Cache) Read(key string, use func(layer io.Reader) error) (id string, found bool) {
	release, err := hostcache.Hold(c.path(key))
	if err != nil {
		return "", false
	}
	defer release()
	file, err := os.Open(c.path(key))
	if err != nil {
		return "", false
	}
	defer file.Close()
	unpacked, err := zstd.NewReader(file)
	if err != nil {
		return "", false
	}
	defer unpacked.Close()
	content := bufio.NewReader(unpacked)
	line, err := content.ReadSlice('\n')
	id = strings.TrimSpace(string(line))
	if err != nil || use(content) != nil {
		return "", false
	}
	_, err = io.Copy(io.Discard, content) // as far as the checksum
	return id, err == nil
}

// Entry is a layer that is being written. Until Keep, it is in no file that has a name.
type Entry struct {
	// ID is that of no other entry, even of the same key: no two runs of a step need give the same files.
	ID string

	cache  *Cache
	file   *os.File
	packer *zstd.Encoder
	size   int64
	err    error
}

// Begin starts an entry, which the caller closes.
func (c *Cache) Begin() *Entry {
	e := &Entry{ID: rand.Text(), cache: c}
	e.file, e.err = os.CreateTemp(c.scratch, "layer-")
	if e.err == nil {
		e.err = os.Remove(e.file.Name())
	}
	if e.err == nil {
		e.packer, e.err = zstd.NewWriter(e.file, zstd.WithEncoderLevel(zstd.SpeedFastest))
	}
	fmt.Fprintln(e, e.ID)
	return e
}

// Write never fails. Keep reports what went wrong.
func (e *Entry) Write(p []byte) (int, error) {
	e.size += int64(len(p))
	if e.size > e.cache.maxBytes {
		e.err = errors.New("the layer is larger than a tenant's share of the cache")
	}
	if e.err == nil {
		_, e.err = e.packer.Write(p)
	}
	return len(p), nil
}

// Keep puts the entry in the cache, in place of any other of the key.
func (e *Entry) Keep(key string) error {
	if e.err != nil {
		return e.err
	}
	if err := e.packer.Close(); err != nil {
		return err
	}
	if _, err := e.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	named, err := os.CreateTemp(e.cache.scratch, "layer-")
	if err != nil {
		return err
	}
	defer os.Remove(named.Name())
	defer named.Close()
	if _, err := io.Copy(named, e.file); err != nil {
		return err
	}
	if err := os.MkdirAll(e.cache.folder, 0o700); err != nil {
		return err
	}
	if err := os.Rename(named.Name(), e.cache.path(key)); err != nil {
		return err
	}
	return e.cache.trim()
}

// Close frees what has not been kept.
func (e *Entry) Close() {
	if e.packer != nil {
		_ = e.packer.Close()
	}
	_ = e.file.Close()
}

// Remove drops an entry, if there is one.
func (c *Cache) Remove(key string) { _ = os.Remove(c.path(key)) }

// trim holds the tenant to its share. Whoever is reading an entry can finish.
func (c *Cache) trim() error {
	all, err := os.ReadDir(c.folder)
	var own []fs.FileInfo
	for _, entry := range all {
		if !strings.HasPrefix(entry.Name(), c.prefix) {
			continue
		}
		if info, err := entry.Info(); err == nil {
			own = append(own, info)
		}
	}
	slices.SortFunc(own, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for i, info := range own {
		total += info.Size()
		if total > c.maxBytes || i >= maxTenantEntries {
			_ = os.Remove(filepath.Join(c.folder, info.Name())) // or the next trim does
		}
	}
	return err
}
