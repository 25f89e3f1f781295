package snapshot

import (
	"bytes"
	"cmp"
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

	// taggedHeader starts the shared key of a bucket whose records all have tags. It is authenticated
	// with the key, and a release that writes no tags cannot read it, and so stays off the bucket.
	taggedHeader = "BERTH\x00\x00\x02"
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
		changed, err := s.reseal(ctx, name, "", s.masterKeys[0])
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
	// A key that is restored later needs the master key that it was sealed with.
	if err := CheckKeys(ctx, b); err != nil {
		return resealed, total, err
	}
	// This one comes last, so that a host refuses to start without the old key for as long as anything needs it.
	err = reseal(sharedKey)
	return resealed, total, err
}

// reseal gives a sealed key either another header or another master key, and keeps the one that is not given.
func (s *Store) reseal(ctx context.Context, name, header string, master *Vault) (changed bool, err error) {
	sealed, tag, err := s.bucket.Get(ctx, name)
	if err != nil {
		return false, err
	}
	key, oldMaster, err := s.masterKeys.unseal(name, sealed)
	oldHeader := keyHeader(name, sealed)
	if err != nil || master == oldMaster || header == oldHeader {
		return false, err
	}
	sealed = cmp.Or(master, oldMaster).seal(cmp.Or(header, oldHeader), name, key)
	if _, err := s.bucket.Swap(ctx, name, tag, sealed); err != nil {
		return false, fmt.Errorf("seal %s anew: %w", name, err)
	}
	return true, nil
}

// keyHeader returns the header that an object under keys/ must be opened with.
func keyHeader(name string, sealed []byte) string {
	if name == sharedKey && bytes.HasPrefix(sealed, []byte(taggedHeader)) {
		return taggedHeader
	}
	return header
}

func (s *Store) TagKey() []byte { return s.shared.Derive("record tags") }

// Tagged reports whether the bucket's records all had tags when it was opened.
func (s *Store) Tagged() bool { return s.tagged }

// MarkTagged notes in the bucket that its records all have tags.
func (s *Store) MarkTagged(ctx context.Context) error {
	// The key keeps its master key, which every host has even while a new one is being handed out.
	_, err := s.reseal(ctx, sharedKey, taggedHeader, nil)
	return err
}
