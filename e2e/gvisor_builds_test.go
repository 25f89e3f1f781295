package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// builtGVisor returns the folder of gVisor's programs that lies beside berth.
func builtGVisor(t *testing.T) string { return filepath.Join(filepath.Dir(Binary(t)), "gvisor") }

// restampedGVisor returns a folder with another build of gVisor. Its version, which is all that gVisor goes by,
// starts with the letter.
func restampedGVisor(t *testing.T, letter string) string {
	printed, err := exec.Command(filepath.Join(builtGVisor(t), "runsc"), "--version").Output()
	Must(t, err)
	version := strings.Fields(string(printed))[2]
	programs, err := os.ReadDir(builtGVisor(t))
	Must(t, err)
	dir := t.TempDir()
	for _, entry := range programs {
		program, err := os.ReadFile(filepath.Join(builtGVisor(t), entry.Name()))
		Must(t, err)
		program = bytes.ReplaceAll(program, []byte(version), []byte(letter+version[1:]))
		Must(t, os.WriteFile(filepath.Join(dir, entry.Name()), program, 0o755))
	}
	return dir
}

// awaitCollection returns when two scans have each deleted something, as many as it takes to lose an object.
func awaitCollection(t *testing.T, s *Site, host *Daemon) {
	for _, name := range []string{"garbage-1", "garbage-2"} {
		s.CLI(t, "volume", "create", name, "--size", "16M")
		from := len(host.Log.String())
		s.CLI(t, "volume", "rm", name)
		Eventually(t, "something is collected", func() bool {
			return strings.Contains(host.Log.String()[from:], "collected what nothing uses")
		})
	}
	if strings.Contains(host.Log.String(), "cannot collect") {
		t.Error("collection met something that it cannot read")
	}
}

const eagerCollection = "BERTH_COLLECTION_GRACE=1s"

func TestFilesOutliveTheGVisorThatStoredThem(t *testing.T) {
	UseDriver(t, GVisor)
	// The older build is the restamped one, so that the bucket has its only copy.
	data, older := t.TempDir(), restampedGVisor(t, "u")
	before := startUp(t, data, "BERTH_GVISOR="+older)
	b := Box{Site: before.Site, ID: before.CLI(t, "create")}
	b.Want(t, `mkdir -m 750 kept; head -c 3M /dev/urandom > kept/data; ln kept/data hard; ln -s kept/data soft
		echo scrap > /tmp/note; sudo rm /usr/bin/yes; sleep 1000 > /dev/null 2>&1 &`, "")
	const list = `stat -c '%N %a %U %h %y' kept hard soft; md5sum soft /tmp/note; test ! -e /usr/bin/yes`
	files := strings.TrimSpace(b.Result(t, Job{Command: list}).Stdout)
	before.Pause(t, b.ID)
	before.Interrupt(t)
	Must(t, os.RemoveAll(older))

	after := startUp(t, data, "BERTH_CACHE="+t.TempDir(), eagerCollection)
	b.Site = after.Site
	WantCode(t, Failure(b.Client.ResumeSession(Bounded(t), b.ID)), protocol.ErrSnapshotMismatch, `version "u`)
	b.WantStillAsleep(t, b.ID)
	awaitCollection(t, after.Site, after.Daemon)

	after.CLI(t, "rescue", b.ID)
	b.Want(t, list, files)
	b.Want(t, "pgrep -c sleep || true", "0")
	after.Pause(t, b.ID)
	b.Want(t, list, files)
}
