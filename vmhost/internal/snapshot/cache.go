package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// CachePacks keeps a copy of each tenant's pack that is written or read, encrypted as it is, in packs-v1
// below the folder cache, whose size package hostcache limits. It must be called before [Store.Tenant].
func (s *Store) CachePacks(cache string) { s.cache = packCache(filepath.Join(cache, "packs-v1")) }

// packCache is a folder, or empty for none. Nothing in it is trusted, so
// copies are neither synced nor locked, and no failure of it matters.
type packCache string

func (c packCache) path(name string) string {
	sum := sha256.Sum256([]byte(name))
	return filepath.Join(string(c), hex.EncodeToString(sum[:]))
}

func (c packCache) get(name string) (pack []byte, found bool) {
	if c == "" {
		return nil, false
	}
	pack, err := os.ReadFile(c.path(name))
	_ = os.Chtimes(c.path(name), time.Time{}, time.Now()) // the time of its last use
	return pack, err == nil
}

func (c packCache) add(name string, pack []byte) {
	if c == "" {
		return
	}
	_ = os.MkdirAll(string(c), 0o700) // or the write fails
	if os.WriteFile(c.path(name), pack, 0o600) != nil {
		c.drop(name)
	}
}

func (c packCache) drop(name string) {
	if c != "" {
		_ = os.Remove(c.path(name))
	}
}

// withPack calls use with a pack's bytes, which are nil if there is no name. If use finds
// a cached copy damaged, that is dropped and use is called again, with the bucket's.
func (v *Vault) withPack(ctx context.Context, name string, use func(pack []byte) error) error {
	if name == "" {
		return use(nil)
	}
	if pack, found := v.cache.get(name); found {
		if err := use(pack); !errors.Is(err, protocol.ErrSnapshotDamaged) {
			return err
		}
		v.cache.drop(name)
	}
	pack, err := v.fetch(ctx, name)
	if err != nil {
		return err
	}
	if err := use(pack); err != nil {
		return err
	}
	v.cache.add(name, pack)
	return nil
}
