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

// allowList is one list of a file policy.
type allowList struct {
	setting string
	paths   []string // nil is everywhere
}

// resolveAgainst returns a clean path, which starts from folder unless it is absolute.
func resolveAgainst(folder, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(folder, path)
}

func within(path, folder string) bool {
	folder = filepath.Clean(folder)
	return path == folder || strings.HasPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}

func (list allowList) has(path string) bool {
	holdsPath := func(folder string) bool { return within(path, folder) }
	return list.paths == nil || slices.ContainsFunc(list.paths, holdsPath)
}

// narrow returns what the list allows of a folder.
func (list allowList) narrow(folder string) allowList {
	folder = filepath.Clean(folder)
	narrowed := allowList{list.setting + " within the request's folder", []string{}}
	if list.has(folder) {
		narrowed.paths = []string{folder}
	}
	for _, path := range list.paths {
		if within(filepath.Clean(path), folder) {
			narrowed.paths = append(narrowed.paths, path)
		}
	}
	return narrowed
}

// touches reports whether anything at or under path is allowed.
func (list allowList) touches(path string) bool {
	underPath := func(folder string) bool { return within(filepath.Clean(folder), path) }
	return list.has(path) || slices.ContainsFunc(list.paths, underPath)
}

func (list allowList) check(path string) error {
	if list.has(path) {
		return nil
	}
	const outside = "%q is outside the session's %s, which is %q"
	return protocol.ErrPathNotAllowed.Errorf(outside, path, list.setting, list.paths)
}

// hide returns the failure to reach a path only if the path is allowed.
// Whether something exists outside the list is not for the caller to learn.
func (list allowList) hide(path string, failure error) error {
	if err := list.check(path); err != nil {
		return err
	}
	return failure
}

// handle is an open path, and where it really is.
type handle struct {
	*os.File
	real string
}

// resolve follows every link of path but those in /proc, which lead to the agent's own files.
func resolve(path string) (handle, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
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

// resolveIn resolves a path that must exist and be allowed.
func resolveIn(list allowList, path string) (handle, error) {
	h, err := resolve(path)
	if err != nil {
		if _, missing, nearestErr := nearest(path); nearestErr == nil {
			err = list.hide(missing, err)
		}
		return h, err
	}
	if err = list.check(h.real); err != nil {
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

func openFolder(list allowList, path string) (folder, error) {
	h, err := resolveIn(list, path)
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

// makeFolders makes the missing folders of path, if where it leads is allowed, and reports whether there were any.
func makeFolders(list allowList, path, leaf string) (made bool, _ error) {
	existing, whole, err := nearest(path)
	if err != nil || existing == whole {
		return false, err
	}
	parent, err := openFolder(allowList{}, existing)
	if err != nil {
		return false, list.hide(filepath.Join(whole, leaf), err)
	}
	defer parent.Close()
	missing := strings.TrimPrefix(strings.TrimPrefix(whole, existing), "/")
	if err := list.check(filepath.Join(parent.real, missing, leaf)); err != nil {
		return false, err
	}
	return true, parent.MkdirAll(missing, 0o755)
}

// entry is a name in a folder, which need not exist. If it is a link, it stands for the link.
type entry struct {
	folder
	name string
}

func (e entry) path() string { return filepath.Join(e.real, e.name) }

func locate(list allowList, path string) (entry, error) {
	path = filepath.Clean(path)
	parent, err := openFolder(allowList{}, filepath.Dir(path))
	if err != nil {
		_, whole, _ := nearest(path)
		return entry{}, list.hide(whole, err)
	}
	e := entry{parent, strings.Replace(filepath.Base(path), "/", ".", 1)}
	if err := list.check(e.path()); err != nil {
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
	if failure, ok := errors.AsType[*fs.PathError](err); ok && !strings.HasSuffix(path, failure.Path) {
		agentsOwn := strings.Contains(failure.Path, ".berth-") || strings.HasPrefix(failure.Path, "/proc/self/")
		if !agentsOwn {
			where += ", at " + strconv.Quote(failure.Path)
		}
	}
	return cmp.Or(fileProblems[errno], protocol.ErrConflict).Errorf("%s: %v", where, errno)
}
