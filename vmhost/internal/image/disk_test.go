package image

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func TestMakeDiskIsSoundAndSparse(t *testing.T) {
	need(t, "mke2fs", "e2fsprogs")
	for _, mib := range []int{minDiskMiB, 129, 10 << 10} {
		path := filepath.Join(t.TempDir(), "disk")
		must(t, MakeDisk(t.Context(), path, mib))
		var stat syscall.Stat_t
		must(t, syscall.Stat(path, &stat))
		if stat.Size != int64(mib)<<20 || stat.Blocks*512 > 256<<10 {
			t.Errorf("%d MiB: %d bytes long, %d allocated", mib, stat.Size, stat.Blocks*512)
		}
		run(t, "e2fsck", "e2fsprogs", "-fn", path)
		layout := run(t, "dumpe2fs", "e2fsprogs", path)
		wantMatches(t, layout, `has_journal`, `Block size: +4096\n`, `Reserved block count: +0\n`)
		groups := strings.Count(layout, "\nGroup ") - strings.Count(layout, "\nGroup descriptor")
		if strings.Count(layout, "ITABLE_ZEROED") != groups {
			t.Errorf("%d MiB: a guest would write out inode tables", mib)
		}
	}
}

func TestMakeDiskLosesNothingAndLeavesNothing(t *testing.T) {
	need(t, "mke2fs", "e2fsprogs")
	dir := t.TempDir()
	taken, free := filepath.Join(dir, "taken"), filepath.Join(dir, "free")
	must(t, os.WriteFile(taken, []byte("data"), 0o600))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()

	wantError(t, MakeDisk(t.Context(), taken, 64), "file exists")
	wantError(t, MakeDisk(t.Context(), free, minDiskMiB-1), "must be from 16 to 1048576")
	wantError(t, MakeDisk(t.Context(), free, maxDiskMiB+1), "must be from 16 to 1048576")
	wantError(t, MakeDisk(cancelled, free, 64), "context canceled")
	wantNames(t, dir, "taken")
	if data, _ := os.ReadFile(taken); string(data) != "data" {
		t.Error("the existing file changed")
	}
}

func sampleTree(t *testing.T) []byte {
	t.Helper()
	var tree bytes.Buffer
	w := tar.NewWriter(&tree)
	for _, header := range []tar.Header{
		{Name: "./", Typeflag: tar.TypeDir, Mode: 0o755},
		{Name: "./handoff/", Typeflag: tar.TypeDir, Mode: 0o755},
		{Name: "./handoff/modules/a.ko", Mode: 0o644, Size: 3},
		{Name: "./sudo", Mode: 0o4755, Size: 5000, PAXRecords: map[string]string{
			"SCHILY.xattr.security.selinux": "host",
		}},
		{Name: "./sudoedit", Typeflag: tar.TypeLink, Linkname: "./sudo"},
		{Name: "./workspace/", Typeflag: tar.TypeDir, Mode: 0o755, Uid: 1000, Gid: 1000},
	} {
		must(t, w.WriteHeader(&header))
		_, err := w.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		must(t, err)
	}
	must(t, w.Close())
	return tree.Bytes()
}

func writeFiles(image Image, tree []byte) (handoff map[string][]byte, err error) {
	handoff = map[string][]byte{}
	err = image.writeTar(func(out *tar.Writer) error { return splitHandoff(bytes.NewReader(tree), out, handoff) })
	return handoff, err
}

// rootOf returns an image that has only a sound ext4 of another's files.
func rootOf(t *testing.T, image Image) Image {
	t.Helper()
	root := Image{Dir: t.TempDir()}
	must(t, image.ReadTar(t.Context(), func(files io.Reader) error { return WriteExt4(root.Root(), files) }))
	run(t, "e2fsck", "e2fsprogs", "-fn", root.Root())
	return root
}

func TestRootDiskKeepsOwnersModesAndLinks(t *testing.T) {
	image := Image{Dir: t.TempDir()}
	handoff, err := writeFiles(image, sampleTree(t))
	must(t, err)
	path := rootOf(t, image).Root()
	if len(handoff) != 1 || string(handoff["modules/a.ko"]) != "xxx" {
		t.Errorf("handed off %q", handoff)
	}
	ask := func(request string) string { return run(t, "debugfs", "e2fsprogs", "-R", request, path) }
	wantMatches(t, ask("stat /sudoedit"), `Mode: +04755`, `User: +0 `, `Links: 2`, `Size: 5000`)
	wantMatches(t, ask("stat /workspace"), `User: +1000 +Group: +1000`)
	absent := map[string]string{"ls /": "handoff", "stats": "has_journal", "stat /sudo": "selinux"}
	for request, unwanted := range absent {
		if strings.Contains(ask(request), unwanted) {
			t.Errorf("%s shows %s", request, unwanted)
		}
	}
}

func TestRootDiskRefusesATornTar(t *testing.T) {
	torn := sampleTree(t)[:6000]
	_, err := writeFiles(Image{Dir: t.TempDir()}, torn)
	wantError(t, err, "unexpected EOF")
	err = WriteExt4(filepath.Join(t.TempDir(), RootFile), bytes.NewReader(torn))
	wantError(t, err, "unexpected EOF")
}

func wantMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("no %q in:\n%.2000s", pattern, text)
		}
	}
}
