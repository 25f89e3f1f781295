//go:build linux

package system

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// stepSecrets is on a tmpfs, so a secret reaches no disk.
const stepSecrets = "/run/export/secrets"

// MountForStep implements [agent.Builder].
func (s *System) MountForStep(mounts []guest.StepMount) error {
	// One mount may lie in another, which stays writable until all have their places.
	slices.SortStableFunc(mounts, func(a, b guest.StepMount) int { return cmp.Compare(len(a.Target), len(b.Target)) })
	return withBareRoot(func() error {
		for i, mount := range mounts {
			if err := s.mountForStep(i, mount); err != nil {
				return fmt.Errorf("mount %q: %w", mount.Target, err)
			}
		}
		for _, mount := range mounts {
			if !mount.ReadOnly {
				continue
			}
			if err := unix.Mount("", mount.Target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""); err != nil {
				return fmt.Errorf("make %q read-only: %w", mount.Target, err)
			}
		}
		return nil
	})
}

func (s *System) mountForStep(index int, mount guest.StepMount) error {
	source := filepath.Join(sourcesFolder, mount.Source, guest.SourceEntry)
	switch {
	case mount.Secret != nil:
		source = filepath.Join(stepSecrets, strconv.Itoa(index))
		if err := s.writeStepSecret(source, mount); err != nil {
			return err
		}
	case mount.Source == "":
		options := "mode=1777"
		if mount.Bytes > 0 {
			options += fmt.Sprintf(",size=%d", mount.Bytes)
		}
		return s.mountOver(mount.Target, true, func(target string) error {
			return unix.Mount("tmpfs", target, "tmpfs", NoSUIDOrDevices, options)
		})
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	return s.mountOver(mount.Target, info.IsDir(), func(target string) error {
		return unix.Mount(source, target, "", unix.MS_BIND, "")
	})
}

func (s *System) writeStepSecret(file string, mount guest.StepMount) error {
	if err := os.MkdirAll(stepSecrets, 0o700); err != nil {
		return err
	}
	s.stepUndo = append(s.stepUndo, func() error { return os.RemoveAll(file) })
	if err := os.WriteFile(file, mount.Secret, 0); err != nil {
		return err
	}
	if err := os.Chown(file, int(mount.UID), int(mount.GID)); err != nil {
		return err
	}
	return unix.Chmod(file, mount.Mode)
}

func (s *System) mountOver(target string, isFolder bool, mount func(target string) error) error {
	if err := s.makeMountPoint(target, isFolder); err != nil {
		return err
	}
	target, err := filepath.EvalSymlinks(target)
	if err != nil {
		return err
	}
	if err := mount(target); err != nil {
		return err
	}
	s.stepUndo = append(s.stepUndo, func() error {
		if err := unix.Unmount(target, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %q: %w", target, err)
		}
		return nil
	})
	return nil
}

// makeMountPoint makes what is missing of a path. That goes with the mount, but for folders that the step has filled.
func (s *System) makeMountPoint(name string, isFolder bool) error {
	if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.makeMountPoint(filepath.Dir(name), true); err != nil {
		return err
	}
	s.stepUndo = append(s.stepUndo, func() error {
		_ = os.Remove(name)
		return nil
	})
	if isFolder {
		return os.Mkdir(name, 0o755)
	}
	return os.WriteFile(name, nil, 0o644)
}

func (s *System) undoStepMounts() (err error) {
	for _, undo := range slices.Backward(s.stepUndo) {
		err = errors.Join(err, undo())
	}
	s.stepUndo = nil
	return err
}
