package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	keysFolder = "keys/"
	sharedKey  = keysFolder + "shared"
	tenantKeys = keysFolder + "tenants/"
)

// masterKeys are the keys that may seal what is under keys/. The first is the current one.
type masterKeys []*Vault

func parseMasterKeys(lines []byte) (m masterKeys) {
	for line := range bytes.SplitSeq(bytes.TrimSpace(lines), []byte("\n")) {
		if key := bytes.TrimSpace(line); len(key) > 0 || m == nil {
			m = append(m, &Vault{key: key})
		}
	}
	return m
}

// unseal also returns the master key that opened the object.
func (m masterKeys) unseal(name string, sealed []byte) (plain []byte, master *Vault, err error) {
	expected := keyHeader(name, sealed)
	if expected == header {
		if err := checkHeader(name, sealed); err != nil {
			return nil, nil, err
		}
	}
	for _, master := range m {
		if plain, err := master.open(expected, name, sealed); err == nil {
			return plain, master, nil
		}
	}
	return nil, nil, protocol.ErrSnapshotDamaged.Errorf(
		"%s is damaged, or sealed with a master key that this host's key file lacks", name)
}

// Tenants yields the name of every tenant that has a key, and so may have stored something.
func (s *Store) Tenants(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for key, err := range bucket.Keys(ctx, s.bucket, tenantKeys, "") {
			if !yield(strings.TrimPrefix(key, tenantKeys), err) {
				return
			}
		}
	}
}

// Rekey seals every key in the bucket with the first of the master keys, which are given as to [Open].
// The keys themselves stay the same, so it can run beside hosts, and be interrupted and repeated.
// It returns how many keys it sealed anew, and how many there are.
func Rekey(ctx context.Context, b bucket.Bucket, masterKey []byte) (resealed, total int, err error) {
	s, err := OpenUsed(ctx, b, masterKey)
	if err != nil {
		return 0, 0, err
	}
	reseal := func(name string) error {
		changed, err := s.reseal(ctx, name)
		total++
		if changed {
			resealed++
		}
		return err
	}
	for name, err := range bucket.Keys(ctx, b, keysFolder, "") {
		if err == nil && name != sharedKey {
			err = reseal(name)
		}
		if err != nil {
			return resealed, total, err
		}
	}
	// This one comes last, so that a host refuses to start without the old key for as long as anything needs it.
	err = reseal(sharedKey)
	return resealed, total, err
}

func (s *Store) reseal(ctx context.Context, name string) (changed bool, err error) {
	sealed, tag, err := s.bucket.Get(ctx, name)
	if err != nil {
		return false, err
	}
	key, master, err := s.masterKeys.unseal(name, sealed)
	if err != nil || master == s.masterKeys[0] {
		return false, err
	}
	sealed = s.masterKeys[0].seal(keyHeader(name, sealed), name, key)
	if _, err := s.bucket.Swap(ctx, name, tag, sealed); err != nil {
		return false, fmt.Errorf("seal %s anew: %w", name, err)
	}
	return true, nil
}
