//go:build linux

package template

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// vouchedFor is how long a cached set goes without being hashed again, if
// nothing has written to it. It bounds how long a failing disk goes unnoticed.
const vouchedFor = 24 * time.Hour

// voucher is a file with the fingerprint that a set had when it last matched its digest.
func (s *shelf) voucher(digest string) string { return filepath.Join(s.cache, "checked-v1", digest) }

// fingerprint changes when a file of the folder is written, replaced, added or removed.
func fingerprint(dir string) string {
	var lines []byte
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			lines = fmt.Appendf(lines, "%s %d %d %d\n", entry.Name(), info.Size(), info.ModTime().UnixNano(), info.Sys().(*syscall.Stat_t).Ino)
		}
	}
	return string(lines)
}

// unchanged reports, without reading the set, whether it is as it was when lately hashed.
func (s *shelf) unchanged(digest string) bool {
	info, err := os.Stat(s.voucher(digest))
	if err != nil || time.Since(info.ModTime()).Abs() > vouchedFor {
		return false
	}
	vouched, _ := os.ReadFile(s.voucher(digest))
	return len(vouched) > 0 && string(vouched) == fingerprint(s.folder(digest))
}

// sound reports whether the cache has the set, undamaged.
func (s *shelf) sound(digest string) bool {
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
	s.vouch(digest, before)
	return true
}

func (s *shelf) vouch(digest, fingerprint string) {
	removeOlder(s.voucher(""), vouchedFor)
	// A voucher that is torn or missing only costs another hash.
	if err := errors.Join(os.MkdirAll(s.voucher(""), 0o700), os.WriteFile(s.voucher(digest), []byte(fingerprint), 0o600)); err != nil {
		s.log.Warn("cannot note that a template's files are sound", "error", err)
	}
}
