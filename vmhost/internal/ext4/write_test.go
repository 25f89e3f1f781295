//go:build linux

package ext4_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/ext4"
)

func TestWritesEveryKindOfFile(t *testing.T) {
	for _, size := range []int64{16 * mib, 129 * mib, 20 << 30} {
		disk, got := write(t, everything(), size, read(t, blankDisk(t, 16)))
		if got != size {
			t.Errorf("an image of %d bytes has become %d", size, got)
		}
		wantSame(t, read(t, disk).Root, everything())
		var stat syscall.Stat_t
		must(t, syscall.Stat(disk, &stat))
		if stat.Blocks*512 > 8*mib {
			t.Errorf("6 MiB of files take %d bytes", stat.Blocks*512)
		}
	}
}

func TestE2fsprogsReadsWhatWasWritten(t *testing.T) {
	disk, _ := write(t, everything(), 16*mib, nil)
	out := t.TempDir()
	const storedACL = "\x01\x00\x00\x00" + "\x01\x00\x06\x00" + "\x02\x00\x04\x00\xd2\x04\x00\x00" +
		"\x04\x00\x04\x00" + "\x10\x00\x04\x00" + "\x20\x00\x00\x00"
	report := debugfs(t, disk, "dump tagged "+out+"/data", "ea_get -r -f "+out+"/acl tagged "+ext4.AccessACL,
		"stat sub/b", "stat block")
	for name, want := range map[string]string{"data": string(noise(5000)), "acl": storedACL} {
		if got, err := os.ReadFile(filepath.Join(out, name)); err != nil || string(got) != want {
			t.Errorf("the %s differs (%v)", name, err)
		}
	}
	for _, want := range []string{"Links: 3", "User: 70000", "06755", "2128", "259:70000"} {
		if !strings.Contains(report, want) {
			t.Errorf("%q is not in\n%s", want, report)
		}
	}
}

func superblockField(t *testing.T, disk, name string) string {
	return regexp.MustCompile(name + `: +(.*)`).FindStringSubmatch(e2fsprogs(t, "", "dumpe2fs", "-h", disk))[1]
}

func TestHasTheRoomAndFeaturesOfANewDisk(t *testing.T) {
	for _, sizeMiB := range []int{16, 17, 129, 200, 1024, 64 << 10} {
		blank := blankDisk(t, sizeMiB)
		previous := read(t, blank)
		disk, size := write(t, previous.Root, int64(sizeMiB)*mib, previous)
		number := func(disk, name string) int64 {
			n, err := strconv.ParseInt(superblockField(t, disk, name), 10, 64)
			must(t, err)
			return n
		}
		for _, name := range []string{"Free blocks", "Free inodes"} {
			if got, want := number(disk, name), number(blank, name); got < want*999/1000 {
				t.Errorf("%d MiB: %s: %d, and a new disk has %d", sizeMiB, name, got, want)
			}
		}
		if free := max(number(blank, "Free blocks"), number(disk, "Free blocks")); ext4.Capacity(size) < free*block {
			t.Errorf("%d MiB: the capacity is %d, and Linux can write %d", sizeMiB, ext4.Capacity(size), free*block)
		}
		if got := superblockField(t, disk, "features"); got != superblockField(t, blank, "features") {
			t.Errorf("the features are %s", got)
		}
	}
}

func TestGrowsByWhatIsNeeded(t *testing.T) {
	empty, folders, links := files{}, files{}, files{}
	linked := regular([]byte("x"))
	for i := range 70_000 {
		empty[fmt.Sprintf("%040d", i)] = regular(nil)
		links[strconv.Itoa(i)] = linked
	}
	for i := range 5000 {
		folders[strconv.Itoa(i)] = folder(nil)
	}
	for name, c := range map[string]struct {
		files   files
		mostMiB int64
	}{
		"full":    {files{"all": regular(noise(int(ext4.Capacity(16 * mib))))}, 17},
		"inodes":  {empty, 26},
		"folders": {folders, 26},
		"links":   {links, 16},
	} {
		disk, size := write(t, folder(c.files), 16*mib, nil)
		if size > c.mostMiB*mib {
			t.Errorf("%s: the image has %d bytes", name, size)
		}
		found := read(t, disk)
		if len(found.Root.Entries) != len(c.files) {
			t.Errorf("%s: %d files are left", name, len(found.Root.Entries))
		}
		if _, again := write(t, found.Root, size, found); again != size {
			t.Errorf("%s: the same files have grown from %d bytes to %d", name, size, again)
		}
	}
}

func TestRefusesWhatDoesNotFit(t *testing.T) {
	deep := folder(nil)
	for range ext4.MaxDepth + 1 {
		deep = folder(files{"d": deep})
	}
	far := regular([]byte("x"))
	far.Size = 1 << 50
	far.Runs[0].Block = 1 << 32
	for want, root := range map[string]*ext4.File{
		"the limit is 20": folder(files{"big": regular(noise(20 * mib))}),
		"deep":            deep,
		"ext4 allows":     folder(files{"far": far}),
		"the name":        folder(files{"a/b": regular(nil)}),
	} {
		_, err := ext4.Write(nil, root, ext4.Options{Size: 16 * mib, MaxSize: 20 * mib})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestLeavesOutOnlyAttributesThatDoNotFit(t *testing.T) {
	f := regular(nil)
	f.Attributes = map[string]string{"user.huge": string(noise(block)), "user.small": "1"}
	disk, _ := write(t, folder(files{"f": f}), 16*mib, nil)
	if got := find(t, read(t, disk).Root, "f").Attributes; len(got) != 1 || got["user.small"] != "1" {
		t.Errorf("the attributes are %.20q", got)
	}
}

func TestASmallChangeTouchesFewBlocks(t *testing.T) {
	tree := files{"everything": everything(), "log": regular(noise(100)), "old": regular(noise(3 * mib))}
	for i := range 300 {
		tree[fmt.Sprint("file", i)] = regular(noise(20_000 + i))
	}
	first, _ := write(t, folder(tree), 32*mib, nil)

	delete(tree, "file7")
	tree["added"] = regular(noise(9000))
	tree["log"] = regular(noise(5000))
	tree["a new name"] = tree["old"]
	delete(tree, "old")
	second, _ := write(t, folder(tree), 32*mib, read(t, first))
	wantSame(t, read(t, second).Root, folder(tree))

	before, err := os.ReadFile(first)
	must(t, err)
	after, err := os.ReadFile(second)
	must(t, err)
	changed := 0
	for at := 0; at < len(before); at += block {
		if !bytes.Equal(before[at:at+block], after[at:at+block]) {
			changed++
		}
	}
	if changed > 32 {
		t.Errorf("%d blocks have changed", changed)
	}
}

// Owners and devices need root, so the runtimes' tests cover those.
func TestUnpack(t *testing.T) {
	linked := regular(noise(2*mib + 5))
	linked.Mode = ext4.TypeRegular | 0o4555
	sparse := regular(noise(block))
	sparse.Size = 1 << 32
	sparse.Runs[0].Block = 1000
	tagged := regular(nil)
	tagged.Attributes = map[string]string{"user.note": "hello", ext4.AccessACL: acl, "unknown.kind": "1"}
	deep := folder(files{"linked": linked})
	for range 30 {
		deep = folder(files{strings.Repeat("d", 200): deep})
	}
	root := folder(files{
		".link1": regular(nil), "a deep one": deep, "b": linked, "c": linked, "sparse": sparse, "tagged": tagged,
		"link": {Mode: ext4.TypeSymlink | 0o777, Target: "/nowhere", Modified: someTime},
		"fifo": {Mode: ext4.TypeFIFO | 0o600, Modified: someTime},
	})
	var own func(f *ext4.File)
	own = func(f *ext4.File) {
		f.UID = uint32(os.Getuid())
		f.GID = uint32(os.Getgid())
		for _, e := range f.Entries {
			own(e.File)
		}
	}
	own(root)
	dir := t.TempDir()
	must(t, ext4.Unpack(root, dir))

	if names, err := os.ReadDir(dir); err != nil || len(names) != len(root.Entries) {
		t.Errorf("the folder has %v (%v)", names, err)
	}
	stats := map[string]unix.Stat_t{}
	for _, e := range append(root.Entries, ext4.Entry{Name: ".", File: root}) {
		var stat unix.Stat_t
		must(t, unix.Lstat(filepath.Join(dir, e.Name), &stat))
		if stat.Mode != uint32(e.File.Mode) || stat.Mtim.Nano() != someTime.UnixNano() {
			t.Errorf("%s has mode %o and time %v", e.Name, stat.Mode, stat.Mtim)
		}
		stats[e.Name] = stat
	}
	if got, err := os.ReadFile(dir + "/c"); err != nil || !bytes.Equal(got, noise(2*mib+5)) || stats["b"].Nlink != 3 {
		t.Errorf("the file with three names has %d, or differs (%v)", stats["b"].Nlink, err)
	}
	if got := stats["sparse"]; got.Size != 1<<32 || got.Blocks > 64 {
		t.Errorf("the sparse file has %d bytes in %d sectors", got.Size, got.Blocks)
	}
	for _, name := range []string{"user.note", ext4.AccessACL} {
		value := make([]byte, 100)
		n, err := unix.Getxattr(dir+"/tagged", name, value)
		if err != nil || string(value[:n]) != tagged.Attributes[name] {
			t.Errorf("%s is %q (%v)", name, value, err)
		}
	}
}
