//go:build linux

package agent

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	// maxWatched bounds the folders that are watched, each of which the kernel must keep in memory.
	maxWatched = 4096
	// maxEvents is as many as the kernel queues.
	maxEvents = 16384
	// maxQueued is the bytes of that many events with short names.
	maxQueued = maxEvents * 2 * unix.SizeofInotifyEvent
	// How long folders may be searched for. The next report goes on from there.
	bootSearch   = 10 * time.Second
	helloSearch  = 100 * time.Millisecond
	reportSearch = 500 * time.Millisecond

	changeEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_MOVE
	watchFlags   = changeEvents | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK
)

// journal knows what has changed under a folder. The kernel queues the events and nobody
// reads them until a report is due, so a busy guest is not slowed and a quiet one costs one read.
type journal struct {
	top string
	fd  int

	mu      sync.Mutex
	begun   bool
	paths   map[int]string // by watch
	watches map[string]int
	pending []unwatched
	// overfull says that some folders are neither watched nor pending.
	overfull bool
	// changed says of each path whether it is new since the last report.
	changed   map[string]bool
	truncated bool
}

// unwatched is a folder that has yet to be searched. All in a new one counts as changed.
type unwatched struct {
	path  string
	isNew bool
}

// openJournal is for the boot, so that clones share the work. Without inotify, every report is truncated.
func openJournal(top string) *journal {
	j := &journal{top: top, paths: map[int]string{}, watches: map[string]int{}, changed: map[string]bool{}}
	j.fd, _ = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	j.queue(top, false)
	j.search(bootSearch)
	return j
}

// begin drops what came before the session, and takes in the volumes that cover folders. Only the first call counts.
func (j *journal) begin(mounts []guest.Mount) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.begun {
		return
	}
	j.begun = true
	j.drain()
	for _, m := range mounts {
		if path := filepath.Clean(m.Path); within(path, j.top) {
			j.unwatch(path)
			j.queue(path, false)
		}
	}
	for i := range j.pending {
		j.pending[i].isNew = false
	}
	j.search(helloSearch)
	clear(j.changed)
	j.truncated = false
}

// trim drops the events of a queue that has grown too long, and the next report says so. Linux would do that itself,
// but gVisor's queue has no end, and lies in the sandbox's memory on the host.
func (j *journal) trim() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.queuedBytes() <= maxQueued {
		return
	}
	j.drain()
	buffer := make([]byte, 64<<10)
	for left := j.queuedBytes(); left > 0; {
		n, _ := unix.Read(j.fd, buffer)
		if n <= 0 {
			break
		}
		left -= n
	}
	j.restart()
}

func (j *journal) queuedBytes() int {
	n, _ := unix.IoctlGetUint32(j.fd, unix.TIOCINQ) // without inotify there are none
	return int(n)
}

// report returns the changes since the last one. It is truncated whenever some may have been missed.
func (j *journal) report() *guest.Changes {
	j.trim()
	j.mu.Lock()
	defer j.mu.Unlock()
	// What happened in a folder before it was watched is unknown.
	j.truncated = len(j.pending) > 0 || j.overfull
	j.drain()
	if _, watched := j.watches[j.top]; !watched && len(j.pending) == 0 {
		j.queue(j.top, true)
	}
	j.search(reportSearch)
	defer clear(j.changed)
	truncated := j.truncated || len(j.pending) > 0 || j.overfull
	return &guest.Changes{Paths: slices.Sorted(maps.Keys(j.changed)), Truncated: truncated}
}

func (j *journal) note(path string, isNew bool) {
	path = strings.ToValidUTF8(path, "?")
	if _, known := j.changed[path]; known || temporaryName.MatchString(filepath.Base(path)) {
		return
	}
	if len(j.changed) == guest.MaxChanges || len(path) > guest.MaxChangedPath {
		j.truncated = true
		return
	}
	j.changed[path] = isNew
}

func (j *journal) drain() {
	var buffer [4096]byte
	var restart bool
	for count := 0; ; {
		n, _ := unix.Read(j.fd, buffer[:])
		if n <= 0 {
			break
		}
		for e := range fileEvents(buffer[:n]) {
			count++
			j.apply(e.watch, e.mask, e.name)
			// Events were lost, or there is room for folders that had none.
			restart = restart || e.has(unix.IN_Q_OVERFLOW) || j.overfull && e.has(unix.IN_IGNORED)
		}
		if count > maxEvents { // do not chase a program that goes on writing
			j.truncated = true
			break
		}
	}
	if restart {
		j.restart()
	}
}

// restart forgets every watch, so that the next search finds the folders as they are.
func (j *journal) restart() {
	j.unwatch(j.top)
	j.pending = nil
	j.overfull = false
	j.truncated = true
	j.queue(j.top, false)
}

func (j *journal) apply(watch int, mask uint32, name string) {
	folder, known := j.paths[watch]
	if known && mask&unix.IN_IGNORED != 0 {
		j.forget(folder, watch)
	}
	if !known || name == "" {
		return
	}
	path := filepath.Join(folder, name)
	gone := mask&(unix.IN_DELETE|unix.IN_MOVED_FROM) != 0
	if gone && j.changed[path] {
		delete(j.changed, path) // a temporary file
	} else {
		j.note(path, mask&unix.IN_CREATE != 0)
	}
	if _, watched := j.watches[path]; watched && mask&unix.IN_MOVED_FROM != 0 {
		j.unwatch(path)
	} else if mask&unix.IN_ISDIR != 0 && mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0 {
		j.queue(path, true)
	}
}

func (j *journal) forget(path string, watch int) {
	delete(j.paths, watch)
	if j.watches[path] == watch {
		delete(j.watches, path)
	}
}

func (j *journal) unwatch(top string) {
	for watch, path := range j.paths {
		if path == top || strings.HasPrefix(path, top+"/") {
			_, _ = unix.InotifyRmWatch(j.fd, uint32(watch)) // fails if the folder is gone
			j.forget(path, watch)
		}
	}
}

func (j *journal) queue(path string, isNew bool) {
	if len(j.paths)+len(j.pending) >= maxWatched || len(path) > guest.MaxChangedPath {
		j.overfull = true
		return
	}
	j.pending = append(j.pending, unwatched{path, isNew})
}

// search watches pending folders, the shallowest first, for about as long as limit.
func (j *journal) search(limit time.Duration) {
	for deadline := time.Now().Add(limit); len(j.pending) > 0 && time.Now().Before(deadline); {
		next := j.pending[0]
		j.pending = j.pending[1:]
		// One that has gone meanwhile is in the events of its parent.
		err := j.watch(next, deadline.Add(limit))
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
			j.overfull = true
		}
	}
}

func (j *journal) watch(folder unwatched, deadline time.Time) error {
	watch, err := unix.InotifyAddWatch(j.fd, folder.path, watchFlags)
	if err != nil {
		return err
	}
	j.forget(j.paths[watch], watch)
	j.paths[watch] = folder.path
	j.watches[folder.path] = watch
	listing, err := os.OpenFile(folder.path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer listing.Close()
	for time.Now().Before(deadline) {
		entries, _ := listing.ReadDir(256)
		if len(entries) == 0 {
			return nil
		}
		for _, entry := range entries {
			path := filepath.Join(folder.path, entry.Name())
			if folder.isNew {
				j.note(path, true)
			}
			if entry.IsDir() {
				j.queue(path, folder.isNew)
			}
		}
	}
	return os.ErrDeadlineExceeded
}
