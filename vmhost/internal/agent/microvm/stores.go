//go:build linux

package microvm

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// storePaths are where container engines keep their layers. An overlay cannot be written on top of another, as the
// root is, so each is a folder of the session's disk, beside the root's upper one.
var storePaths = []string{"/var/lib/containerd", "/var/lib/containers/storage", "/var/lib/docker"}

// stores is what the boot has done for them.
var stores struct {
	mounted []string
	made    []string // the folders that the root lacked, outermost first
}

// mountStores comes before the root is switched. A full disk must not keep a guest from booting.
func mountStores() error {
	for _, path := range storePaths {
		if err := mountStore(path); err != nil {
			fmt.Fprintf(os.Stderr, "berth-agent: %s stays on the root: %v\n", path, err)
		}
	}
	return nil
}

// mountStore hides no files. What a template or a session has on the root stays in use, and a store that has
// files too is mounted beside it.
func mountStore(path string) error {
	store := filepath.Join("/session/stores", path)
	for {
		if err := makeMountPoint(path); err != nil {
			return err
		}
		if !hasFiles(newRoot + path) {
			break
		}
		if !hasFiles(store) {
			return nil
		}
		path += ".old"
	}
	if err := makeStore(store, newRoot+path); err != nil {
		return err
	}
	if err := system.Mount(store, newRoot+path, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	stores.mounted = append(stores.mounted, path)
	return nil
}

// makeStore gives a new store the owner and mode of the folder that it will cover.
func makeStore(store, mountPoint string) error {
	if system.Exists(store) {
		return nil
	}
	var covered unix.Stat_t
	if err := unix.Stat(mountPoint, &covered); err != nil {
		return err
	}
	if err := os.MkdirAll(store, 0o711); err != nil {
		return err
	}
	if err := os.Chown(store, int(covered.Uid), int(covered.Gid)); err != nil {
		return err
	}
	return unix.Chmod(store, covered.Mode&^unix.S_IFMT)
}

// makeMountPoint follows no link.
func makeMountPoint(path string) error {
	if path == "/" {
		return nil
	}
	if err := makeMountPoint(filepath.Dir(path)); err != nil {
		return err
	}
	info, err := os.Lstat(newRoot + path)
	if errors.Is(err, fs.ErrNotExist) {
		stores.made = append(stores.made, path)
		return os.Mkdir(newRoot+path, 0o755)
	}
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a folder", path)
	}
	return err
}

func hasFiles(path string) bool {
	folder, err := os.Open(path)
	if err != nil {
		return false
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(1) // it fails on an empty folder
	return len(names) > 0
}

// ruleOnStores makes them read-only with the root.
func ruleOnStores(rules guest.Rules) error {
	if !rules.ReadOnlyRoot {
		return nil
	}
	for _, path := range stores.mounted {
		err := unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOATIME, "")
		// It may have been unmounted, or hidden by a volume.
		if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("make %s read-only: %w", path, err)
		}
	}
	stores.mounted = nil // at a later hello, a volume may be there
	return nil
}

// Import is the first request of every build. It takes the stores away, since a template keeps only the root.
func (m *machine) Import(request guest.Import, from io.Reader) error {
	for _, path := range stores.mounted {
		if err := unix.Unmount(path, 0); err != nil {
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
	for _, path := range slices.Backward(stores.made) {
		_ = os.Remove(path) // it stays if it has been filled
	}
	stores.mounted, stores.made = nil, nil
	return m.System.Import(request, from)
}
