//go:build linux

package qemu

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// sealedLinger keeps an unused copy for the next wake.
const sealedLinger = 5 * time.Minute

// sealedBases holds a copy of each base's memory that nobody can change.
// QEMU before 8.2 opens its memory file for writing even to map it privately,
// and one that a guest had broken into could then poison every later session.
type sealedBases struct {
	mu     sync.Mutex
	copies map[string]*sealedBase
}

type sealedBase struct {
	file  *os.File
	users int
}

// acquire returns the path of the copy, which lasts until release is called.
func (s *sealedBases) acquire(path string) (sealed string, release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	base := s.copies[path]
	if base == nil {
		file, err := seal(path)
		if err != nil {
			return "", nil, err
		}
		if s.copies == nil {
			s.copies = map[string]*sealedBase{}
		}
		base = &sealedBase{file: file}
		s.copies[path] = base
	}
	base.users++
	drop := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		base.users--
		if base.users == 0 {
			delete(s.copies, path)
			_ = base.file.Close()
		}
	}
	return descriptorPath(int(base.file.Fd())), func() { time.AfterFunc(sealedLinger, drop) }, nil
}

func seal(path string) (*os.File, error) {
	fd, err := unix.MemfdCreate("berth-base", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	err = sparse.Copy(file, path)
	if err == nil {
		const seals = unix.F_SEAL_WRITE | unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
