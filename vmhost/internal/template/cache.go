//go:build linux

package template

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// readable lets a VMM that runs as another user open a file that it is handed.
// The folders above it still keep everyone else out.
const readable = 0o644

// abandonedAfter is the age at which a half-made folder cannot belong to a live process.
const abandonedAfter = 6 * time.Hour

func (s *shelf) folder(digest string) string { return filepath.Join(s.cache, "sets-v1", digest) }

// cached returns the digest of the set that the cache knows by the name, building it if there is none.
func (s *shelf) cached(name string, build func(dir string) error) (string, error) {
	memo := filepath.Join(s.cache, "names-v1", name)
	if digest, _ := os.ReadFile(memo); protocol.ValidName(string(digest)) {
		if _, err := os.Stat(s.folder(string(digest))); err == nil {
			return string(digest), nil
		}
	}
	digest, err := s.add(build)
	if err != nil {
		return "", err
	}
	// A torn memo names no folder, and only costs another build.
	return digest, errors.Join(os.MkdirAll(filepath.Dir(memo), 0o700), os.WriteFile(memo, []byte(digest), 0o600))
}

// scratch makes a folder on the cache's file system, which the caller removes.
func (s *shelf) scratch() (string, error) {
	unfinished := filepath.Join(s.cache, "unfinished")
	if err := errors.Join(os.MkdirAll(unfinished, 0o700), os.MkdirAll(s.folder(""), 0o700)); err != nil {
		return "", err
	}
	removeOlder(unfinished, abandonedAfter)
	return os.MkdirTemp(unfinished, "")
}

// add moves the files that fill writes into the cache, whole or not at all.
func (s *shelf) add(fill func(dir string) error) (digest string, err error) {
	dir, err := s.scratch()
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	if err := fill(dir); err != nil {
		return "", err
	}
	if digest, err = digestFolder(dir, nil); err != nil {
		return "", err
	}
	if err := errors.Join(makeReadable(dir), eachFile(dir, func(_ string, _ int64, file *os.File) error { return file.Sync() })); err != nil {
		return "", err
	}
	// The cache spares a folder for a while after its time, which is time enough to hold it.
	if err := os.Chtimes(dir, time.Time{}, time.Now()); err != nil {
		return "", err
	}
	if err = os.Rename(dir, s.folder(digest)); errors.Is(err, fs.ErrExist) {
		if s.sound(digest) {
			return digest, nil
		}
		err = mend(s.folder(digest), dir)
	}
	if err != nil {
		return "", err
	}
	s.vouch(digest, fingerprint(s.folder(digest)))
	return digest, nil
}

// mend gives a damaged folder the files of a sound one. The folder itself stays, since others may hold it.
func mend(damaged, sound string) error {
	entries, err := os.ReadDir(damaged)
	for _, entry := range entries {
		if _, stray := os.Stat(filepath.Join(sound, entry.Name())); stray != nil {
			err = errors.Join(err, os.RemoveAll(filepath.Join(damaged, entry.Name())))
		}
	}
	return errors.Join(err, eachFile(sound, func(name string, _ int64, file *os.File) error {
		return os.Rename(file.Name(), filepath.Join(damaged, name))
	}))
}

func removeOlder(dir string, age time.Duration) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > age {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name())) // the next call tries again
		}
	}
}

func makeReadable(dir string) error {
	return eachFile(dir, func(_ string, _ int64, file *os.File) error { return file.Chmod(readable) })
}

// digestFolder hashes names, sizes and pages that are not zero, so holes make no difference.
// What it reads also goes to the writer, unless that is nil.
func digestFolder(dir string, to *snapshot.Writer) (string, error) {
	hash := sha256.New()
	err := eachFile(dir, func(name string, size int64, file *os.File) error {
		fmt.Fprintf(hash, "%s %d\n", name, size)
		store := func(int64, []byte) error { return nil }
		if to != nil {
			store = to.File(name, size, nil).Write
		}
		return sparse.Walk(file, func(offset int64, data []byte) error {
			if err := store(offset, data); err != nil {
				return err
			}
			for page := range slices.Chunk(data, runtime.PartAlignment) {
				if !sparse.IsZero(page) {
					hash.Write(binary.BigEndian.AppendUint64(nil, uint64(offset)))
					hash.Write(page)
				}
				offset += runtime.PartAlignment
			}
			return nil
		})
	})
	return hex.EncodeToString(hash.Sum(nil)), err
}

// eachFile visits a folder's files in order of name.
func eachFile(dir string, visit func(name string, size int64, file *os.File) error) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		info, err := file.Stat()
		if err == nil {
			err = visit(entry.Name(), info.Size(), file)
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}
