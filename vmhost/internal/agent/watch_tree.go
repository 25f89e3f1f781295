//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The ops of a [protocol.FileChange].
const (
	opReady      = "ready"
	opCreate     = "create"
	opWrite      = "write"
	opChmod      = "chmod"
	opRename     = "rename"
	opRemove     = "remove"
	opOverflow   = "overflow"
	opUnreadable = "unreadable"
	opPolled     = "polled"
)

// maxWatchedNames bounds the files and folders that one watch knows.
const maxWatchedNames = 1_000_000

const nameEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE

// watchTree follows a path, not the file that has it now. So it also watches each folder on the way there, for
// the one name that leads on. It knows the names below its target, to tell a file that is replaced from a new one.
type watchTree struct {
	// Fixed at construction.
	fd        int
	target    string
	recursive bool
	ignored   func(below string, isFolder bool) bool
	report    func(op, path string)

	top     *node
	folders map[int][]*node // by watch: a folder that is mounted twice, or has just moved, has several
	names   int
	// found is nil unless the tree is being built, and then has the folders that cannot be read.
	found *[]string
	// upload is the cookie of the last rename of a temporary file.
	upload uint32
}

// node is a file or a folder.
type node struct {
	watch      int // zero for none
	path       string
	children   map[string]*node
	unreadable bool
}

// begin builds the tree afresh, and then reports op.
func (t *watchTree) begin(op string) error {
	if t.top != nil {
		t.forget(t.top)
	}
	var unreadable []string
	t.top, t.folders, t.names, t.found = &node{}, map[int][]*node{}, 0, &unreadable
	if err := t.enter(t.top, "/"); err != nil {
		return err
	}
	t.found = nil
	t.report(op, t.target)
	for _, path := range unreadable {
		t.report(opUnreadable, path)
	}
	return nil
}

func (t *watchTree) isAbove(path string) bool { return !within(path, t.target) }

// follows reports whether a path is on the way to the target, or at or below it and not ignored.
func (t *watchTree) follows(path string, isFolder bool) bool {
	if within(t.target, path) {
		return true
	}
	if t.isAbove(path) || temporaryName.MatchString(filepath.Base(path)) {
		return false
	}
	return !t.ignored(strings.TrimPrefix(path[len(t.target):], "/"), isFolder)
}

// enter watches a folder, and takes in what it holds. One that has gone meanwhile is in the events of its parent.
func (t *watchTree) enter(n *node, path string) error {
	if !t.recursive && !within(t.target, path) {
		return nil
	}
	n.path, n.children, n.unreadable = path, map[string]*node{}, false
	// A link that has taken a folder's place could lead out of the session's policy.
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
		return nil
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM), errors.Is(err, unix.ENAMETOOLONG):
		return t.enterUnreadable(n)
	case err != nil:
		return &os.PathError{Op: "watch", Path: path, Err: err}
	}
	folder := handle{File: os.NewFile(uintptr(fd), path)}
	defer folder.Close()
	if err := t.addWatch(n, folder); err != nil {
		return err
	}
	if t.isAbove(path) {
		return t.leadOn(n)
	}
	return t.addEntries(n, folder)
}

// enterUnreadable says so, unless the folder is far enough above the target to be passed through.
func (t *watchTree) enterUnreadable(n *node) error {
	n.unreadable = true
	switch {
	case t.isAbove(n.path) && n.path != filepath.Dir(t.target):
	case t.found != nil:
		*t.found = append(*t.found, n.path)
	default:
		t.report(opUnreadable, n.path)
	}
	if t.isAbove(n.path) {
		return t.leadOn(n)
	}
	return nil
}

func (t *watchTree) addWatch(n *node, folder handle) error {
	var events uint32 = changeEvents
	if t.isAbove(n.path) && n.path != filepath.Dir(t.target) {
		events = nameEvents
	}
	watch, err := unix.InotifyAddWatch(t.fd, folder.alias(), events|unix.IN_EXCL_UNLINK|unix.IN_MASK_ADD)
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("%q is one folder more than fs.inotify.max_user_watches allows; ignore some", n.path)
	}
	if err != nil {
		return &os.PathError{Op: "watch", Path: n.path, Err: err}
	}
	n.watch = watch
	t.folders[watch] = append(t.folders[watch], n)
	return nil
}

// leadOn adds the one entry of a folder above the target that is on the way there.
func (t *watchTree) leadOn(n *node) error {
	name, _, _ := strings.Cut(strings.TrimPrefix(t.target[len(n.path):], "/"), "/")
	return t.addIfThere(n, name, true)
}

func (t *watchTree) addIfThere(parent *node, name string, unseen bool) error {
	path := filepath.Join(parent.path, name)
	info, err := os.Lstat(path)
	if err != nil || !t.follows(path, info.IsDir()) {
		return nil //nolint:nilerr // an event says when it is there
	}
	return t.add(parent, name, info.IsDir(), unseen)
}

func (t *watchTree) addEntries(n *node, folder handle) error {
	for {
		entries, err := folder.ReadDir(256)
		if errors.Is(err, io.EOF) || errors.Is(err, unix.ENOENT) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if !t.follows(filepath.Join(n.path, entry.Name()), entry.IsDir()) {
				continue
			}
			if err := t.add(n, entry.Name(), entry.IsDir(), true); err != nil {
				return err
			}
		}
	}
}

// add takes in a name, and reports it as created unless the tree is being built.
// A file whose writes were unseen, in a folder that had no watch or under another name, is also reported as written.
func (t *watchTree) add(parent *node, name string, isFolder, unseen bool) error {
	t.drop(parent, name)
	t.names++
	if t.names > maxWatchedNames {
		return fmt.Errorf("a watch may cover %d files and folders; ignore some", maxWatchedNames)
	}
	path := filepath.Join(parent.path, name)
	if t.found == nil && !t.isAbove(path) {
		t.report(opCreate, path)
		if unseen && !isFolder && hasContent(path) {
			t.report(opWrite, path)
		}
	}
	if !isFolder {
		parent.children[name] = nil
		return nil
	}
	parent.children[name] = &node{}
	return t.enter(parent.children[name], path)
}

func hasContent(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() > 0
}

func (t *watchTree) drop(parent *node, name string) {
	child, known := parent.children[name]
	if !known {
		return
	}
	delete(parent.children, name)
	t.names--
	if child != nil {
		t.forget(child)
	}
}

// forget ends the watches at and below a folder.
func (t *watchTree) forget(n *node) {
	for name := range n.children {
		t.drop(n, name)
	}
	if n.watch == 0 {
		return
	}
	t.folders[n.watch] = slices.DeleteFunc(t.folders[n.watch], func(other *node) bool { return other == n })
	if len(t.folders[n.watch]) == 0 {
		delete(t.folders, n.watch)
		_, _ = unix.InotifyRmWatch(t.fd, uint32(n.watch)) // fails if the folder is gone
	}
	n.watch = 0
}

// hasTarget reports whether the target is known to exist.
func (t *watchTree) hasTarget() bool {
	n := t.top
	for name := range strings.SplitSeq(t.target[1:], "/") {
		if n == nil {
			return false
		}
		var known bool
		if n, known = n.children[name]; !known {
			return false
		}
	}
	return true
}

func (t *watchTree) apply(e fileEvent) error {
	folders := t.folders[e.watch]
	if e.has(unix.IN_Q_OVERFLOW) || e.has(unix.IN_UNMOUNT) && folders != nil {
		return t.begin(opOverflow)
	}
	if e.has(unix.IN_MOVED_FROM) && temporaryName.MatchString(e.name) {
		t.upload = e.cookie
	}
	for _, n := range slices.Clone(folders) {
		if e.name == "" || n.watch == 0 || !t.follows(filepath.Join(n.path, e.name), e.has(unix.IN_ISDIR)) {
			continue
		}
		if err := t.applyIn(n, e); err != nil {
			return err
		}
	}
	return nil
}

func (t *watchTree) applyIn(n *node, e fileEvent) error {
	path := filepath.Join(n.path, e.name)
	child, known := n.children[e.name]
	isFolder, above := e.has(unix.IN_ISDIR), t.isAbove(path)
	switch {
	case e.has(unix.IN_CREATE) && known: // it was there by the time that its folder was read
	case e.has(unix.IN_MOVED_TO) && known && child == nil && !isFolder && !above:
		t.report(opWrite, path)
	case e.has(unix.IN_CREATE | unix.IN_MOVED_TO):
		return t.add(n, e.name, isFolder, e.has(unix.IN_MOVED_TO) && e.cookie == t.upload)
	case e.has(unix.IN_DELETE | unix.IN_MOVED_FROM):
		t.reportGone(path, e)
		t.drop(n, e.name)
		// When two names are exchanged, one is said to have left after the other has arrived.
		if e.has(unix.IN_MOVED_FROM) {
			return t.addIfThere(n, e.name, false)
		}
	case above:
	case e.has(unix.IN_MODIFY):
		t.report(opWrite, path)
	case e.has(unix.IN_ATTRIB):
		t.report(opChmod, path)
		if child != nil && child.unreadable {
			return t.enter(child, path)
		}
	}
	return nil
}

func (t *watchTree) reportGone(path string, e fileEvent) {
	switch {
	case t.isAbove(path):
		if t.hasTarget() {
			t.report(opRemove, t.target)
		}
	case e.has(unix.IN_DELETE):
		t.report(opRemove, path)
	default:
		t.report(opRename, path)
	}
}
