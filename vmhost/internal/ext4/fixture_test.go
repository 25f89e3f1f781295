//go:build linux

package ext4_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/ext4"
	"github.com/berth-sh/berth/vmhost/internal/image"
)

const (
	block = ext4.BlockSize
	mib   = 1 << 20
	// acl lets user 1234 read, besides a mode of 0640.
	acl = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\xd2\x04\x00\x00" +
		"\x04\x00\x04\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
)

var someTime = time.Unix(1_700_000_000, 123_456_789)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// e2fsprogs runs one of its programs, which an ordinary user's PATH may lack.
func e2fsprogs(t testing.TB, input, program string, args ...string) string {
	t.Helper()
	path, _ := exec.LookPath(program)
	cmd := exec.Command(cmp.Or(path, "/sbin/"+program), args...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%.3000s", program, err, output)
	}
	return string(output)
}

func debugfs(t testing.TB, path string, commands ...string) string {
	t.Helper()
	return e2fsprogs(t, strings.Join(commands, "\n")+"\n", "debugfs", "-w", "-f", "-", path)
}

func blankDisk(t testing.TB, sizeMiB int) string {
	path := filepath.Join(t.TempDir(), "disk")
	must(t, image.MakeDisk(t.Context(), path, sizeMiB))
	return path
}

func hostFile(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o644))
	return path
}

func tryRead(t testing.TB, path string) (*ext4.Image, error) {
	file, err := os.Open(path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	info, err := file.Stat()
	must(t, err)
	return ext4.Read(file, info.Size())
}

func read(t testing.TB, path string) *ext4.Image {
	t.Helper()
	found, err := tryRead(t, path)
	must(t, err)
	return found
}

// write returns an image in which e2fsck finds nothing to mend.
func write(t testing.TB, root *ext4.File, size int64, previous *ext4.Image) (string, int64) {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "written"))
	must(t, err)
	defer file.Close()
	size, err = ext4.Write(file, root, ext4.Options{Size: size, MaxSize: 1 << 36, Previous: previous})
	must(t, err)
	must(t, file.Truncate(size))
	if report := e2fsprogs(t, "", "e2fsck", "-fn", file.Name()); strings.Contains(report, "? no") {
		t.Fatalf("e2fsck: %.3000s", report)
	}
	return file.Name(), size
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, size))).Read(data)
	return data
}

func regular(content []byte) *ext4.File {
	f := &ext4.File{Mode: ext4.TypeRegular | 0o640, Modified: someTime}
	f.Size = int64(len(content))
	f.Source = bytes.NewReader(content)
	if f.Size > 0 {
		f.Runs = []ext4.Run{{Count: (f.Size + block - 1) / block}}
	}
	return f
}

type files = map[string]*ext4.File

func folder(children files) *ext4.File {
	f := &ext4.File{Mode: ext4.TypeDir | 0o755, Modified: someTime}
	for name, child := range children {
		f.Entries = append(f.Entries, ext4.Entry{Name: name, File: child})
	}
	slices.SortFunc(f.Entries, func(a, b ext4.Entry) int { return strings.Compare(a.Name, b.Name) })
	return f
}

func find(t testing.TB, folder *ext4.File, name string) *ext4.File {
	t.Helper()
	i := slices.IndexFunc(folder.Entries, func(e ext4.Entry) bool { return e.Name == name })
	if i < 0 {
		t.Fatalf("there is no %s", name)
	}
	return folder.Entries[i].File
}

func content(t testing.TB, f *ext4.File) []byte {
	data := make([]byte, f.Size)
	_, err := f.ReadAt(data, 0)
	must(t, err)
	return data
}

// describe returns a line for each name, which says all that a guest can see of it.
func describe(t testing.TB, root *ext4.File) (lines []string) {
	firstNames := map[*ext4.File]string{}
	var walk func(path string, f *ext4.File)
	walk = func(path string, f *ext4.File) {
		if first, seen := firstNames[f]; seen {
			lines = append(lines, path+" is "+first)
			return
		}
		firstNames[f] = path
		sum := sha256.New()
		for _, run := range f.Runs {
			for b := run.Block; b < run.Block+run.Count && f.Type() == ext4.TypeRegular; b++ {
				data := make([]byte, min(block, f.Size-b*block))
				_, err := f.ReadAt(data, b*block)
				must(t, err)
				sum.Write(append(fmt.Append(nil, b), data...))
			}
		}
		lines = append(lines, fmt.Sprintf("%s %o %d:%d %s %d,%d %q %d %x %q", path, f.Mode, f.UID, f.GID,
			f.Modified.UTC(), f.Major, f.Minor, f.Target, f.Size, sum.Sum(nil)[:4], f.Attributes))
		for _, e := range f.Entries {
			walk(path+"/"+e.Name, e.File)
		}
	}
	walk("", root)
	return lines
}

func wantSame(t testing.TB, got, want *ext4.File) {
	t.Helper()
	gotLines, wantLines := describe(t, got), describe(t, want)
	if len(gotLines) != len(wantLines) {
		t.Fatalf("there are %d names, not %d", len(gotLines), len(wantLines))
	}
	for i := range gotLines {
		if gotLines[i] != wantLines[i] {
			t.Fatalf("got  %.600s\nwant %.600s", gotLines[i], wantLines[i])
		}
	}
}

// everything has a file of each kind.
func everything() *ext4.File {
	linked := regular([]byte("one file"))
	linked.Mode = ext4.TypeRegular | 0o6755
	linked.UID = 70_000
	linked.GID = 4_000_000_000
	linked.Modified = time.Unix(5_000_000_000, 999_999_999)

	sparse := regular(noise(1500 * block))
	sparse.Size = 1 << 43
	sparse.Runs = nil
	for i := range int64(1500) {
		sparse.Runs = append(sparse.Runs, ext4.Run{Block: i << 20, At: i, Count: 1})
	}

	tagged := regular(noise(5000))
	tagged.Attributes = map[string]string{
		ext4.AccessACL: acl, "user.empty": "", "user.long": string(noise(2001)), "trusted.é": "1", "security.x": "22",
	}
	many := files{}
	for i := range 700 {
		many[fmt.Sprint(i, strings.Repeat("é", i%120))] = regular(nil)
	}
	root := folder(files{
		"a": linked, "sub": folder(files{"b": linked, "c": linked}), "sparse": sparse, "tagged": tagged,
		"many":   folder(many),
		"short":  {Mode: ext4.TypeSymlink | 0o777, Modified: time.Unix(-5, 1), Target: strings.Repeat("s", 59)},
		"long":   {Mode: ext4.TypeSymlink | 0o777, Modified: someTime, Target: strings.Repeat("l", 60)},
		"char":   {Mode: ext4.TypeChar | 0o600, Modified: someTime, Major: 1, Minor: 3},
		"block":  {Mode: ext4.TypeBlock | 0o600, Modified: someTime, Major: 259, Minor: 70_000},
		"fifo":   {Mode: ext4.TypeFIFO | 0o600, Modified: someTime},
		"socket": {Mode: ext4.TypeSocket | 0o600, Modified: someTime},
	})
	root.Attributes = map[string]string{ext4.DefaultACL: acl}
	return root
}
