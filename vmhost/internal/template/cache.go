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
	"syscall"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// readable lets a runtime that runs as another user open a file that it is handed.
// The folders above it still keep everyone else out.
const readable = 0o644

// abandonedAfter is the age at which a half-made folder cannot belong to a live process.
const abandonedAfter = 6 * time.Hour

func (s *setStore) folder(digest string) string { return filepath.Join(s.cache, "sets-v1", digest) }

// cached returns the digest of the set that the cache knows by the name, building it if there is none.
func (s *setStore) cached(name string, build filler) (string, error) {
	memo := filepath.Join(s.cache, "names-v1", name)
	if digest, _ := os.ReadFile(memo); protocol.ValidName(string(digest)) {
		if _, err := os.Stat(s.folder(string(digest))); err == nil {
			return string(digest), nil
		}
	}
	digest, err := s.add(func(dir string) error { return build(s.ctx, dir) })
	if err != nil {
		return "", err
	}
	// A torn memo names no folder, and only costs another build.
	return digest, writeNote(memo, digest)
}

func writeNote(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), 0o600)
}

// scratch makes a folder on the cache's file system, which the caller removes.
func (s *setStore) scratch() (string, error) {
	unfinished := filepath.Join(s.cache, "unfinished")
	for _, dir := range []string{unfinished, s.folder("")} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return "", err
		}
	}
	removeOlder(unfinished, abandonedAfter)
	return os.MkdirTemp(unfinished, "")
}

// add moves the files that fill writes into the cache, whole or not at all.
func (s *setStore) add(fill func(dir string) error) (digest string, err error) {
	dir, err := s.scratch()
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	if err := fill(dir); err != nil {
		return "", err
	}
	digest, err = digestFolder(dir, nil)
	if err != nil {
		return "", err
	}
	if err := eachFile(dir, finishFile); err != nil {
		return "", err
	}
	// The cache spares a folder for a while after its time, which is time enough to hold it.
	if err := os.Chtimes(dir, time.Time{}, time.Now()); err != nil {
		return "", err
	}
	err = os.Rename(dir, s.folder(digest))
	if errors.Is(err, fs.ErrExist) {
		if s.intact(digest) {
			return digest, nil
		}
		err = repair(s.folder(digest), dir)
	}
	if err != nil {
		return "", err
	}
	s.noteChecked(digest, fingerprint(s.folder(digest)))
	return digest, nil
}

// repair gives a damaged folder the files of an intact one. The folder itself stays, since others may hold it.
func repair(damaged, intact string) error {
	entries, err := os.ReadDir(damaged)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if _, err := os.Stat(filepath.Join(intact, entry.Name())); err == nil {
			continue
		}
		if err := os.RemoveAll(filepath.Join(damaged, entry.Name())); err != nil {
			return err
		}
	}
	return eachFile(intact, func(name string, _ int64, file *os.File) error {
		return os.Rename(file.Name(), filepath.Join(damaged, name))
	})
}

func removeOlder(dir string, age time.Duration) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > age {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name())) // the next call tries again
		}
	}
}

// finishFile makes a new file of a set readable and durable.
func finishFile(_ string, _ int64, file *os.File) error {
	if err := file.Chmod(readable); err != nil {
		return err
	}
	return file.Sync()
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

// checkLifetime is how long a cached set goes without being hashed again, if
// nothing has written to it. It bounds how long a failing disk goes unnoticed.
const checkLifetime = 24 * time.Hour

// checkFile is a file with the fingerprint that a set had when it last matched its digest.
func (s *setStore) checkFile(digest string) string {
	return filepath.Join(s.cache, "checked-v1", digest)
}

// fingerprint changes when a file of the folder is written, replaced, added or removed.
func fingerprint(dir string) string {
	var lines []byte
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			inode := info.Sys().(*syscall.Stat_t).Ino
			lines = fmt.Appendf(lines, "%s %d %d %d\n", entry.Name(), info.Size(), info.ModTime().UnixNano(), inode)
		}
	}
	return string(lines)
}

// unchanged reports, without reading the set, whether it is as it was when lately hashed.
func (s *setStore) unchanged(digest string) bool {
	info, err := os.Stat(s.checkFile(digest))
	if err != nil || time.Since(info.ModTime()).Abs() > checkLifetime {
		return false
	}
	checked, _ := os.ReadFile(s.checkFile(digest))
	return len(checked) > 0 && string(checked) == fingerprint(s.folder(digest))
}

// intact reports whether the cache has the set, undamaged.
func (s *setStore) intact(digest string) bool {
	if s.unchanged(digest) {
		return true
	}
	before := fingerprint(s.folder(digest))
	if before == "" {
		return false
	}
	if found, err := digestFolder(s.folder(digest), nil); err != nil || found != digest {
		s.log.Warn("a template's files in the cache are damaged", "folder", s.folder(digest))
		return false
	}
	s.noteChecked(digest, before)
	return true
}

func (s *setStore) noteChecked(digest, fingerprint string) {
	removeOlder(s.checkFile(""), checkLifetime)
	// A note that is torn or missing only costs another hash.
	if err := writeNote(s.checkFile(digest), fingerprint); err != nil {
		s.log.Warn("cannot note that a template's files are intact", "error", err)
	}
}
