package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// TestFilesAsOnAMachine has what depends on the guest's kernel, or on its having more than one user.
func TestFilesAsOnAMachine(t *testing.T) {
	b := sharedUp(t).NewBox(t, protocol.CreateRequest{})
	root := client.AsUser("root")
	cp := func(t *testing.T, args ...string) (string, error) {
		args = append([]string{"BERTH_URL=" + b.URL, "BERTH_TOKEN=" + b.Admin, "cp"}, args...)
		output, err := Berth(t, args...).CombinedOutput()
		return string(output), err
	}

	t.Run("files whose size is not their length", func(t *testing.T) {
		ctx := Bounded(t)
		for _, path := range []string{"/proc/version", "/sys/devices/system/cpu/online"} {
			want := b.Result(t, Job{Argv: []string{"cat", path}}).Stdout
			if got := b.Get(t, path); got != want || want == "" {
				t.Errorf("%s has %q, not %q", path, got, want)
			}
			if got := b.Get(t, path, client.WithRange(-2, 0)); got != want[len(want)-2:] {
				t.Errorf("%s ends with %q", path, got)
			}
		}
		local := t.TempDir()
		err := b.Client.DownloadFolder(ctx, b.ID, "/proc/sys/kernel", local, client.Exclude("*/"))
		if _, partly := errors.AsType[*protocol.SkippedError](err); !partly {
			Must(t, err)
		}
		got, err := os.ReadFile(filepath.Join(local, "hostname"))
		if string(got) != b.Get(t, "/proc/sys/kernel/hostname") {
			t.Errorf("in an archive, the host's name is %q, %v", got, err)
		}
		found, err := b.Client.Search(ctx, b.ID, "/proc", protocol.SearchQuery{
			Pattern: "Linux version", FileQuery: protocol.FileQuery{Exclude: []string{"*/"}},
		}, root)
		Must(t, err)
		if !found.Truncated && found.Matches[len(found.Matches)-1].Path != "/proc/version" {
			t.Errorf("a search of /proc found %+v", found)
		}
		// Only some kernels have the file. None may show its addresses to a user.
		if modules, err := b.Client.ReadFile(ctx, b.ID, "/proc/modules"); err == nil {
			if text := ReadWhole(t, modules, nil); strings.Contains(text, "0xffff") {
				t.Errorf("a user read %.200q", text)
			}
		}

		writer := b.Begin(t, Job{Command: `mkdir logs; seq 50000 > logs/log; echo go
			while :; do seq 99 >> logs/log; done`})
		b.AwaitOutput(t, writer, "go")
		grown := b.Get(t, "logs/log")
		Must(t, b.Client.DownloadFolder(ctx, b.ID, "logs", local))
		Must(t, Failure(b.Client.KillProcess(ctx, b.ID, writer)))
		if !strings.Contains(grown, "\n50000\n") || !strings.HasPrefix(b.Get(t, "logs/log"), grown) {
			t.Errorf("a growing file came as %d other bytes", len(grown))
		}
	})

	t.Run("what exists stays as it is", func(t *testing.T) {
		ctx := Bounded(t)
		Must(t, Failure(b.Client.MakeFolder(ctx, b.ID, "/tmp", root, client.WithMode(0o755))))
		b.Want(t, `mkdir -m 700 /tmp/kept; echo old > /tmp/kept/mine
			echo old > shared; chmod 664 shared; sudo chown root shared; echo old > special; chmod 4750 special`, "")
		local := t.TempDir()
		Must(t, os.Mkdir(filepath.Join(local, "kept"), 0o755))
		Must(t, os.WriteFile(filepath.Join(local, "kept/mine"), []byte("new"), 0o600))
		Must(t, b.Client.UploadFolder(ctx, b.ID, local, "/tmp", root))
		Must(t, b.Put(t, "shared", "one two"))
		Must(t, Failure(b.Client.Edit(ctx, b.ID, "shared", protocol.FileEdit{Old: "one ", New: ""})))
		Must(t, Failure(b.Client.Edit(ctx, b.ID, "special", protocol.FileEdit{Old: "old", New: "new"}, root)))
		b.Want(t, "stat -c '%a %U' /tmp /tmp/kept /tmp/kept/mine shared special; cat /tmp/kept/mine shared special",
			"1777 root\n700 user\n600 user\n664 root\n4750 user\nnewtwonew")
		WantCode(t, Failure(b.Client.Edit(ctx, b.ID, "/etc/passwd", protocol.FileEdit{Old: "root:x"})),
			protocol.ErrPermissionDenied, "passwd")
	})

	t.Run("the tilde is the home of the user", func(t *testing.T) {
		ctx := Bounded(t)
		Must(t, b.Put(t, "~/t/a", "user's"))
		Must(t, b.Put(t, "~/a", "root's", root))
		Must(t, b.Put(t, "~$lock.docx", "named"))
		Must(t, Failure(b.Client.MoveFile(ctx, b.ID, "~/t/a", "~/t/b")))
		b.Want(t, `cat ~/t/b '~$lock.docx'; sudo cat ~root/a; test ! -e '~'`, "user'snamedroot's")
		local := t.TempDir()
		Must(t, Failure(cp(t, "--exclude", "/.*", b.ID+":~", local)))
		Must(t, Failure(cp(t, filepath.Join(local, "t/b"), b.ID+":~")))
		b.Prints(t, Job{Command: "cat b; ls t", Cwd: "~"}, "user'sb")
		watch := b.Begin(t, Job{Watch: &protocol.Watch{Path: "~/t"}})
		b.AwaitOutput(t, watch, `"/home/user/t"`)
	})

	t.Run("a folder with a file of root's", func(t *testing.T) {
		b.Want(t, `mkdir mixed; cd mixed; echo a > a; echo z > z
			sudo sh -c 'umask 77; echo x > private; mkdir closed; echo x > closed/x'`, "")
		local := t.TempDir()
		for _, target := range []string{local, "-"} {
			output, err := cp(t, b.ID+":mixed/.", target)
			if err == nil || !strings.Contains(output, `but "/workspace/mixed/closed": "permission denied", `+
				`"/workspace/mixed/private": "permission denied" (permission_denied)`) {
				t.Errorf("cp to %s printed %.2000q, %v", target, strings.ReplaceAll(output, "\x00", ""), err)
			}
		}
		got, _ := filepath.Glob(local + "/*")
		if strings.ReplaceAll(strings.Join(got, ""), local, "") != "/a/closed/z" {
			t.Errorf("%q arrived", got)
		}
		tar, err := b.Client.ReadArchive(Bounded(t), b.ID, "mixed")
		Must(t, err)
		defer tar.Close()
		Must(t, b.Client.WriteArchive(Bounded(t), b.ID, "again", tar))
		b.Want(t, "ls -A again", "a\nclosed\nz")
	})
}
