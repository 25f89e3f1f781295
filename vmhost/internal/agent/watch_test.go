//go:build linux

package agent

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
)

// watched is a tree whose events are applied only between steps, so each step's report is exact.
type watched struct {
	*watchTree
	t    *testing.T
	top  string
	seen []string
}

func newWatched(t *testing.T, setup string, request protocol.Watch) *watched {
	top, err := filepath.EvalSymlinks(t.TempDir())
	succeed(t, err)
	w := &watched{t: t, top: top}
	w.run(setup)
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	succeed(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	ignored, err := ignoreRule(request.Ignore)
	succeed(t, err)
	w.watchTree = &watchTree{
		fd: fd, target: filepath.Join(top, request.Path), recursive: request.Recursive, ignored: ignored,
		report: func(op, path string) { w.seen = append(w.seen, op+" "+strings.TrimPrefix(path, top+"/")) },
	}
	succeed(t, w.begin(opReady))
	w.want("true", "ready "+request.Path)
	return w
}

// run takes a script, or "upload PATH".
func (w *watched) run(script string) {
	w.t.Helper()
	path, isUpload := strings.CutPrefix(script, "upload ")
	if !isUpload {
		succeed(w.t, exec.CommandContext(w.t.Context(), "sh", "-ec", "cd "+quote(w.top)+"; "+script).Run())
		return
	}
	root, err := os.OpenRoot(w.top)
	succeed(w.t, err)
	defer root.Close()
	succeed(w.t, archive.Replace(root, path, func(temporary string) error {
		return archive.WriteNew(root, temporary, strings.NewReader("text"), 0o644)
	}))
}

func (w *watched) want(script, want string) {
	w.t.Helper()
	w.run(script)
	buffer := make([]byte, 64<<10)
	for n, _ := unix.Read(w.fd, buffer); n > 0; n, _ = unix.Read(w.fd, buffer) {
		for event := range fileEvents(buffer[:n]) {
			succeed(w.t, w.apply(event))
		}
	}
	if got := strings.Join(w.seen, ", "); got != want {
		w.t.Errorf("after %q: got %q, want %q", script, got, want)
	}
	w.seen = nil
}

func TestWatchOfAFileFollowsItsName(t *testing.T) {
	w := newWatched(t, "mkdir -p a/b; touch a/b/f", protocol.Watch{Path: "a/b/f"})
	w.want("upload a/b/f", "write a/b/f")
	w.want("upload a/b/f", "write a/b/f")
	w.want("echo >> a/b/f", "write a/b/f")
	w.want("upload a/b/other", "")
	w.want("sed -i s/t/T/ a/b/f", "write a/b/f")
	w.want("mv a/b/f a/b/f~; echo > a/b/f; rm a/b/f~", "rename a/b/f, create a/b/f, write a/b/f")
	w.want("rm a/b/f", "remove a/b/f")
	w.want("upload a/b/f", "create a/b/f, write a/b/f")
	w.want("rm -r a", "remove a/b/f")
	w.want("mkdir -p a/b; echo > a/b/f", "create a/b/f, write a/b/f")
	w.want("mv a old; echo >> old/b/f", "remove a/b/f")
	w.want("ln -s old a; echo >> a/b/f", "")
	w.want("rm a; mv old a", "create a/b/f, write a/b/f")
	w.want("chmod 600 a/b/f", "chmod a/b/f")
}

func TestWatchOfAFolderFollowsItsName(t *testing.T) {
	w := newWatched(t, "mkdir -p d/sub", protocol.Watch{Path: "d"})
	w.want("upload d/f", "create d/f, write d/f")
	w.want("upload d/f", "write d/f")
	w.want("touch d/sub/deep beside; : > d/.berth-mine", "create d/.berth-mine")
	w.want("rm d/.berth-mine d/f; rm -r d", "remove d/.berth-mine, remove d/f, remove d/sub, remove d")
	w.want("mkdir d; : > d/g", "create d, create d/g")
	w.want("echo >> d/g", "write d/g")
}

func TestRecursiveWatchFollowsFoldersThatMove(t *testing.T) {
	w := newWatched(t, "mkdir -p d/a/b elsewhere; : > d/a/b/f", protocol.Watch{Path: "d", Recursive: true})
	w.want("upload d/a/b/f", "write d/a/b/f")
	w.want("mv d/a d/c", "rename d/a, create d/c, create d/c/b, create d/c/b/f, write d/c/b/f")
	w.want("echo >> d/c/b/f", "write d/c/b/f")
	w.want("mv d/c out; echo >> out/b/f", "rename d/c")
	w.want("ln -s ../elsewhere d/link; touch d/link/unseen", "create d/link")
	w.want("mkdir d/x; rmdir d/x; mkdir d/x", "create d/x, remove d/x, create d/x")
	w.want(": > d/x/f", "create d/x/f")

	succeed(t, w.apply(fileEvent{watch: -1, mask: unix.IN_Q_OVERFLOW}))
	w.want("echo >> d/x/f", "overflow d, write d/x/f")
}

func TestIgnoredPathsAreNeitherReportedNorWatched(t *testing.T) {
	ignore := []string{"node_modules/", "*.{log,tmp}", "!keep.log", "/build"}
	w := newWatched(t, "mkdir -p d/node_modules/a d/src", protocol.Watch{Path: "d", Recursive: true, Ignore: ignore})
	watches := len(w.folders)
	w.want("cd d; mkdir -p build/a src/node_modules/b; touch node_modules/a/f a.log src/b.tmp", "")
	if want := strings.Count(w.top, "/") + 3; watches != want || len(w.folders) != want { // those above, d and src
		t.Errorf("there were %d watches and are %d, want %d", watches, len(w.folders), want)
	}
	w.want(": > d/src/keep.log; mkdir d/src/build", "create d/src/keep.log, create d/src/build")
	w.want("mv d/a.log d/a.txt", "create d/a.txt")

	if _, err := ignoreRule([]string{"[a"}); !errors.Is(err, protocol.ErrInvalidRequest) {
		t.Errorf("a broken glob: %v", err)
	}
}

func TestWatchThatFallsBehindSaysSoAndGoesOn(t *testing.T) {
	w := newWatched(t, "mkdir d", protocol.Watch{Path: "d", Recursive: true})
	w.run("mkdir d/missed")
	flood, err := os.Create(filepath.Join(t.TempDir(), "events"))
	succeed(t, err)
	defer flood.Close()
	succeed(t, flood.Truncate(maxBacklog+unix.SizeofInotifyEvent))
	events := newBacklog(int(flood.Fd()))
	succeed(t, events.collect())
	succeed(t, events.drainInto(w.watchTree))
	w.want(": > d/missed/f", "overflow d, create d/missed/f")
}

func TestJournalLeavesOutAnUploadUnderWay(t *testing.T) {
	top := t.TempDir()
	j := journalOf(t, top)
	root, err := os.OpenRoot(top)
	succeed(t, err)
	defer root.Close()
	succeed(t, archive.Replace(root, "f", func(temporary string) error {
		err := archive.WriteNew(root, temporary, strings.NewReader(""), 0o644)
		if report := j.report(); len(report.Paths) > 0 {
			t.Errorf("during the upload, the report is %+v", report)
		}
		return err
	}))
	if report := j.report(); strings.Join(report.Paths, " ") != top+"/f" {
		t.Errorf("after it, the report is %+v", report)
	}
}

func TestWatchFollowsNamesThatAreExchanged(t *testing.T) {
	w := newWatched(t, "mkdir d new", protocol.Watch{Path: "d", Recursive: true})
	succeed(t, unix.Renameat2(unix.AT_FDCWD, w.top+"/new", unix.AT_FDCWD, w.top+"/d", unix.RENAME_EXCHANGE))
	w.want("true", "create d, rename d, create d")
	w.want(": > d/f; : > new/unseen", "create d/f")
}
