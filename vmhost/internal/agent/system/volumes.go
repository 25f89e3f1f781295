//go:build linux

package system

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// VolumeFlags returns the flags of a volume's mount. Root in another session may have left devices and setuid
// programs there.
func VolumeFlags(m guest.Mount) uintptr {
	const always = NoSUIDOrDevices | unix.MS_NOATIME
	if m.ReadOnly {
		return always | unix.MS_RDONLY
	}
	return always
}

// MountVolume does all that comes before and after mount, which puts the volume at its path. It returns the
// volume's root, open.
func (s *System) MountVolume(m guest.Mount, mount func() error) (*os.File, error) {
	user, err := s.Account(s.DefaultUser)
	known := err == nil
	if known {
		// The folders above are the user's where the user could make them. Root makes the rest.
		_ = s.As(user, func() error { return os.MkdirAll(m.Path, 0o755) })
	}
	if err := mount(); err != nil {
		return nil, err
	}
	root, err := os.Open(m.Path)
	if err == nil && known && !m.ReadOnly {
		err = giveToUser(root, user)
	}
	return root, err
}

// giveToUser empties a volume that is just as mke2fs left it, and gives it to the user.
func giveToUser(root *os.File, user guest.Account) error {
	const leftover = "lost+found"
	names, _ := root.Readdirnames(2) // it fails on an empty folder
	if len(names) != 1 || names[0] != leftover || unix.Rmdir(filepath.Join(root.Name(), leftover)) != nil {
		return nil //nolint:nilerr // whatever is there stays
	}
	return root.Chown(int(user.UID), int(user.GID))
}
