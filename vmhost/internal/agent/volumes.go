//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
)

// FIFREEZE and FITHAW, which package unix lacks.
const (
	freezeFileSystem = 0xc0045877
	thawFileSystem   = 0xc0045878
)

// stillFor is how long writers wait after a flush, unless a hello comes first.
// That is time for the host to freeze the machine.
const stillFor = 2 * time.Second

// volumes is what this machine has mounted. It lasts through every pause, as the mounts do.
var volumes struct {
	sync.Mutex
	// roots are open, by slot, so that a flush finds them whatever is mounted over them.
	roots [devices.DrivesWithSlots]*os.File
	still []*os.File
	timer *time.Timer // ends the stillness
}

// mountVolumes mounts those that are not mounted yet.
func mountVolumes(mounts []guest.Mount) error {
	volumes.Lock()
	defer volumes.Unlock()
	thawVolumes()
	var slots devices.Slots
	for _, m := range mounts {
		slot, err := slots.Next(m.ReadOnly)
		if err == nil && volumes.roots[slot] == nil {
			volumes.roots[slot], err = mountVolume(fmt.Sprintf("/dev/vd%c", 'a'+slot), m)
		}
		if err != nil {
			return protocol.ErrNotAFolder.Errorf("a volume cannot be mounted at %s: %v", m.Path, err)
		}
	}
	return nil
}

func mountVolume(device string, m guest.Mount) (*os.File, error) {
	if err := forgetBlocks(device); err != nil {
		return nil, err
	}
	user, err := findAccount("")
	known := err == nil
	if known {
		// The folders above are the user's where the user could make them. Root makes the rest.
		_ = user.act(func() error { return os.MkdirAll(m.Path, 0o755) })
	}
	// Root in another session may have left devices and setuid programs there.
	how := mount{device, m.Path, "ext4", harmless | unix.MS_NOATIME, "noinit_itable,no_prefetch_block_bitmaps"}
	if m.ReadOnly {
		// No volume is ever unmounted, so its journal may be marked as in use. A flush has emptied it.
		how.flags, how.options = how.flags|unix.MS_RDONLY, how.options+",noload"
	}
	if err := mountAll(how); err != nil {
		return nil, err
	}
	root, err := os.Open(m.Path)
	if err == nil && known && !m.ReadOnly {
		err = adopt(root, user)
	}
	return root, err
}

// forgetBlocks drops what the kernel may have read from a slot while it was vacant.
func forgetBlocks(device string) error {
	file, err := os.Open(device)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.IoctlSetInt(int(file.Fd()), unix.BLKFLSBUF, 0)
}

// adopt empties a volume that is just as mke2fs left it, and gives it to the user.
func adopt(root *os.File, user account) error {
	const leftover = "lost+found"
	names, _ := root.Readdirnames(2) // it fails on an empty folder
	if len(names) != 1 || names[0] != leftover || unix.Rmdir(filepath.Join(root.Name(), leftover)) != nil {
		return nil //nolint:nilerr // whatever is there stays
	}
	return root.Chown(int(user.credential.Uid), int(user.credential.Gid))
}

// flush makes every disk whole by itself. The session's disk may need its
// journal for that. A volume must not, since a read-only drive cannot replay
// one: freezing it empties the journal, and keeps it empty until it is thawed.
func flush() (err error) {
	unix.Sync()
	workload.shedCache()
	volumes.Lock()
	defer volumes.Unlock()
	thawVolumes()
	for _, root := range volumes.roots[devices.FirstWritableSlot:] {
		if root == nil {
			continue
		}
		// EBUSY means that a process has frozen it, and will thaw it.
		if failure := unix.IoctlSetInt(int(root.Fd()), freezeFileSystem, 0); failure == nil {
			volumes.still = append(volumes.still, root)
		} else if !errors.Is(failure, unix.EBUSY) {
			err = errors.Join(err, fmt.Errorf("flush the volume at %s: %w", root.Name(), failure))
		}
	}
	if len(volumes.still) > 0 {
		volumes.timer = time.AfterFunc(stillFor, func() {
			volumes.Lock()
			defer volumes.Unlock()
			thawVolumes()
		})
	}
	return err
}

// thawVolumes lets writers go on. The caller holds the lock.
func thawVolumes() {
	if len(volumes.still) > 0 {
		volumes.timer.Stop()
	}
	for _, root := range volumes.still {
		_ = unix.IoctlSetInt(int(root.Fd()), thawFileSystem, 0) // a process may have thawed it
	}
	volumes.still = nil
}
