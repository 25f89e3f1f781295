package fast

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func TestCommandLineRunsAndCopies(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	verb := func(stdin string, code int, args ...string) (stdout, stderr string) {
		t.Helper()
		cmd := Berth(t, append([]string{"BERTH_URL=" + b.URL, "BERTH_TOKEN=" + b.Admin}, args...)...)
		var out, errs bytes.Buffer
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &errs
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
			t.Fatalf("berth %q: %v, want the code %d: %s", args, err, code, &errs)
		}
		return out.String(), errs.String()
	}
	b.Pause(t, b.ID)
	if stdout, stderr := verb("b\na\n", 3, "exec", b.ID, "--id", "first", "--", "sh", "-c",
		`sort; printf '\377%s' "$0" >&2; exit 3`, " spaced "); stdout != "a\nb\n" || stderr != "\xff spaced " {
		t.Errorf("exec printed %q and %q", stdout, stderr)
	}
	if stdout, stderr := verb("", 0, "logs", b.ID, "first"); stdout != "a\nb\n" || stderr != "\xff spaced " {
		t.Errorf("logs printed %q and %q", stdout, stderr)
	}
	if _, stderr := verb("", 124, "exec", b.ID, "--timeout", "1s", "--", "sleep",
		"300"); !strings.Contains(stderr, "timed out") {
		t.Errorf("a timeout printed %q", stderr)
	}
	if _, stderr := verb("", 127, "exec", b.ID, "--", "no-program"); !strings.Contains(stderr, "no-program") {
		t.Errorf("a missing program printed %q", stderr)
	}

	local := t.TempDir()
	Must(t, os.MkdirAll(filepath.Join(local, "project/bin"), 0o755))
	Must(t, os.WriteFile(filepath.Join(local, "project/bin/run"), []byte("#!/bin/sh\necho ran\n"), 0o755))
	verb("", 0, "cp", filepath.Join(local, "project"), b.ID+":/workspace")
	verb("piped", 0, "cp", "-", b.ID+":project/piped")
	b.Want(t, "project/bin/run; cat project/piped; ln -s "+local+" project/escape", "ran\npiped")
	verb("", 0, "cp", b.ID+":project", filepath.Join(local, "copy"))
	// The link came back as a link. Now the guest puts a folder in its place.
	b.Want(t, "rm project/escape; mkdir project/escape; touch project/escape/planted; mv project copy", "")
	// It may refuse or replace the link.
	_ = Berth(t, "BERTH_URL="+b.URL, "BERTH_TOKEN="+b.Admin, "cp", b.ID+":copy", local).Run()
	if _, err := os.Lstat(filepath.Join(local, "planted")); err == nil {
		t.Error("the guest wrote outside the target folder")
	}
	if info, err := os.Stat(filepath.Join(local, "copy/bin/run")); err != nil || info.Mode().Perm() != 0o755 {
		t.Errorf("the script came back as %v, %v", info, err)
	}
	if stdout, _ := verb("", 0, "cp", b.ID+":copy/piped", "-"); stdout != "piped" {
		t.Errorf("cp printed %q", stdout)
	}
}
