//go:build linux

package microvm

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"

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

// frozenFor is how long writers wait after a flush, unless the host is heard from first.
// That is time for the host to freeze the machine.
const frozenFor = 2 * time.Second

// volumes is what this machine has mounted. It lasts through every pause, as the mounts do.
type volumes struct {
	mu sync.Mutex
	// roots are open, by slot, so that a flush finds them whatever is mounted over them.
	roots  [devices.DrivesWithSlots]*os.File
	frozen []*os.File
	timer  *time.Timer // thaws them
}

// mountVolumes mounts those that are not mounted yet.
func (s *machine) mountVolumes(mounts []guest.Mount) error {
	v := &s.volumes
	v.mu.Lock()
	defer v.mu.Unlock()
	v.thaw()
	var slots devices.Slots
	for _, m := range mounts {
		slot, err := slots.Next(m.ReadOnly)
		if err == nil && v.roots[slot] == nil {
			v.roots[slot], err = s.mountVolume(fmt.Sprintf("/dev/vd%c", 'a'+slot), m)
		}
		if err != nil {
			return protocol.ErrNotAFolder.Errorf("a volume cannot be mounted at %s: %v", m.Path, err)
		}
	}
	return nil
}

func (s *machine) mountVolume(device string, m guest.Mount) (*os.File, error) {
	if err := forgetBlocks(device); err != nil {
		return nil, err
	}
	options := sparseDisk
	if m.ReadOnly {
		// No volume is ever unmounted, so its journal may be marked as in use. A flush has emptied it.
		options += ",noload"
	}
	flags := system.VolumeFlags(m)
	return s.MountVolume(m, func() error { return system.Mount(device, m.Path, "ext4", flags, options) })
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

// Flush makes every disk whole by itself. The session's disk may need its
// journal for that. A volume must not, since a read-only drive cannot replay
// one: freezing it empties the journal, and keeps it empty until it is thawed.
func (s *machine) Flush() (err error) {
	unix.Sync()
	dropCache()
	v := &s.volumes
	v.mu.Lock()
	defer v.mu.Unlock()
	v.thaw()
	for _, root := range v.roots[devices.FirstWritableSlot:] {
		if root == nil {
			continue
		}
		// EBUSY means that a process has frozen it, and will thaw it.
		if failure := unix.IoctlSetInt(int(root.Fd()), freezeFileSystem, 0); failure == nil {
			v.frozen = append(v.frozen, root)
		} else if !errors.Is(failure, unix.EBUSY) {
			err = errors.Join(err, fmt.Errorf("flush the volume at %s: %w", root.Name(), failure))
		}
	}
	if len(v.frozen) > 0 {
		v.timer = time.AfterFunc(frozenFor, func() {
			v.mu.Lock()
			defer v.mu.Unlock()
			v.thaw()
		})
	}
	return err
}

func (s *machine) Thawed(now time.Time) error {
	s.volumes.mu.Lock()
	defer s.volumes.mu.Unlock()
	s.volumes.thaw()
	if time.Now().After(now) {
		return nil
	}
	return setClock(now)
}

// thaw lets writers go on. The caller holds the lock.
func (v *volumes) thaw() {
	if len(v.frozen) > 0 {
		v.timer.Stop()
	}
	for _, root := range v.frozen {
		_ = unix.IoctlSetInt(int(root.Fd()), thawFileSystem, 0) // a process may have thawed it
	}
	v.frozen = nil
}

// dropCache drops most of a large cache of files that were used only once. They are
// on a disk, and a snapshot would otherwise hold them a second time as memory.
func dropCache() {
	const large, kept = 32 << 20, 8 << 20
	if cached := system.Workload.Number("memory.stat", "inactive_file "); cached > large {
		_ = system.Workload.Write("memory.reclaim", strconv.FormatInt(cached-kept, 10)) // it fails if it got less
	}
}
