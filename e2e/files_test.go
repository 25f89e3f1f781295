package e2e

import (
	"archive/tar"
	"bytes"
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

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func (b box) put(t testing.TB, path, content string, options ...client.FileOption) error {
	return failure(b.client.WriteFile(bounded(t), b.id, path, strings.NewReader(content), options...))
}

func (b box) get(t testing.TB, path string, options ...client.FileOption) string {
	t.Helper()
	file, err := b.client.ReadFile(bounded(t), b.id, path, options...)
	return readWhole(t, file, err)
}

func tarOf(t testing.TB, headers ...tar.Header) io.Reader {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		must(t, w.WriteHeader(&header))
		must(t, failure(w.Write(bytes.Repeat([]byte("x"), int(header.Size)))))
	}
	must(t, w.Close())
	return bytes.NewReader(archive.Bytes())
}

func TestFiles(t *testing.T) {
	b := sharedUp(t).newBox(t, protocol.CreateRequest{})
	t.Run("a script keeps its mode and owner", func(t *testing.T) {
		must(t, b.put(t, "new/bin/script", "#!/bin/sh\necho one\n", client.WithMode(0o755)))
		b.want(t, "new/bin/script; ln -s bin/script new/link", "one")
		b.pause(t, b.id)
		must(t, b.put(t, "/workspace/new/link", "#!/bin/sh\necho two\n"))
		b.want(t, "new/bin/script; echo echo three >> new/bin/script", "two")
		must(t, b.put(t, "new/bin/script", b.get(t, "new/link"), client.AsUser("root")))
		b.want(t, "new/link; stat -c '%a %U %F' new/bin/script new/bin new/link", "two\nthree\n755 user regular file\n755 user directory\n777 user symbolic link")
	})
	t.Run("bytes and ranges", func(t *testing.T) {
		data := make([]byte, 6<<20+7)
		rand.Read(data)
		const name = "odd 'name' €\n&?#%.bin"
		must(t, b.put(t, name, string(data)))
		b.prints(t, job{Command: `sha256sum < "$NAME"`, Env: map[string]string{"NAME": name}}, fmt.Sprintf("%x  -", sha256.Sum256(data)))
		for want, got := range map[string]string{
			string(data): b.get(t, name), string(data[1<<20:][:70000]): b.get(t, name, client.WithRange(1<<20, 70000)),
			string(data[len(data)-5:]): b.get(t, name, client.WithRange(-5, 0)),
		} {
			if got != want {
				t.Errorf("read %d bytes that differ from the %d written", len(got), len(want))
			}
		}
		wantCode(t, failure(b.client.ReadFile(bounded(t), b.id, name, client.WithRange(7<<20, 1))), protocol.ErrInvalidRange, "6291463")
		must(t, b.put(t, "empty", ""))
		if got := b.get(t, "empty"); got != "" {
			t.Errorf("an empty file has %q", got)
		}

		// A download that nobody reads holds up nothing else.
		b.want(t, "truncate -s 1G huge", "")
		unread := b.open(t, http.MethodGet, "/files?path=huge", nil)
		b.want(t, "sleep 1; echo free", "free")
		must(t, unread.Body.Close())
	})
	t.Run("a cut upload changes nothing", func(t *testing.T) {
		must(t, b.put(t, "cut/file", "old"))
		cut := io.MultiReader(strings.NewReader(strings.Repeat("new", 1<<20)), iotest.ErrReader(errors.New("cut")))
		if failure(b.client.WriteFile(bounded(t), b.id, "cut/file", cut)) == nil {
			t.Fatal("it succeeded")
		}
		b.want(t, `until [ "$(ls -A cut)" = file ]; do sleep 0.1; done; cat cut/file`, "old")
	})
	t.Run("folders", b.folders)
	t.Run("refusals name the file", func(t *testing.T) {
		ctx := bounded(t)
		b.want(t, "mkdir -p full/in; mkfifo pipe; ln -s loop loop", "")
		wantCode(t, failure(b.client.ReadFile(ctx, b.id, "nothing")), protocol.ErrFileNotFound, "/workspace/nothing")
		wantCode(t, failure(b.client.ReadFile(ctx, b.id, "/etc/shadow")), protocol.ErrPermissionDenied, "/etc/shadow")
		wantCode(t, failure(b.client.ReadFile(ctx, b.id, "loop")), protocol.ErrConflict, "loop")
		for _, path := range []string{"full", "pipe", "/dev/zero"} {
			wantCode(t, failure(b.client.ReadFile(ctx, b.id, path)), protocol.ErrNotAFile, path)
			wantCode(t, b.put(t, path, "x"), protocol.ErrNotAFile, path)
		}
		wantCode(t, failure(b.client.ReadArchive(ctx, b.id, "pipe")), protocol.ErrNotAFolder, "pipe")
		wantCode(t, b.put(t, "/etc/passwd", strings.Repeat("x", 8<<20)), protocol.ErrPermissionDenied, "/etc/passwd")
		wantCode(t, b.put(t, "meant-as-folder/", "x"), protocol.ErrNotAFile, "meant-as-folder/")
		wantCode(t, b.put(t, "pipe/under", "x"), protocol.ErrNotAFolder, "pipe")
		wantCode(t, b.client.RemoveFile(ctx, b.id, "full"), protocol.ErrFolderNotEmpty, "full")
		wantCode(t, failure(b.client.MakeFolder(ctx, b.id, "pipe")), protocol.ErrFileExists, "pipe")
		if !strings.HasPrefix(b.get(t, "/etc/shadow", client.AsUser("root")), "root:") {
			t.Error("root cannot read /etc/shadow")
		}
	})
	t.Run("a watch outlasts a pause", func(t *testing.T) {
		b.want(t, "mkdir watched", "")
		watcher, err := connect(t, b.client, b.id).Watch(bounded(t), protocol.Watch{Path: "watched", Recursive: true})
		must(t, err)
		see := func(op, path string) {
			t.Helper()
			for ctx, want := bounded(t), (protocol.FileChange{Op: op, Path: "/workspace/watched/" + path}); ; {
				if change, err := watcher.Next(ctx); err != nil {
					t.Fatalf("waiting for %v: %v", want, err)
				} else if change == want {
					return
				}
			}
		}
		b.want(t, "mkdir -p watched/a/b; touch watched/a/b/file", "")
		see("create", "a/b/file")
		b.pause(t, b.id)
		b.want(t, "echo more >> watched/a/b/file; rm watched/a/b/file", "")
		see("write", "a/b/file")
		see("remove", "a/b/file")
		must(t, watcher.Close())
	})
}

func (b box) folders(t *testing.T) {
	ctx := bounded(t)
	must(t, b.client.WriteArchive(ctx, b.id, "tree", tarOf(t,
		tar.Header{Name: "sub/run", Mode: 0o4750, Size: 3},
		tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "sub/run"},
	)))
	b.want(t, "cd tree; stat -c '%a %U' sub/run; cat link; mkdir many; cd many; touch $(seq 1100)", "750 user\nxxx")
	var names []string
	for file, err := range b.client.Files(ctx, b.id, "tree/many") {
		must(t, err)
		names = append(names, file.Name)
	}
	if len(slices.Compact(names)) != 1100 || !slices.IsSorted(names) {
		t.Errorf("listed %d names", len(names))
	}
	must(t, b.client.RemoveFile(ctx, b.id, "tree/many", client.Recursive()))
	must(t, failure(b.client.MakeFolder(ctx, b.id, "tree/made/deep", client.WithMode(0o700))))
	must(t, failure(b.client.MoveFile(ctx, b.id, "tree/sub", "tree/made/sub")))
	link, err := b.client.StatFile(ctx, b.id, "tree/link")
	if err != nil || link.Type != protocol.TypeSymlink || link.Target != "sub/run" || link.Path != "/workspace/tree/link" || link.UID != 1000 {
		t.Errorf("got %+v, %v", link, err)
	}
	body, err := b.client.ReadArchive(ctx, b.id, "tree")
	var entries []string
	for archive := tar.NewReader(strings.NewReader(readWhole(t, body, err))); ; {
		header, err := archive.Next()
		if err != nil {
			break
		}
		entries = append(entries, fmt.Sprintf("%s %o", header.Name, header.Mode))
	}
	if got := strings.Join(entries, ", "); got != "link 777, made/ 755, made/deep/ 700, made/sub/ 755, made/sub/run 750" {
		t.Errorf("the archive has %s", got)
	}
}

func TestFilePolicyCannotBeGotRound(t *testing.T) {
	b := sharedUp(t).newBox(t, protocol.CreateRequest{
		Files:  protocol.FilePolicy{Writable: []string{"/workspace/in", "/workspace/out"}, Exportable: []string{"/workspace/out"}},
		Limits: protocol.Limits{FileMiB: 1},
	})
	ctx := bounded(t)
	must(t, b.put(t, "in/data", "private"))
	b.want(t, `mkdir out outside; echo secret > outside/file; echo public > out/file; head -c 2M /dev/zero > out/big
		for dir in in out; do ln -s ../outside $dir/folder; ln -s ../outside/file $dir/link; ln -s ../outside/new $dir/dangling; done`, "")
	if got := b.get(t, "in/../out/file"); got != "public\n" {
		t.Errorf("got %q", got)
	}
	refused := func(err error) {
		t.Helper()
		wantCode(t, err, protocol.ErrPathNotAllowed, "files.")
	}
	for _, path := range []string{"outside/file", "out/../outside/file", "/workspace/out/../outside/file", "out/link", "out/folder/file", "in/data", "outside/missing", "/proc/self/root/workspace/outside/file"} {
		refused(failure(b.client.ReadFile(ctx, b.id, path)))
	}
	for _, path := range []string{"outside/file", "in/../outside/new", "in/link", "in/folder/new", "in/folder/deep/new", "inside", "/tmp/new"} {
		refused(b.put(t, path, "overwritten"))
	}
	refused(failure(b.client.ReadArchive(ctx, b.id, "out/folder")))
	refused(failure(b.client.StatFile(ctx, b.id, "out/folder/file")))
	refused(failure(b.client.MakeFolder(ctx, b.id, "in/folder/new")))
	refused(failure(b.client.MoveFile(ctx, b.id, "in/data", "out/data")))
	refused(failure(b.client.MoveFile(ctx, b.id, "out/file", "in/folder/moved")))
	refused(b.client.RemoveFile(ctx, b.id, "in/folder/file"))
	refused(b.client.WriteArchive(ctx, b.id, "in/folder", tarOf(t, tar.Header{Name: "new"})))
	refused(failure(b.client.StartProcess(ctx, b.id, job{Watch: &protocol.Watch{Path: "out/folder"}})))
	for _, name := range []string{"../outside/new", "/workspace/outside/new", "folder/new"} {
		wantCode(t, b.client.WriteArchive(ctx, b.id, "in", tarOf(t, tar.Header{Name: name})), protocol.ErrInvalidArchive, "the archive")
	}
	must(t, b.put(t, "in/dangling", "replaces the link"))
	b.want(t, "ls -A outside; cat outside/file", "file\nsecret")

	big := strings.Repeat("x", 1<<20+1)
	wantCode(t, b.put(t, "in/big", big), protocol.ErrTooLarge, "file_mib")
	wantCode(t, failure(b.client.WriteFile(ctx, b.id, "in/big", io.MultiReader(strings.NewReader(big)))), protocol.ErrTooLarge, "file_mib")
	wantCode(t, failure(b.client.ReadFile(ctx, b.id, "out/big", client.WithRange(0, 10))), protocol.ErrTooLarge, "file_mib")
	wantCode(t, failure(b.client.StatFile(ctx, b.id, "in/big")), protocol.ErrFileNotFound, "big")
	if archive, err := b.client.ReadArchive(ctx, b.id, "out"); err == nil {
		defer archive.Close()
		if n, err := io.Copy(io.Discard, archive); err == nil || n > 1<<20 {
			t.Errorf("an archive past the limit gave %d bytes, then %v", n, err)
		}
	}
}
