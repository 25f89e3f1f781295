//go:build linux

package agent

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func journalOf(t *testing.T, top string) *journal {
	j := openJournal(top)
	t.Cleanup(func() { _ = unix.Close(j.fd) })
	return j
}

func TestJournalReportsEachChangeOnce(t *testing.T) {
	top := t.TempDir()
	run := func(script string) {
		t.Helper()
		succeed(t, exec.CommandContext(t.Context(), "sh", "-ec", "cd "+quote(top)+"; "+script).Run())
	}
	run("mkdir -p old/deep; touch old/deep/a b")
	j := journalOf(t, top)
	run("touch before")
	j.begin(nil)
	for _, step := range []struct{ script, want string }{
		{"cat b", ""},
		{"echo >> old/deep/a; rm b", "b old/deep/a"},
		{"mkdir -p new/sub; touch new/sub/c; ln -s / link", "link new new/sub new/sub/c"},
		{"echo > draft; mv draft new/sub/c", "new/sub/c"},
		{"mv old moved", "moved moved/deep moved/deep/a old"},
		{"chmod 600 moved/deep/a", "moved/deep/a"},
		{"rm -r new; mkdir new; touch new/d", "new new/d new/sub new/sub/c"},
		{"true", ""},
	} {
		run(step.script)
		j.begin(nil) // as a wake does
		report := j.report()
		got := strings.ReplaceAll(strings.Join(report.Paths, " "), top+"/", "")
		if got != step.want || report.Truncated {
			t.Errorf("after %q: got %q, truncated %v, want %q", step.script, got, report.Truncated, step.want)
		}
	}
}

func TestJournalSaysWhenItLeavesChangesOut(t *testing.T) {
	top := t.TempDir()
	j := journalOf(t, top)
	for i := range guest.MaxChanges + 1 {
		succeed(t, os.WriteFile(filepath.Join(top, strconv.Itoa(i)), nil, 0o600))
	}
	if report := j.report(); len(report.Paths) != guest.MaxChanges || !report.Truncated {
		t.Errorf("got %d paths, truncated %v", len(report.Paths), report.Truncated)
	}
	if report := j.report(); len(report.Paths) != 0 || report.Truncated {
		t.Errorf("the next report is %+v", report)
	}
}

func TestJournalKeepsItsQueueShort(t *testing.T) {
	top := t.TempDir()
	j := journalOf(t, top)
	churned := filepath.Join(top, strings.Repeat("n", 240))
	for range maxQueued / 256 {
		succeed(t, os.WriteFile(churned, nil, 0o600))
		succeed(t, os.Remove(churned))
	}
	j.trim()
	if queued := j.queuedBytes(); queued > 1024 {
		t.Errorf("%d bytes are still queued", queued)
	}
	if report := j.report(); !report.Truncated {
		t.Errorf("the report is %+v", report)
	}
	succeed(t, os.WriteFile(filepath.Join(top, "later"), nil, 0o600))
	if report := j.report(); len(report.Paths) != 1 || report.Truncated {
		t.Errorf("the next report is %+v", report)
	}
}
