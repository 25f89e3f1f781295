//go:build linux

package testruntime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// borrowed is what guests see of this computer, read-only. Its /proc has only the tests' own processes.
var borrowed = []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/proc"}

// fileSystem is a tmpfs without what is mounted on it, and can be reached from outside its guest.
type fileSystem struct {
	*os.Root
	path string
}

// mountRoot gives the calling thread's mount namespace the guest's root, and nothing else.
func (s *sandbox) mountRoot(ctx context.Context, spec runtime.Spec, files []byte) (err error) {
	// The folder itself may hold volumes. This one goes with it, by when nothing is mounted there.
	root := filepath.Join(spec.Dir, "root")
	if s.files, err = s.mountTmpfs(root, spec.Shape.DiskMiB); err != nil {
		return err
	}
	if err := archive.Unpack(s.files.Root, bytes.NewReader(files), math.MaxInt64); err != nil {
		return err
	}
	for _, path := range borrowed {
		if err := bindReadOnly(path, root+path); err != nil {
			return fmt.Errorf("borrow %s: %w", path, err)
		}
	}
	if err := s.mountDevices(root + "/dev"); err != nil {
		return fmt.Errorf("mount /dev: %w", err)
	}
	if _, err := s.mountTmpfs(root+guest.SecretsFolder, 32); err != nil {
		return err
	}
	if _, err := s.mountTmpfs(root+guest.SessionFolder, 1); err != nil {
		return err
	}
	for _, m := range spec.Mounts {
		if err := s.mountVolume(ctx, m, root+m.Target); err != nil {
			return fmt.Errorf("mount a volume at %s: %w", m.Target, err)
		}
	}
	if err := unix.Chdir(root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	return unix.Unmount(".", unix.MNT_DETACH) // the old root, which lies over the new
}

func (s *sandbox) mountTmpfs(target string, mib int) (fileSystem, error) {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return fileSystem{}, err
	}
	if err := unix.Mount("tmpfs", target, "tmpfs", 0, fmt.Sprintf("mode=0755,size=%dm", mib)); err != nil {
		return fileSystem{}, fmt.Errorf("mount %s: %w", target, err)
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, target, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fileSystem{}, err
	}
	s.own(os.NewFile(uintptr(fd), target))
	path := fmt.Sprintf("/proc/%d/fd/%d/.", os.Getpid(), fd)
	root, err := os.OpenRoot(path)
	if err != nil {
		return fileSystem{}, err
	}
	s.own(root)
	return fileSystem{root, path}, nil
}

// bindReadOnly passes over what this computer lacks.
func bindReadOnly(source, target string) error {
	if _, err := os.Stat(source); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return makeReadOnly(target)
}

func makeReadOnly(path string) error {
	return unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

func (s *sandbox) mountDevices(dev string) error {
	if _, err := s.mountTmpfs(dev, 1); err != nil {
		return err
	}
	for _, name := range []string{"/null", "/zero", "/urandom", "/tty"} {
		if err := os.WriteFile(dev+name, nil, 0o666); err != nil {
			return err
		}
		if err := unix.Mount("/dev"+name, dev+name, "", unix.MS_BIND, ""); err != nil {
			return err
		}
		// A device still takes writes, but nobody can change this computer's node.
		if err := makeReadOnly(dev + name); err != nil {
			return err
		}
	}
	for name, target := range map[string]string{
		"/fd": "/proc/self/fd", "/stdin": "fd/0", "/stdout": "fd/1", "/stderr": "fd/2", "/ptmx": "pts/ptmx",
	} {
		if err := os.Symlink(target, dev+name); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dev+"/pts", 0o755); err != nil {
		return err
	}
	return unix.Mount("devpts", dev+"/pts", "devpts", 0, "ptmxmode=0666")
}

// mountVolume copies the files out of a volume, since only the computer's root may mount an ext4.
func (s *sandbox) mountVolume(ctx context.Context, m runtime.Mount, target string) error {
	info, err := os.Stat(m.Path)
	if err != nil {
		return err
	}
	volume, err := s.mountTmpfs(target, int(info.Size()>>20))
	if err != nil {
		return err
	}
	s.volumes = append(s.volumes, volume)
	if err := runE2fsprogs(ctx, "debugfs", "-R", "rdump / "+volume.path, m.Path); err != nil {
		return err
	}
	// debugfs exits with 0 whatever happens, but every volume has this folder.
	if err := volume.Remove("lost+found"); err != nil || !m.ReadOnly {
		return err
	}
	return makeReadOnly(target)
}

// saveVolumes makes each writable volume anew from its files.
func (s *sandbox) saveVolumes(ctx context.Context, mounts []runtime.Mount) error {
	for i, m := range mounts {
		if m.ReadOnly {
			continue
		}
		if err := runE2fsprogs(ctx, "mke2fs", "-q", "-F", "-t", "ext4", "-d", s.volumes[i].path, m.Path); err != nil {
			return err
		}
	}
	return nil
}

func runE2fsprogs(ctx context.Context, program string, args ...string) error {
	// It is not on an ordinary user's PATH.
	if output, err := exec.CommandContext(ctx, "/sbin/"+program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return nil
}
