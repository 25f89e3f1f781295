//go:build linux

package agent

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// ofSession is the holder of the secrets that belong to no process.
const ofSession = ""

// secrets keeps the secret files. Their folders belong to root, so no other user can put anything in their way.
type secrets struct {
	root *os.Root

	mu sync.Mutex
	// files is indexed by holder, which is the name of a folder, and then by name.
	files map[string]map[string]heldSecret
	timer *time.Timer // for the next expiry
}

// heldSecret says enough of a file to tell whether it must be written again.
type heldSecret struct {
	sum       [sha256.Size]byte
	mode      uint32
	expiresAt time.Time
}

func openSecrets(folder string) (*secrets, error) {
	root, err := os.OpenRoot(folder)
	return &secrets{root: root, files: map[string]map[string]heldSecret{}}, err
}

// ownerLookup returns the user that secret files belong to.
type ownerLookup = func() (guest.Account, error)

func holderOf(key guest.Key) string { return strconv.FormatUint(uint64(key), 10) }

// replace leaves only what is wanted. It asks for the owner only if there is something to write.
func (s *secrets) replace(wanted guest.Secrets, owner ownerLookup) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.sweep()
	for holder := range s.files {
		kept := slices.ContainsFunc(wanted.Keep, func(key guest.Key) bool { return holderOf(key) == holder })
		if holder != ofSession && !kept {
			s.removeHolder(holder)
		}
	}
	for name := range s.files[ofSession] {
		if !slices.ContainsFunc(wanted.Files, func(f guest.SecretFile) bool { return f.Name == name }) {
			s.remove(ofSession, name)
		}
	}
	return s.put(ofSession, wanted.Files, owner)
}

// addForProcess writes the files of a process. It returns what removes them, to be called even after an error.
func (s *secrets) addForProcess(key guest.Key, files []guest.SecretFile, owner guest.Account) (func(), error) {
	if len(files) == 0 {
		return func() {}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.sweep()
	holder := holderOf(key)
	if err := s.root.Mkdir(holder, 0o755); err != nil {
		return func() {}, err
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.removeHolder(holder)
	}, s.put(holder, files, func() (guest.Account, error) { return owner, nil })
}

func (s *secrets) put(holder string, files []guest.SecretFile, owner ownerLookup) (err error) {
	if s.files[holder] == nil {
		s.files[holder] = map[string]heldSecret{}
	}
	owner = sync.OnceValues(owner)
	for _, f := range files {
		held := heldSecret{sha256.Sum256(f.Data), f.Mode, f.ExpiresAt}
		was := s.files[holder][f.Name]
		if held.expired() {
			s.remove(holder, f.Name)
			continue
		}
		if held.sum != was.sum || held.mode != was.mode {
			if failure := s.write(holder, f, owner); failure != nil {
				s.remove(holder, f.Name) // a value that was replaced must not stay
				err = errors.Join(err, failure)
				continue
			}
		}
		s.files[holder][f.Name] = held
	}
	return err
}

// write shows a reader the old file or the whole of the new one.
func (s *secrets) write(holder string, f guest.SecretFile, owner ownerLookup) error {
	if !fs.ValidPath(f.Name) || f.Name == "." || strings.Contains(f.Name, "/") {
		return protocol.ErrInvalidRequest.Errorf("%q cannot be the name of a secret's file", f.Name)
	}
	user, err := owner()
	if err != nil {
		return err
	}
	return archive.Replace(s.root, path.Join(holder, f.Name), func(draft string) error {
		// Nobody but root can read it until it has its owner.
		if err := archive.WriteNew(s.root, draft, bytes.NewReader(f.Data), 0); err != nil {
			return err
		}
		if err := s.root.Lchown(draft, int(user.UID), int(user.GID)); err != nil {
			return err
		}
		return s.root.Chmod(draft, fs.FileMode(f.Mode).Perm())
	})
}

func (s *secrets) remove(holder, name string) {
	if _, held := s.files[holder][name]; held {
		_ = s.root.Remove(path.Join(holder, name)) // root may have removed it already
		delete(s.files[holder], name)
	}
}

func (s *secrets) removeHolder(holder string) {
	_ = s.root.RemoveAll(holder) // only root can prevent that, and root can keep a copy anyway
	delete(s.files, holder)
}

func (h heldSecret) expired() bool { return !h.expiresAt.IsZero() && time.Until(h.expiresAt) <= 0 }

// expire is also to be called when the clock may have been set, which no timer notices.
func (s *secrets) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweep()
}

func (s *secrets) sweep() {
	var next time.Time
	for holder, files := range s.files {
		for name, held := range files {
			if held.expired() {
				s.remove(holder, name)
			} else if !held.expiresAt.IsZero() && (next.IsZero() || held.expiresAt.Before(next)) {
				next = held.expiresAt
			}
		}
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	if !next.IsZero() {
		s.timer = time.AfterFunc(time.Until(next), s.expire)
	}
}
