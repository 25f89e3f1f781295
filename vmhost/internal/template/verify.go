//go:build linux

package template

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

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
