//go:build linux

package ext4_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/ext4"
	"github.com/berth-sh/berth/vmhost/internal/image"
)

func TestReadsWhatE2fsprogsWrote(t *testing.T) {
	disk := blankDisk(t, 32)
	data := noise(40*block + 7)
	commands := []string{
		"write " + hostFile(t, data) + " file", "ln file link", "sif file links_count 2",
		"sif file uid 70000", "sif file gid 80000", "sif file mode 0104750",
		"sif file mtime_lo 5", "sif file mtime_extra 29",
		"ea_set file user.small hello", "ea_set -f " + hostFile(t, noise(900)) + " file user.big",
		"ea_set -f " + hostFile(t, []byte(acl)) + " file " + ext4.AccessACL,
		"symlink short there", "symlink long " + strings.Repeat("x", 300), "mknod null c 1 3", "mknod fifo p",
	}
	want := slices.Clone(data)
	for b := 1; b < 30; b += 2 {
		commands = append(commands, fmt.Sprintf("punch file %d %d", b, b))
		clear(want[b*block:][:block])
	}
	// The unwritten extent gets a block that still holds what was punched out.
	commands = append(commands, "fallocate file 3 3", "mkdir many", "cd many")
	for i := range 300 {
		commands = append(commands, fmt.Sprintf("symlink %0100d there", i))
	}
	debugfs(t, disk, commands...)
	e2fsprogs(t, "", "e2fsck", "-fyD", disk)
	if !strings.Contains(debugfs(t, disk, "htree many"), "Root node dump") {
		t.Fatal("the folder is not hashed")
	}

	root := read(t, disk).Root
	f := find(t, root, "file")
	if !bytes.Equal(content(t, f), want) {
		t.Error("the content differs")
	}
	if f != find(t, root, "link") || f.UID != 70000 || f.GID != 80000 || f.Mode != 0o104750 {
		t.Errorf("the file is %o %d:%d, or its link is another", f.Mode, f.UID, f.GID)
	}
	if !f.Modified.Equal(time.Unix(1<<32+5, 7)) {
		t.Errorf("it was modified at %s", f.Modified)
	}
	attributes := map[string]string{"user.small": "hello", "user.big": string(noise(900)), ext4.AccessACL: acl}
	if fmt.Sprint(f.Attributes) != fmt.Sprint(attributes) {
		t.Errorf("its attributes are %.60q", f.Attributes)
	}
	if find(t, root, "short").Target != "there" || find(t, root, "long").Target != strings.Repeat("x", 300) {
		t.Error("a link's target differs")
	}
	if null := find(t, root, "null"); null.Type() != ext4.TypeChar || null.Major != 1 || null.Minor != 3 {
		t.Errorf("the device is %+v", null)
	}
	if find(t, root, "fifo").Type() != ext4.TypeFIFO || len(find(t, root, "many").Entries) != 300 {
		t.Error("the fifo or the hashed folder differs")
	}
}

func TestReadsBlockMaps(t *testing.T) {
	disk := hostFile(t, nil)
	e2fsprogs(t, "", "mke2fs", "-qF", "-O", "none,filetype", "-b", "4096", "-I", "256", disk, "16M")
	data := noise(1100 * block)
	clear(data[5*block : 20*block])
	debugfs(t, disk, "write "+hostFile(t, data)+" file")
	if !bytes.Equal(content(t, find(t, read(t, disk).Root, "file")), data) {
		t.Error("the content differs")
	}
}

func TestReadsATemplatesRoot(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	data := noise(3*block + 1)
	must(t, w.WriteHeader(&tar.Header{
		Name: "bin/ping", Mode: 0o755, Uid: 70000, Size: int64(len(data)), ModTime: time.Unix(1000, 0),
		PAXRecords: map[string]string{"SCHILY.xattr.security.capability": "raw"},
	}))
	_, err := w.Write(data)
	must(t, err)
	must(t, w.WriteHeader(&tar.Header{Name: "sbin", Typeflag: tar.TypeSymlink, Linkname: "bin"}))
	must(t, w.Close())
	disk := filepath.Join(t.TempDir(), "root")
	must(t, image.WriteExt4(disk, &archive))

	root := read(t, disk).Root
	f := find(t, find(t, root, "bin"), "ping")
	if !bytes.Equal(content(t, f), data) || f.UID != 70000 || f.Attributes["security.capability"] != "raw" {
		t.Errorf("the file is %+v", f)
	}
	if got := find(t, root, "sbin").Target; got != "bin" {
		t.Errorf("the link's target is %q", got)
	}
}

// unflushed returns a disk whose journal has changes to the four blocks of its file: one that is committed, one
// that looks like a block of the journal, one that is revoked, and one that is not committed.
func unflushed(t testing.TB, journalOptions string) (disk string, want []byte) {
	disk = blankDisk(t, 16)
	want = noise(4 * block)
	debugfs(t, disk, "write "+hostFile(t, want)+" file")
	at := find(t, read(t, disk).Root, "file").Runs[0].At
	newer := bytes.Repeat([]byte("n"), 3*block)
	copy(newer[block:], "\xc0\x3b\x39\x98")
	source := hostFile(t, newer)
	debugfs(t, disk, "journal_open "+journalOptions,
		fmt.Sprintf("journal_write -b %d,%d,%d %s", at, at+1, at+2, source),
		fmt.Sprintf("journal_write -r %d", at+2),
		fmt.Sprintf("journal_write -c -b %d %s", at+3, source), "journal_close")
	copy(want, newer[:2*block])
	return disk, want
}

func TestReplaysTheJournalInMemory(t *testing.T) {
	for _, options := range []string{"", "-c -v 2", "-c -v 3"} {
		disk, want := unflushed(t, options)
		before, err := os.ReadFile(disk)
		must(t, err)
		found, err := ext4.Read(bytes.NewReader(before), int64(len(before)))
		must(t, err)
		if got := content(t, find(t, found.Root, "file")); !bytes.Equal(got, want) {
			t.Errorf("with %q the blocks start with %q %q %q %q",
				options, got[:4], got[block:][:4], got[2*block:][:4], got[3*block:][:4])
		}
		e2fsprogs(t, "", "e2fsck", "-y", "-E", "journal_only", disk)
		wantSame(t, found.Root, read(t, disk).Root)
	}
}

func TestRefusesWhatItCannotRead(t *testing.T) {
	big := "write " + hostFile(t, noise(block)) + " "
	claimAll := func(name string) []string {
		return []string{big + name, "sif " + name + " size 16777216", "sif " + name + " block[4] 4000",
			"sif " + name + " block[5] 1"}
	}
	for name, c := range map[string]struct {
		commands []string
		want     error
	}{
		"an unknown feature":     {[]string{"feature inline_data"}, errors.ErrUnsupported},
		"a loop of folders":      {[]string{"mkdir a", "ln a a/again"}, ext4.ErrDamaged},
		"a name twice":           {[]string{"mknod a p", "mknod a p"}, ext4.ErrDamaged},
		"a slash in a name":      {[]string{"mknod ../a p"}, ext4.ErrDamaged},
		"an extent past the end": {[]string{big + "a", "sif a block[5] 999999"}, ext4.ErrDamaged},
		"too deep a tree":        {[]string{big + "a", "sif a block[1] 0x90004"}, ext4.ErrDamaged},
		"more data than disk":    {slices.Concat(claimAll("a"), claimAll("b")), ext4.ErrDamaged},
		"more blocks than disk":  {[]string{"ssv blocks_count 30000"}, ext4.ErrDamaged},
		"a root that is a file":  {[]string{"sif <2> mode 0100644"}, ext4.ErrDamaged},
	} {
		disk := blankDisk(t, 16)
		debugfs(t, disk, c.commands...)
		if _, err := tryRead(t, disk); !errors.Is(err, c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// FuzzRead overwrites part of a block that is in use. Whatever is then read can be written and read again.
func FuzzRead(f *testing.F) {
	withJournal, _ := unflushed(f, "-c -v 3")
	root := everything()
	root.Entries = slices.DeleteFunc(root.Entries, func(e ext4.Entry) bool { return e.Name == "many" })
	find(f, root, "sparse").Runs = find(f, root, "sparse").Runs[:6]
	withFiles, _ := write(f, root, 16*mib, nil)
	type place struct {
		disk []byte
		at   int
	}
	var places []place
	for _, path := range []string{withJournal, withFiles} {
		disk, err := os.ReadFile(path)
		must(f, err)
		for at := 0; at < len(disk); at += block {
			if bytes.Count(disk[at:at+block], []byte{0}) < block {
				places = append(places, place{disk, at})
			}
		}
	}
	for i := range places {
		for _, offset := range []uint16{2, 12, 0x128, 0x428} {
			f.Add(uint8(i), offset, []byte{0xff, 0xff, 1, 0})
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, offset uint16, patch []byte) {
		p := places[int(which)%len(places)]
		area := p.disk[p.at+int(offset)%block : p.at+block]
		defer copy(area, slices.Clone(area))
		copy(area, patch)
		found, err := ext4.Read(bytes.NewReader(p.disk), int64(len(p.disk)))
		if err != nil {
			return
		}
		file, err := os.Create(filepath.Join(t.TempDir(), "again"))
		must(t, err)
		defer file.Close()
		size, err := ext4.Write(file, found.Root, ext4.Options{Size: 16 * mib, MaxSize: 32 * mib, Previous: found})
		must(t, err)
		must(t, file.Truncate(size))
		read(t, file.Name())
	})
}
