package fast

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const makeProject = `mkdir -p p/.git p/src/deep p/node_modules/x; cd p
	printf 'node_modules/\n*.log\n' > .gitignore; echo '!keep.log' > src/.gitignore
	for f in .git/HEAD a.go a.log src/keep.log src/b.log src/deep/c.ts node_modules/x/d.ts; do echo needle > $f; done
	printf 'needle\0' > binary; mkfifo pipe; ln -s src link; ln -s /dev/zero zero`

func pathsBelow(folder string, files iter.Seq2[*protocol.FileInfo, error]) string {
	var paths []string
	for file, err := range files {
		if err != nil {
			return strings.Join(append(paths, string(protocol.AsProblem(err).Code)), " ")
		}
		paths = append(paths, strings.TrimPrefix(file.Path, "/workspace/"+folder+"/"))
	}
	return strings.Join(paths, " ")
}

func wantSame[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestListFindAndSearch(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	ctx := Bounded(t)
	b.Want(t, makeProject, "")
	find := func(folder string, q protocol.FileQuery) string {
		return pathsBelow(folder, b.Client.Find(ctx, b.ID, folder, q))
	}
	search := func(path string, q protocol.SearchQuery) (all []protocol.SearchMatch) {
		t.Helper()
		for {
			found, err := b.Client.Search(ctx, b.ID, path, q)
			Must(t, err)
			Must(t, found.Err())
			all = append(all, found.Matches...)
			if q.Cursor = found.NextCursor; !found.Truncated {
				return all
			}
		}
	}
	places := func(matches []protocol.SearchMatch) string {
		var all []string
		for _, m := range matches {
			all = append(all, fmt.Sprint(strings.TrimPrefix(m.Path, "/workspace/"), ":", m.Line))
		}
		return strings.Join(all, " ")
	}

	wantSame(t, pathsBelow("p", b.Client.Files(ctx, b.ID, "p", client.Recursive(), client.WithPage("", 2))),
		".git .git/HEAD .gitignore a.go a.log binary link node_modules node_modules/x node_modules/x/d.ts pipe "+
			"src src/.gitignore src/b.log src/deep src/deep/c.ts src/keep.log zero")
	wantSame(t, pathsBelow("p/node_modules", b.Client.Files(ctx, b.ID, "p/node_modules", client.WithDepth(1))), "x")
	wantSame(t, find("p", protocol.FileQuery{Globs: []string{"*.{ts,log}"}, Limit: 1}), "src/deep/c.ts src/keep.log")
	wantSame(t, find("p/src", protocol.FileQuery{Globs: []string{"*.log"}}), "keep.log")
	wantSame(t, find("p", protocol.FileQuery{Globs: []string{"*.ts"}, Exclude: []string{"src"}, WithIgnored: true}),
		"node_modules/x/d.ts")
	wantSame(t, find("p", protocol.FileQuery{Globs: []string{"["}}), "invalid_request")
	wantSame(t, find("p/pipe", protocol.FileQuery{}), "not_a_folder")

	wantSame(t, places(search("p", protocol.SearchQuery{Pattern: "needle", FileQuery: protocol.FileQuery{Limit: 1}})),
		"p/a.go:1 p/src/deep/c.ts:1 p/src/keep.log:1")
	wantSame(t, places(search("p", protocol.SearchQuery{Pattern: "n.edle"})), "")
	wantSame(t, places(search("p", protocol.SearchQuery{
		Pattern: "^N.EDLE$", Regex: true, IgnoreCase: true, FileQuery: protocol.FileQuery{Globs: []string{"*.go"}},
	})), "p/a.go:1")
	Must(t, b.Put(t, "lines", "\uFEFFa\r\nx1\r\nx2\r\nb\r\nc\r\nx3"))
	for limit := 1; limit <= 3; limit++ {
		q := protocol.SearchQuery{Pattern: "x", Context: 2, FileQuery: protocol.FileQuery{Limit: limit}}
		wantSame(t, search("lines", q), []protocol.SearchMatch{
			{Path: "/workspace/lines", Line: 2, Text: "x1", Before: []string{"a"}, After: []string{"x2", "b"}},
			{Path: "/workspace/lines", Line: 3, Text: "x2", Before: []string{"a", "x1"}, After: []string{"b", "c"}},
			{Path: "/workspace/lines", Line: 6, Text: "x3", Before: []string{"b", "c"}},
		})
	}
	Must(t, b.Put(t, "wide", "\xff\xfea\x00\n\x00\xe9\x00"))
	wantSame(t, places(search("wide", protocol.SearchQuery{Pattern: "é"})), "wide:2")

	// The fullest pages, of the shortest lines and of those that JSON makes longest, still cross the link.
	for _, line := range []string{"", strings.Repeat("\x01", 600)} {
		Must(t, b.Put(t, "full", strings.Repeat(line+"\n", 1000)))
		q := protocol.SearchQuery{Pattern: "^", Regex: true, Context: 10, FileQuery: protocol.FileQuery{Limit: 1000}}
		found, err := b.Client.Search(ctx, b.ID, "full", q)
		if err != nil || !found.Truncated {
			t.Errorf("a full page gave %v", err)
		}
	}
	Must(t, b.Put(t, "long", strings.Repeat("é", 100_000)+"needle"+strings.Repeat("é", 600_000)+"\nneedle"))
	found, err := b.Client.Search(ctx, b.ID, "long", protocol.SearchQuery{Pattern: "needle"})
	Must(t, err)
	wantSame(t, places(found.Matches), "long:1 long:2")
	wantSame(t, found.Matches[0].Text, strings.Repeat("é", 50)+"needle"+strings.Repeat("é", 197))
	wantSame(t, found.Matches[0].Cut, true)
	WantCode(t, found.Err(), protocol.ErrTooLarge, "line 1")

	for q, want := range map[*protocol.SearchQuery]protocol.Code{
		{}: protocol.ErrInvalidRequest, {Pattern: "(", Regex: true}: protocol.ErrInvalidRequest,
		{Pattern: "a\nb"}:                          protocol.ErrInvalidRequest,
		{Pattern: "a{1000}b{1000}c+", Regex: true}: protocol.ErrLimitExceeded,
	} {
		WantCode(t, Failure(b.Client.Search(ctx, b.ID, "p", *q)), want, "pattern")
	}
	for _, path := range []string{"p/pipe", "p/zero"} {
		_, err := b.Client.Search(ctx, b.ID, path, protocol.SearchQuery{Pattern: "x"})
		WantCode(t, err, protocol.ErrNotAFile, "")
		WantCode(t, Failure(b.Client.ReadFile(ctx, b.ID, path)), protocol.ErrNotAFile, "")
	}
	WantCode(t, Failure(b.Client.Edit(ctx, b.ID, "p/pipe", protocol.FileEdit{Old: "x"})), protocol.ErrNotAFile, "")

	b.Want(t, "chmod 0 p/a.go p/src/deep; chmod 200 p/src/.gitignore", "")
	defer b.Want(t, "chmod 755 p/src/deep", "")
	wantSame(t, find("p", protocol.FileQuery{Globs: []string{"*.{go,ts}"}}), "a.go permission_denied")
	found, err = b.Client.Search(ctx, b.ID, "p", protocol.SearchQuery{Pattern: "needle"})
	Must(t, err)
	for _, name := range []string{"p/a.go", "p/src/deep", "p/src/.gitignore"} {
		WantCode(t, found.Err(), protocol.ErrPermissionDenied, name)
	}
	trail := ReadWhole(t, b.Open(t, "GET", "/audit?limit=200", nil).Body, nil)
	for _, op := range []string{"list", "find", "search", "edit"} {
		if !strings.Contains(trail, `"op":"`+op+`"`) {
			t.Errorf("the audit trail has no %s", op)
		}
	}
}

func TestEditsAndConditionalWrites(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	ctx := Bounded(t)
	edit := func(path, old, with string, o ...client.FileOption) error {
		return Failure(b.Client.Edit(ctx, b.ID, path, protocol.FileEdit{Old: old, New: with}, o...))
	}
	versionOf := func(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }
	written, err := b.Client.WriteFile(ctx, b.ID, "f", strings.NewReader("one two"), client.IfAbsent())
	Must(t, err)
	_, first, err := b.Client.ReadVersioned(ctx, b.ID, "f")
	Must(t, err)
	described, err := b.Client.StatFile(ctx, b.ID, "f", client.WithVersion())
	Must(t, err)
	wantSame(t, []string{written.Version, first, described.Version}, slices.Repeat([]string{versionOf("one two")}, 3))

	WantCode(t, b.Put(t, "f", "lost", client.IfAbsent()), protocol.ErrFileChanged, "exists")
	WantCode(t, b.Put(t, "no/f", "lost", client.IfVersion(first)), protocol.ErrFileChanged, "no longer")
	WantCode(t, b.Put(t, "f", "lost", client.IfVersion("")), protocol.ErrInvalidRequest, "If-Match")
	WantCode(t, edit("f", "three", ""), protocol.ErrNoMatch, "/workspace/f")
	WantCode(t, edit("f", "o", ""), protocol.ErrManyMatches, "/workspace/f")
	WantCode(t, edit("f", "", "x"), protocol.ErrInvalidRequest, "old")
	WantCode(t, edit("missing", "a", ""), protocol.ErrFileNotFound, "missing")
	WantCode(t, b.Client.RemoveFile(ctx, b.ID, "f", client.IfVersion(first)), protocol.ErrInvalidRequest, "condition")
	for _, response := range []*http.Response{ //nolint:bodyclose // Open does
		b.Open(t, "PUT", "/files?path=f", strings.NewReader("lost"), "If-Match", ""),
		b.Open(t, "POST", "/files/edit?path=f", strings.NewReader(`{"old": "one"}`)),
	} {
		wantSame(t, response.StatusCode, http.StatusBadRequest)
	}
	b.Want(t, "ls -A; cat f; chmod 750 f; ln -s f soft", "f\none two")

	edited, err := b.Client.Edit(ctx, b.ID, "soft", protocol.FileEdit{Old: "one", New: "1"}, client.IfVersion(first))
	Must(t, err)
	wantSame(t, edited.Version, versionOf("1 two"))
	WantCode(t, edit("f", "two", "2", client.IfVersion(first)), protocol.ErrFileChanged, "read it again")
	WantCode(t, b.Put(t, "f", "lost", client.IfVersion(first)), protocol.ErrFileChanged, "read it again")
	b.Want(t, "ln f hard", "")
	Must(t, edit("f", "two", "2"))
	b.Want(t, "cat hard", "1 2")
	Must(t, b.Put(t, "hard", "3"))
	b.Want(t, "ls -A; stat -c '%a %h' f; readlink soft; cat f", "f\nhard\nsoft\n750 2\nf\n3")

	const rivals = 12
	wins := func(try func(i int) error, loss protocol.Code) int32 {
		var won atomic.Int32
		var tries sync.WaitGroup
		for i := range rivals {
			tries.Go(func() {
				if err := try(i); err == nil {
					won.Add(1)
				} else if !errors.Is(err, loss) {
					t.Error(err)
				}
			})
		}
		tries.Wait()
		return won.Load()
	}
	padding := strings.Repeat(".", 200<<10)
	for _, names := range [][]string{{"own", "own"}, {"f", "hard"}} {
		Must(t, b.Put(t, names[0], padding))
		unchanged := client.IfVersion(versionOf(padding))
		wantSame(t, wins(func(i int) error { return b.Put(t, names[i%2], "x"+padding, unchanged) }, "file_changed"), 1)
		wantSame(t, wins(func(i int) error { return edit(names[i%2], "x", "y") }, protocol.ErrNoMatch), 1)
		Must(t, b.Put(t, names[0], "abcdefghijkl"+padding))
		wantSame(t, wins(func(i int) error { return edit(names[i%2], string(rune('a'+i)), "") }, ""), rivals)
		wantSame(t, b.Get(t, names[1]) == padding, true)
	}
	wantSame(t, wins(func(int) error { return b.Put(t, "new/lock", padding, client.IfAbsent()) }, "file_changed"), 1)
}

func TestFileToolsKeepToTheFilePolicy(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{Files: protocol.FilePolicy{
		Writable:   []string{"/workspace/in", "/workspace/both"},
		Exportable: []string{"/workspace/out", "/workspace/both"},
	}})
	ctx := Bounded(t)
	b.Want(t, `mkdir .git in out both both/sub; echo secret | tee secret in/f out/f > both/sub/secret
		echo secret > .gitignore; ln -s ../../secret both/sub/.gitignore; ln -s .. both/up; ln -s ../secret both/link
		echo outside > other; ln other both/hard`, "")
	refused := func(err error) {
		t.Helper()
		WantCode(t, err, protocol.ErrPathNotAllowed, "files.")
	}
	for _, path := range []string{".", "in", "both/up", "both/link", "~"} {
		refused(Failure(b.Client.FindPage(ctx, b.ID, path, protocol.FileQuery{})))
		refused(Failure(b.Client.FilesPage(ctx, b.ID, path, client.Recursive())))
		refused(Failure(b.Client.Search(ctx, b.ID, path, protocol.SearchQuery{Pattern: "secret"})))
	}
	for _, path := range []string{"in/f", "out/f", "both/link"} {
		refused(Failure(b.Client.Edit(ctx, b.ID, path, protocol.FileEdit{Old: "guess"})))
		refused(b.Put(t, path, "x", client.IfVersion(strings.Repeat("0", 64))))
	}
	refused(Failure(b.Client.StatFile(ctx, b.ID, "in/f", client.WithVersion())))
	found, err := b.Client.Search(ctx, b.ID, "both", protocol.SearchQuery{Pattern: "secret"})
	Must(t, err)
	wantSame(t, found.Matches, []protocol.SearchMatch{{Path: "/workspace/both/sub/secret", Line: 1, Text: "secret"}})
	Must(t, Failure(b.Client.Edit(ctx, b.ID, "both/hard", protocol.FileEdit{Old: "out", New: "in"})))
	b.Want(t, "cat other both/hard", "outside\ninside")
}

func TestFoldersTravelWithFilters(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	ctx := Bounded(t)
	b.Want(t, makeProject, "")
	all, some := filepath.Join(t.TempDir(), "new/all"), t.TempDir()
	filters := []client.FileOption{client.Gitignore(), client.Exclude("deep", "/{binary,link,zero}")}
	Must(t, b.Client.DownloadFolder(ctx, b.ID, "p", all))
	Must(t, b.Client.DownloadFolder(ctx, b.ID, "p", some, filters...))
	Must(t, Failure(os.Stat(filepath.Join(all, "node_modules/x/d.ts"))))
	Must(t, b.Client.UploadFolder(ctx, b.ID, all, "filtered-up", filters...))
	Must(t, b.Client.UploadFolder(ctx, b.ID, some, "filtered-down"))
	for _, folder := range []string{"filtered-up", "filtered-down"} {
		wantSame(t, pathsBelow(folder, b.Client.Files(ctx, b.ID, folder, client.Recursive())),
			".gitignore a.go src src/.gitignore src/keep.log")
	}
	Must(t, b.Client.UploadFolder(ctx, b.ID, filepath.Join(all, "src"), "part", filters...))
	b.Want(t, "ls part", "keep.log")
}

func TestSmallWritesAtOnceAllSucceedBesideStalledTransfers(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	content, fill := io.Pipe()
	var stalled, writes sync.WaitGroup
	for i := range 20 {
		stalled.Go(func() {
			if _, err := b.Client.WriteFile(Bounded(t), b.ID, fmt.Sprint("slow/", i), content); err != nil {
				t.Error(err)
			}
		})
	}
	b.Want(t, "until [ $(ls -A slow | wc -l) = 16 ]; do sleep 0.05; done", "")
	for i := range 100 {
		writes.Go(func() {
			if err := b.Put(t, fmt.Sprint("many/", i), "x"); err != nil {
				t.Error(err)
			}
		})
	}
	writes.Wait()
	Must(t, fill.Close())
	stalled.Wait()
	b.Want(t, "cat many/* | wc -c; ls slow | wc -l", "100\n20")
}

func TestWorkOnAFileStopsWhenItsCallerLeaves(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{Limits: protocol.Limits{FileMiB: 100 << 10}})
	b.Want(t, "seq 9999 > endless; truncate -s 100G endless", "")
	defer b.Want(t, "rm endless", "")
	isOpen := func() bool { // the agent is a part of this process
		fds, _ := filepath.Glob("/proc/self/fd/*")
		return slices.ContainsFunc(fds, func(fd string) bool {
			target, _ := os.Readlink(fd)
			return strings.HasSuffix(target, "/endless")
		})
	}
	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error {
			return Failure(b.Client.StatFile(ctx, b.ID, "endless", client.WithVersion()))
		},
		func(ctx context.Context) error {
			return Failure(b.Client.Search(ctx, b.ID, ".", protocol.SearchQuery{Pattern: "x"}))
		},
		func(ctx context.Context) error {
			return Failure(b.Client.Edit(ctx, b.ID, "endless", protocol.FileEdit{Old: "x"}))
		},
	} {
		ctx, leave := context.WithCancel(Bounded(t))
		ended := make(chan error, 1)
		go func() { ended <- call(ctx) }()
		Eventually(t, "the agent opens the file", isOpen)
		leave()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("the call gave %v", err)
		}
		Eventually(t, "the agent closes the file", func() bool { return !isOpen() })
	}
}
