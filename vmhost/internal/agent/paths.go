//go:build linux

package agent

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
)

// A path is never judged by its text. The kernel resolves it, the policy is
// checked against where the open descriptor really is, and the work goes through
// that descriptor. So no link or "..", even one made meanwhile, gets round it.

// zone is one list of a file policy.
type zone struct {
	setting string
	paths   []string // nil is everywhere
}

func within(path, folder string) bool {
	folder = filepath.Clean(folder)
	return path == folder || strings.HasPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}

func (z zone) has(path string) bool {
	return z.paths == nil || slices.ContainsFunc(z.paths, func(folder string) bool { return within(path, folder) })
}

// touches reports whether anything at or under path is in the zone.
func (z zone) touches(path string) bool {
	return z.has(path) || slices.ContainsFunc(z.paths, func(folder string) bool { return within(filepath.Clean(folder), path) })
}

func (z zone) check(path string) error {
	if z.has(path) {
		return nil
	}
	return protocol.ErrPathNotAllowed.Errorf("%q is outside the session's %s, which is %q", path, z.setting, z.paths)
}

// handle is an open path, and where it really is.
type handle struct {
	*os.File
	real string
}

// resolve follows every link of path but those in /proc, which lead to the agent's own files.
func resolve(path string) (handle, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return handle{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	h := handle{File: os.NewFile(uintptr(fd), path)}
	if h.real, err = os.Readlink(h.alias()); err != nil {
		_ = h.Close()
	}
	return h, err
}

// alias names the very file that was resolved.
func (h handle) alias() string { return "/proc/self/fd/" + strconv.Itoa(int(h.Fd())) }

// resolveIn resolves a path that must exist and be in the zone.
func resolveIn(z zone, path string) (handle, error) {
	h, err := resolve(path)
	if err != nil {
		// Whether something exists outside the zone is not for the caller to learn.
		if _, missing, nearestErr := nearest(path); nearestErr == nil {
			err = cmp.Or(z.check(missing), err)
		}
		return h, err
	}
	if err = z.check(h.real); err != nil {
		_ = h.Close()
	}
	return h, err
}

// nearest returns the real path of the deepest part of path that resolves, and what path would really be.
func nearest(path string) (existing, whole string, err error) {
	for dir := filepath.Clean(path); ; dir = filepath.Dir(dir) {
		h, err := resolve(dir)
		if err == nil {
			return h.real, filepath.Join(h.real, strings.TrimPrefix(filepath.Clean(path), dir)), h.Close()
		}
		if dir == "/" {
			return "", "", err
		}
	}
}

// folder is an open folder that nothing done through it can leave.
type folder struct {
	*os.Root
	real string
}

func openFolder(z zone, path string) (folder, error) {
	h, err := resolveIn(z, path)
	if err != nil {
		return folder{}, err
	}
	defer h.Close()
	// The last slash refuses a named pipe before opening it could wait.
	root, err := os.OpenRoot(h.alias() + "/")
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		failure.Path = h.real
	}
	return folder{root, h.real}, err
}

// makeFolders makes the missing folders of path, if where it leads is in the zone.
func makeFolders(z zone, path, leaf string) error {
	existing, whole, err := nearest(path)
	if err != nil || existing == whole {
		return err
	}
	parent, err := openFolder(zone{}, existing)
	if err != nil {
		return cmp.Or(z.check(filepath.Join(whole, leaf)), err)
	}
	defer parent.Close()
	missing := strings.TrimPrefix(strings.TrimPrefix(whole, existing), "/")
	if err := z.check(filepath.Join(parent.real, missing, leaf)); err != nil {
		return err
	}
	return parent.MkdirAll(missing, 0o755)
}

// entry is a name in a folder, which need not exist. If it is a link, it stands for the link.
type entry struct {
	folder
	name string
}

func (e entry) path() string { return filepath.Join(e.real, e.name) }

func locate(z zone, path string) (entry, error) {
	path = filepath.Clean(path)
	parent, err := openFolder(zone{}, filepath.Dir(path))
	if err != nil {
		_, whole, _ := nearest(path)
		return entry{}, cmp.Or(z.check(whole), err)
	}
	e := entry{parent, strings.Replace(filepath.Base(path), "/", ".", 1)}
	if err := z.check(e.path()); err != nil {
		_ = e.Close()
		return entry{}, err
	}
	return e, nil
}

var fileProblems = map[syscall.Errno]protocol.Code{
	syscall.ENOENT:       protocol.ErrFileNotFound,
	syscall.EEXIST:       protocol.ErrFileExists,
	syscall.EISDIR:       protocol.ErrNotAFile,
	syscall.ENOTDIR:      protocol.ErrNotAFolder,
	syscall.ENOTEMPTY:    protocol.ErrFolderNotEmpty,
	syscall.EACCES:       protocol.ErrPermissionDenied,
	syscall.EPERM:        protocol.ErrPermissionDenied,
	syscall.EROFS:        protocol.ErrPermissionDenied,
	syscall.ENOSPC:       protocol.ErrDiskFull,
	syscall.EDQUOT:       protocol.ErrDiskFull,
	syscall.EFBIG:        protocol.ErrTooLarge,
	syscall.ENAMETOOLONG: protocol.ErrInvalidRequest,
	syscall.EINVAL:       protocol.ErrInvalidRequest,
}

// explainFile turns what the kernel said of path into a problem.
func explainFile(path string, err error) error {
	if _, explained := errors.AsType[*protocol.Problem](err); explained || err == nil {
		return err
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return protocol.ErrConflict.Errorf("%q: %v", path, err)
	}
	where := strconv.Quote(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok && !strings.Contains(failure.Path, ".berth-") && !strings.HasPrefix(failure.Path, "/proc/self/") && !strings.HasSuffix(path, failure.Path) {
		where += ", at " + strconv.Quote(failure.Path)
	}
	return cmp.Or(fileProblems[errno], protocol.ErrConflict).Errorf("%s: %v", where, errno)
}
