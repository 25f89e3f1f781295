//go:build linux

package gvisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/agent/system"
	"github.com/berth-sh/berth/vmhost/internal/ext4"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
)

// volumes has the root of each volume that the sandbox was given, once that is mounted at its target.
// Being open, it cannot be unmounted by mistake. A hello owns it.
type volumes []*os.File

// fillVolumes copies each writable volume into its tmpfs. A failure must end the sandbox: a save would
// replace the volume with the part that was copied.
func fillVolumes() (volumes, error) {
	var found volumes
	image := devices.FirstVolumeImage
	for {
		dir := devices.VolumeMount(len(found))
		var mount unix.Statfs_t
		err := unix.Statfs(dir, &mount)
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		if err != nil {
			return nil, err
		}
		found = append(found, nil)
		if mount.Type != unix.TMPFS_MAGIC {
			continue
		}
		if err := fillVolume(dir, os.NewFile(uintptr(image), "volume")); err != nil {
			return nil, fmt.Errorf("copy volume %d: %w", len(found), err)
		}
		image++
	}
	if len(found) == 0 {
		return nil, nil
	}
	debug.FreeOSMemory()
	return found, os.Chmod(devices.VolumeMounts, 0o700)
}

func fillVolume(dir string, image *os.File) error {
	defer image.Close()
	files, _, err := readImage(image)
	if err != nil {
		return err
	}
	return ext4.Unpack(files.Root, dir)
}

func readImage(image *os.File) (_ *ext4.Image, size int64, _ error) {
	info, err := image.Stat()
	if err != nil {
		return nil, 0, err
	}
	files, err := ext4.Read(image, info.Size())
	return files, info.Size(), err
}

// mountVolumes mounts those that are not at their targets yet.
func (s *sandbox) mountVolumes(mounts []guest.Mount) error {
	for i, m := range mounts {
		if i >= len(s.volumes) {
			return protocol.ErrNotAFolder.Errorf("the sandbox was given no volume for %s", m.Path)
		}
		if s.volumes[i] != nil {
			continue
		}
		var err error
		s.volumes[i], err = s.MountVolume(m, func() error { return moveVolume(devices.VolumeMount(i), m) })
		if err != nil {
			return protocol.ErrNotAFolder.Errorf("a volume cannot be mounted at %s: %v", m.Path, err)
		}
		_ = os.Remove(devices.VolumeMounts) // it goes with the last
	}
	return nil
}

func moveVolume(from string, to guest.Mount) error {
	if err := system.Mount(from, to.Path, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := unix.Mount("", to.Path, "", unix.MS_REMOUNT|unix.MS_BIND|system.VolumeFlags(to), ""); err != nil {
		return err
	}
	if err := unix.Unmount(from, unix.MNT_DETACH); err != nil {
		return err
	}
	return os.Remove(from)
}
