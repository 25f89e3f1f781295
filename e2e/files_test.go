package e2e

import (
	"archive/tar"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestFiles(t *testing.T) {
	b := sharedUp(t).NewBox(t, protocol.CreateRequest{})
	t.Run("a script keeps its mode and owner", func(t *testing.T) {
		Must(t, b.Put(t, "new/bin/script", "#!/bin/sh\necho one\n", client.WithMode(0o755)))
		b.Want(t, "new/bin/script; ln -s bin/script new/link", "one")
		b.Pause(t, b.ID)
		Must(t, b.Put(t, "/workspace/new/link", "#!/bin/sh\necho two\n"))
		b.Want(t, "new/bin/script; echo echo three >> new/bin/script", "two")
		Must(t, b.Put(t, "new/bin/script", b.Get(t, "new/link"), client.AsUser("root")))
		b.Want(t, "new/link; stat -c '%A %U' new/bin/script new/bin new/link",
			"two\nthree\n-rwxr-xr-x user\ndrwxr-xr-x user\nlrwxrwxrwx user")
	})
	t.Run("bytes and ranges", func(t *testing.T) {
		data := make([]byte, 6<<20+7)
		rand.Read(data)
		const name = "odd 'name' €\n&?#%.bin"
		Must(t, b.Put(t, name, string(data)))
		b.Prints(t, Job{Command: `sha256sum < "$NAME"`, Env: map[string]string{"NAME": name}},
			fmt.Sprintf("%x  -", sha256.Sum256(data)))
		for want, got := range map[string]string{
			string(data): b.Get(t, name), string(data[1<<20:][:70000]): b.Get(t, name, client.WithRange(1<<20, 70000)),
			string(data[len(data)-5:]): b.Get(t, name, client.WithRange(-5, 0)),
		} {
			if got != want {
				t.Errorf("read %d bytes that differ from the %d written", len(got), len(want))
			}
		}
		WantCode(t, Failure(b.Client.ReadFile(Bounded(t), b.ID, name, client.WithRange(7<<20, 1))),
			protocol.ErrInvalidRange, "6291463")
		Must(t, b.Put(t, "empty", ""))
		if got := b.Get(t, "empty"); got != "" {
			t.Errorf("an empty file has %q", got)
		}

		// A download that nobody reads holds up nothing else.
		b.Want(t, "truncate -s 1G huge", "")
		unread := b.Open(t, http.MethodGet, "/files?path=huge", nil)
		b.Want(t, "sleep 1; echo free", "free")
		Must(t, unread.Body.Close())
	})
	t.Run("a cut upload changes nothing", func(t *testing.T) {
		Must(t, b.Put(t, "cut/file", "old"))
		cut := io.MultiReader(strings.NewReader(strings.Repeat("new", 1<<20)), iotest.ErrReader(errors.New("cut")))
		if Failure(b.Client.WriteFile(Bounded(t), b.ID, "cut/file", cut)) == nil {
			t.Fatal("it succeeded")
		}
		b.Want(t, `until [ "$(ls -A cut)" = file ]; do sleep 0.1; done; cat cut/file`, "old")
	})
	t.Run("folders", func(t *testing.T) { folders(t, b) })
	t.Run("refusals name the file", func(t *testing.T) {
		ctx := Bounded(t)
		b.Want(t, "mkdir -p full/in; mkfifo pipe; ln -s loop loop", "")
		WantCode(t, Failure(b.Client.ReadFile(ctx, b.ID, "nothing")), protocol.ErrFileNotFound, "/workspace/nothing")
		WantCode(t, Failure(b.Client.ReadFile(ctx, b.ID, "/etc/shadow")), protocol.ErrPermissionDenied, "/etc/shadow")
		WantCode(t, Failure(b.Client.ReadFile(ctx, b.ID, "loop")), protocol.ErrConflict, "loop")
		for _, path := range []string{"full", "pipe", "/dev/zero"} {
			WantCode(t, Failure(b.Client.ReadFile(ctx, b.ID, path)), protocol.ErrNotAFile, path)
			WantCode(t, b.Put(t, path, "x"), protocol.ErrNotAFile, path)
		}
		WantCode(t, Failure(b.Client.ReadArchive(ctx, b.ID, "pipe")), protocol.ErrNotAFolder, "pipe")
		WantCode(t, b.Put(t, "/etc/passwd", strings.Repeat("x", 8<<20)), protocol.ErrPermissionDenied, "/etc/passwd")
		WantCode(t, b.Put(t, "meant-as-folder/", "x"), protocol.ErrNotAFile, "meant-as-folder/")
		WantCode(t, b.Put(t, "pipe/under", "x"), protocol.ErrNotAFolder, "pipe")
		WantCode(t, b.Client.RemoveFile(ctx, b.ID, "full"), protocol.ErrFolderNotEmpty, "full")
		WantCode(t, Failure(b.Client.MakeFolder(ctx, b.ID, "pipe")), protocol.ErrFileExists, "pipe")
		if !strings.HasPrefix(b.Get(t, "/etc/shadow", client.AsUser("root")), "root:") {
			t.Error("root cannot read /etc/shadow")
		}
	})
	t.Run("sudo passes any permission, and attributes outlast a restart", func(t *testing.T) {
		const query = "?path=/root/made/file&sudo=true"
		put := b.Open(t, "PUT", "/files"+query+"&attribute=user.a=1", strings.NewReader("x"))
		if put.StatusCode != http.StatusOK {
			t.Fatal(ReadWhole(t, put.Body, nil))
		}
		b.Want(t, "sudo stat -c %U /root/made /root/made/file", "user\nuser")
		fork, err := b.Client.Fork(Bounded(t), b.ID, protocol.ForkRequest{})
		Must(t, err)
		defer func() { Must(t, b.Client.DeleteSession(Bounded(t), fork.ID)) }()
		b.CLI(t, "restart", fork.ID)
		stat := Box{Site: b.Site, ID: fork.ID}.Open(t, "GET", "/files/stat"+query+"&details=true", nil)
		if got := ReadWhole(t, stat.Body, nil); !strings.Contains(got, `"attributes":{"user.a":"1"}`) {
			t.Errorf("the file is %s", got)
		}
	})
	t.Run("a guest pid is the guest's", func(t *testing.T) {
		result := b.Result(t, Job{Command: "echo $$ $PWD", User: "root", PreferHome: true})
		if want := fmt.Sprintln(result.GuestPID, "/root"); result.Stdout != want {
			t.Errorf("it printed %q, want %q", result.Stdout, want)
		}
	})
	t.Run("a watch outlasts a pause", func(t *testing.T) {
		b.Want(t, "mkdir watched", "")
		watcher, err := Connect(t, b.Client, b.ID).Watch(Bounded(t), protocol.Watch{Path: "watched", Recursive: true})
		Must(t, err)
		see := func(op, path string) {
			t.Helper()
			for ctx, want := Bounded(t), (protocol.FileChange{Op: op, Path: "/workspace/watched/" + path}); ; {
				if change, err := watcher.Next(ctx); err != nil {
					t.Fatalf("waiting for %v: %v", want, err)
				} else if change == want {
					return
				}
			}
		}
		b.Want(t, "mkdir -p watched/a/b; touch watched/a/b/file", "")
		see("create", "a/b/file")
		b.Pause(t, b.ID)
		b.Want(t, "echo more >> watched/a/b/file; rm watched/a/b/file", "")
		see("write", "a/b/file")
		see("remove", "a/b/file")
		Must(t, watcher.Close())
	})
}

func folders(t *testing.T, b Box) {
	ctx := Bounded(t)
	Must(t, b.Client.WriteArchive(ctx, b.ID, "tree", TarOf(t,
		tar.Header{Name: "sub/run", Mode: 0o4750, Size: 3},
		tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "sub/run"},
	)))
	b.Want(t, "cd tree; stat -c '%a %U' sub/run; cat link; mkdir many; cd many; touch $(seq 1100)", "750 user\nxxx")
	var names []string
	for file, err := range b.Client.Files(ctx, b.ID, "tree/many") {
		Must(t, err)
		names = append(names, file.Name)
	}
	if len(slices.Compact(names)) != 1100 || !slices.IsSorted(names) {
		t.Errorf("listed %d names", len(names))
	}
	Must(t, b.Client.RemoveFile(ctx, b.ID, "tree/many", client.Recursive()))
	Must(t, Failure(b.Client.MakeFolder(ctx, b.ID, "tree/made/deep", client.WithMode(0o700))))
	Must(t, Failure(b.Client.MoveFile(ctx, b.ID, "tree/sub", "tree/made/sub")))
	link, err := b.Client.StatFile(ctx, b.ID, "tree/link")
	if err != nil || link.Type != protocol.TypeSymlink || link.Target != "sub/run" ||
		link.Path != "/workspace/tree/link" || link.UID != 1000 {
		t.Errorf("got %+v, %v", link, err)
	}
	body, err := b.Client.ReadArchive(ctx, b.ID, "tree")
	var entries []string
	for archive := tar.NewReader(strings.NewReader(ReadWhole(t, body, err))); ; {
		header, err := archive.Next()
		if err != nil {
			break
		}
		entries = append(entries, fmt.Sprintf("%s %o", header.Name, header.Mode))
	}
	got := strings.Join(entries, ", ")
	if got != "link 777, made/ 755, made/deep/ 700, made/sub/ 755, made/sub/run 750" {
		t.Errorf("the archive has %s", got)
	}
}
