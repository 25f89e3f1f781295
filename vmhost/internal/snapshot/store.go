// Package snapshot keeps sets of sparse files in the bucket: compressed,
// encrypted, and sharing what has not changed with the set before.
//
// Packs are written first and the manifest after them, so a [Ref] that someone
// holds always names a complete snapshot. docs/internals/storage.md has the format.
package snapshot

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
)

// header starts every encrypted object: a mark, and the format's version.
const header = "BERTH\x00\x00\x01"

// Store holds the keys to a bucket.
type Store struct {
	bucket     bucket.Bucket
	masterKeys masterKeys
	shared     *Vault
	tagged     bool
	cache      packCache
	tenants    sync.Map // of *tenantKey, by name
}

// Open takes one master key, or several on lines of their own, of which the first seals
// what is new. It fails if none of them is the one that the bucket's keys are sealed with.
func Open(ctx context.Context, b bucket.Bucket, masterKey []byte) (*Store, error) {
	s := &Store{bucket: b, masterKeys: parseMasterKeys(masterKey)}
	sealed, err := s.fetchKey(ctx, sharedKey, taggedHeader)
	if err != nil {
		return nil, err
	}
	s.shared, err = s.openVault(sharedKey, sealed)
	if errors.Is(err, protocol.ErrSnapshotDamaged) {
		return nil, errors.New("the master key is not the one that this bucket's keys are sealed with: " +
			"every vmhost needs a copy of the same master key file, " +
			"and an old key must stay in it until `berth rekey` has finished")
	}
	if err != nil {
		return nil, err
	}
	s.tagged = keyHeader(sharedKey, sealed) == taggedHeader
	return s, nil
}

// ErrUnused is what [OpenUsed] says of a new bucket.
var ErrUnused = errors.New("no vmhost has used this bucket, so it holds no keys")

// OpenUsed is [Open] for a bucket that must have its keys already.
func OpenUsed(ctx context.Context, b bucket.Bucket, masterKey []byte) (*Store, error) {
	_, err := readKey(ctx, b, sharedKey)
	if errors.Is(err, bucket.ErrNotFound) {
		return nil, ErrUnused
	}
	if err != nil {
		return nil, err
	}
	return Open(ctx, b, masterKey)
}

// Shared returns the vault of what belongs to no tenant.
func (s *Store) Shared() *Vault { return s.shared }

// Tenant returns the tenant's vault, and makes its key on first use. A key that is gone is never replaced.
func (s *Store) Tenant(ctx context.Context, tenant string) (*Vault, error) {
	entry, _ := s.tenants.LoadOrStore(tenant, &tenantKey{fetching: make(chan struct{}, 1)})
	key := entry.(*tenantKey)
	if vault := key.vault.Load(); vault != nil {
		return vault, nil
	}
	select {
	case key.fetching <- struct{}{}:
		defer func() { <-key.fetching }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if vault := key.vault.Load(); vault != nil {
		return vault, nil
	}
	sealed, err := s.fetchKey(ctx, tenantKeys+tenant, header)
	if err != nil {
		return nil, err
	}
	vault, err := s.openVault(tenantKeys+tenant, sealed)
	if err != nil {
		return nil, err
	}
	vault.cache = s.cache
	key.vault.Store(vault)
	return vault, nil
}

// tenantKey is fetched by one caller at a time, or a tenant's first requests would all contend to make it.
type tenantKey struct {
	fetching chan struct{}
	vault    atomic.Pointer[Vault]
}

// fetchKey returns a sealed key. If there never was one it makes one, with that header.
func (s *Store) fetchKey(ctx context.Context, name, header string) ([]byte, error) {
	sealed, err := readKey(ctx, s.bucket, name)
	if errors.Is(err, ErrMissingKey) {
		return nil, err
	}
	if errors.Is(err, bucket.ErrNotFound) {
		key := make([]byte, 32)
		rand.Read(key)
		sealed = s.masterKeys[0].seal(header, name, key)
		_, err = s.bucket.Swap(ctx, name, "", sealed)
		if errors.Is(err, bucket.ErrConflict) {
			sealed, _, err = s.bucket.Get(ctx, name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("fetch key %s: %w", name, err)
	}
	return sealed, nil
}

func (s *Store) openVault(name string, sealed []byte) (*Vault, error) {
	key, _, err := s.masterKeys.unseal(name, sealed)
	if err != nil {
		return nil, err
	}
	return &Vault{bucket: s.bucket, key: key}, nil
}

// Vault reads and writes snapshots under one key.
type Vault struct {
	bucket bucket.Bucket
	key    []byte
	cache  packCache
}

// cipher gives each object a key of its own, so none can stand in for another.
func (v *Vault) cipher(name string) cipher.AEAD {
	key, err := hkdf.Key(sha256.New, v.key, nil, name, 32)
	if err != nil {
		panic(err) // only for a length that SHA-256 cannot give
	}
	block, _ := aes.NewCipher(key)                 // 32 bytes is a valid size
	aead, _ := cipher.NewGCMWithRandomNonce(block) // and this is an AES block
	return aead
}

// Derive returns 32 bytes for a purpose, which are the same on every host and reveal nothing of the key.
func (v *Vault) Derive(purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, v.key, []byte("derive"), purpose, 32) // a length that SHA-256 can give
	return key
}

// Seal encrypts a small value so that only Unseal with the same name opens it.
func (v *Vault) Seal(name string, plain []byte) []byte { return v.seal(header, name, plain) }

func (v *Vault) seal(header, name string, plain []byte) []byte {
	return v.cipher(name).Seal([]byte(header), nil, plain, []byte(header))
}

func (v *Vault) Unseal(name string, sealed []byte) ([]byte, error) {
	if err := checkHeader(name, sealed); err != nil {
		return nil, err
	}
	return v.open(header, name, sealed)
}

// open takes an object that starts with header.
func (v *Vault) open(header, name string, sealed []byte) ([]byte, error) {
	plain, err := v.cipher(name).Open(nil, nil, sealed[len(header):], []byte(header))
	if err != nil {
		return nil, damaged(name, "fails its integrity check")
	}
	return plain, nil
}

func checkHeader(name string, object []byte) error {
	const mark = len(header) - 1
	switch {
	case len(object) < len(header) || string(object[:mark]) != header[:mark]:
		return damaged(name, "does not start with Berth's header")
	case object[mark] != header[mark]:
		return layout.LaterVersion(name, int(object[mark]), int(header[mark]))
	}
	return nil
}

// fetch returns a pack.
func (v *Vault) fetch(ctx context.Context, name string) ([]byte, error) {
	object, err := v.get(ctx, name)
	if err != nil {
		return nil, err
	}
	return object, checkHeader(name, object)
}

func (v *Vault) get(ctx context.Context, name string) ([]byte, error) {
	object, _, err := v.bucket.Get(ctx, name)
	if errors.Is(err, bucket.ErrNotFound) {
		return nil, damaged(name, "is missing")
	}
	if err != nil {
		return nil, fmt.Errorf("fetch %s: %w", name, err)
	}
	return object, nil
}

func damaged(name, how string) error {
	return protocol.ErrSnapshotDamaged.Errorf("the snapshot is damaged, and is left in place: %s %s", name, how)
}
