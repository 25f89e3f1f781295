package fast

import (
	"archive/tar"
	"io"
	"os"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestFilePolicyCannotBeGotRound(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{
		Files: protocol.FilePolicy{
			Writable: []string{"/workspace/in", "/workspace/out"}, Exportable: []string{"/workspace/out"},
		},
		Limits: protocol.Limits{FileMiB: 1},
	})
	ctx := Bounded(t)
	Must(t, b.Put(t, "in/data", "private"))
	b.Want(t, `mkdir out outside; echo secret > outside/file; echo public > out/file; head -c 2M /dev/zero > out/big
		for dir in in out; do
			ln -s ../outside $dir/folder; ln -s ../outside/file $dir/link; ln -s ../outside/new $dir/dangling
		done`, "")
	if got := b.Get(t, "in/../out/file"); got != "public\n" {
		t.Errorf("got %q", got)
	}
	refused := func(err error) {
		t.Helper()
		WantCode(t, err, protocol.ErrPathNotAllowed, "files.")
	}
	for _, path := range []string{"outside/file", "out/../outside/file", "/workspace/out/../outside/file", "out/link",
		"out/folder/file", "in/data", "outside/missing", "/proc/self/root/workspace/outside/file"} {
		refused(Failure(b.Client.ReadFile(ctx, b.ID, path)))
	}
	for _, path := range []string{
		"outside/file", "in/../outside/new", "in/link", "in/folder/new", "in/folder/deep/new", "inside", "/tmp/new",
	} {
		refused(b.Put(t, path, "overwritten"))
	}
	refused(Failure(b.Client.ReadArchive(ctx, b.ID, "out/folder")))
	refused(Failure(b.Client.StatFile(ctx, b.ID, "out/folder/file")))
	refused(Failure(b.Client.MakeFolder(ctx, b.ID, "in/folder/new")))
	refused(Failure(b.Client.MoveFile(ctx, b.ID, "in/data", "out/data")))
	refused(Failure(b.Client.MoveFile(ctx, b.ID, "out/file", "in/folder/moved")))
	refused(b.Client.RemoveFile(ctx, b.ID, "in/folder/file"))
	refused(b.Client.WriteArchive(ctx, b.ID, "in/folder", TarOf(t, tar.Header{Name: "new"})))
	refused(Failure(b.Client.StartProcess(ctx, b.ID, Job{Watch: &protocol.Watch{Path: "out/folder"}})))
	for _, name := range []string{"../outside/new", "/workspace/outside/new", "folder/new"} {
		WantCode(t, b.Client.WriteArchive(ctx, b.ID, "in", TarOf(t, tar.Header{Name: name})),
			protocol.ErrInvalidArchive, "the archive")
	}
	Must(t, b.Put(t, "in/dangling", "replaces the link"))
	b.Want(t, "ls -A outside; cat outside/file", "file\nsecret")

	big := strings.Repeat("x", 1<<20+1)
	WantCode(t, b.Put(t, "in/big", big), protocol.ErrTooLarge, "file_mib")
	WantCode(t, Failure(b.Client.WriteFile(ctx, b.ID, "in/big", io.MultiReader(strings.NewReader(big)))),
		protocol.ErrTooLarge, "file_mib")
	WantCode(t, Failure(b.Client.ReadFile(ctx, b.ID, "out/big", client.WithRange(0, 10))), protocol.ErrTooLarge,
		"file_mib")
	WantCode(t, Failure(b.Client.StatFile(ctx, b.ID, "in/big")), protocol.ErrFileNotFound, "big")
	local := t.TempDir()
	WantCode(t, b.Client.DownloadFolder(ctx, b.ID, "out", local), protocol.ErrTooLarge, "out/big")
	Must(t, Failure(os.Stat(local+"/file")))
	b.Want(t, "mkdir out/many; cd out/many; touch $(seq 2100)", "")
	WantCode(t, b.Client.DownloadFolder(ctx, b.ID, "out/many", local), protocol.ErrTooLarge, "ends before this")
}
