//go:build linux

package erofs

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	reader "github.com/erofs/go-erofs"
)

type entry struct {
	tar.Header
	content string
}

func file(name, content string) entry {
	header := tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(content))}
	return entry{header, content}
}

func pack(t *testing.T, entries ...entry) *bytes.Buffer {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for _, e := range entries {
		must(t, out.WriteHeader(&e.Header))
		_, err := io.WriteString(out, e.content)
		must(t, err)
	}
	must(t, out.Close())
	return &packed
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnotherReaderFindsWhatWasWritten(t *testing.T) {
	owned := file("a/b/owned", "mine")
	owned.Mode, owned.Uid, owned.Gid, owned.ModTime = 0o750, 70000, 12, time.Unix(1700000000, 0)
	contents := map[string]string{
		"empty": "", "-first": "sorts before the dots", "a/b/owned": "mine", "hard": "mine",
		"holes": strings.Repeat("\x00", 600<<10) + "middle" + strings.Repeat("\x00", 300<<10),
	}
	entries := []entry{
		file("empty", "replaced"), file("empty", ""), file("-first", contents["-first"]), owned,
		file("holes", contents["holes"]),
		{Header: tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "./a/b/owned"}},
		{Header: tar.Header{Name: "soft", Typeflag: tar.TypeSymlink, Linkname: "a/b"}},
		{Header: tar.Header{Name: "a/", Typeflag: tar.TypeDir, Mode: 0o700}},
	}
	const many = 500 // whose list takes several blocks
	for i := range many {
		name := fmt.Sprintf("many/%s%d", strings.Repeat("n", i%250), i)
		contents[name] = name
		entries = append(entries, file(name, name))
	}
	path := filepath.Join(t.TempDir(), "image")
	must(t, FromTar(path, pack(t, entries...)))
	opened, err := os.Open(path)
	must(t, err)
	defer opened.Close()
	image, err := reader.Open(opened)
	must(t, err)

	for name, want := range contents {
		if got, err := fs.ReadFile(image, name); err != nil || string(got) != want {
			t.Errorf("%s has %d bytes (%v), want %d", name, len(got), err, len(want))
		}
	}
	if listed, err := fs.ReadDir(image, "many"); err != nil || len(listed) != many {
		t.Errorf("the large folder lists %d names (%v)", len(listed), err)
	}
	if target, err := fs.ReadLink(image, "soft"); target != "a/b" {
		t.Errorf("the link leads to %q (%v)", target, err)
	}
	for name, want := range map[string]string{
		"hard": "-rwxr-x--- 70000:12 2 links, 1700000000", "a": "drwx------ 0:0 3 links, 0",
	} {
		info, err := fs.Stat(image, name)
		must(t, err)
		stat := info.Sys().(*reader.Stat)
		got := fmt.Sprintf("%v %d:%d %d links, %d", info.Mode(), stat.UID, stat.GID, stat.Nlink, info.ModTime().Unix())
		if got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
}

func TestBadArchivesAreRefused(t *testing.T) {
	cut := pack(t, file("large", strings.Repeat("x", 5000)))
	cut.Truncate(3000)
	for want, archive := range map[string]*bytes.Buffer{
		"unexpected EOF":     cut,
		"cannot be a folder": pack(t, file("a", ""), file("a/b", "")),
		"at most 255 bytes":  pack(t, file(strings.Repeat("n", 256), "")),
		"must be a folder":   pack(t, file("..", "")),
		"hard link":          pack(t, entry{Header: tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: "b"}}),
	} {
		err := FromTar(filepath.Join(t.TempDir(), "image"), archive)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
