//go:build unix

package archive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/filetree"
)

const testLimit = 1 << 20

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openRoot(t testing.TB, dir string) *os.Root {
	root, err := os.OpenRoot(dir)
	check(t, err)
	t.Cleanup(func() { root.Close() })
	return root
}

// contents gives the mode of everything below dir, and what it holds or points to.
func contents(t testing.TB, dir string) map[string]string {
	found := map[string]string{}
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		data := []byte(nil)
		if info.Mode().IsRegular() {
			data, err = os.ReadFile(path)
		}
		text := fmt.Sprintf("%v %s", info.Mode(), data)
		if target, err := os.Readlink(path); err == nil {
			text = "-> " + target
		}
		found[path[len(dir)+1:]] = text
		return err
	}))
	return found
}

func file(name string) tar.Header {
	return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: 3}
}

func dir(name string, mode int64) tar.Header {
	return tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}
}

func symlink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func hardLink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}
}

// tarOf fills each file with the letter x.
func tarOf(t testing.TB, headers ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		check(t, w.WriteHeader(&header))
		_, err := w.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		check(t, err)
	}
	check(t, w.Close())
	return out.Bytes()
}

func zipped(t testing.TB, data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(data)
	check(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

func unpack(t testing.TB, into string, data []byte) error {
	return Unpack(openRoot(t, into), bytes.NewReader(data), testLimit)
}

func TestRoundTripKeepsNamesModesLinksAndTimes(t *testing.T) {
	source := t.TempDir()
	root := openRoot(t, source)
	long := strings.Repeat("n", 200)
	for name, mode := range map[string]fs.FileMode{
		"run.sh": 0o755, "secret": 0o600, "a/b/read only ": 0o444, "caf\xe9/\xff\xfe": 0o666, "日本\n": 0o640,
		long + "/" + long + "\xff": 0o644,
	} {
		check(t, root.MkdirAll(filepath.Dir(name), 0o755))
		check(t, WriteNew(root, name, strings.NewReader("\x00"+name), mode))
	}
	modified := time.Unix(1_700_000_000, 900_000_000)
	check(t, errors.Join(root.Mkdir("empty", 0o710), root.Chmod("a", 0o750), root.Chtimes("run.sh", modified, modified),
		root.Symlink("/nowhere", "absolute"), root.Symlink("../caf\xe9", "a/relative")))
	want := contents(t, source)
	check(t, syscall.Mkfifo(filepath.Join(source, "left out"), 0o600))

	var packed bytes.Buffer
	check(t, Pack(root, &packed))
	for kind, data := range map[string][]byte{
		"tar": packed.Bytes(), "gzip": zipped(t, packed.Bytes()),
		"padded gzip": append(zipped(t, packed.Bytes()), make([]byte, 512)...),
	} {
		target := t.TempDir()
		check(t, unpack(t, target, data))
		if got := contents(t, target); !maps.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", kind, got, want)
		}
		info, err := os.Stat(filepath.Join(target, "run.sh"))
		if err != nil || info.ModTime().Unix() != modified.Unix() {
			t.Errorf("%s: run.sh is %v, %v", kind, info, err)
		}
	}
}

func TestUnpackAddsToWhatIsThere(t *testing.T) {
	target := t.TempDir()
	root := openRoot(t, target)
	check(t, root.Mkdir("old", 0o700))
	check(t, root.WriteFile("old/kept", []byte("kept"), 0o600))
	check(t, root.WriteFile("f", nil, 0o600))
	setuid := file("./f")
	setuid.Mode = 0o6755
	check(t, unpack(t, target, tarOf(t, dir("./", 0), dir("old/", 0o777), setuid, hardLink("twin", "f"),
		hardLink("twin", "./f"),
		file("late/implied/g"), dir("late", 0o750))))
	want := map[string]string{
		"old": "drwx------ ", "old/kept": "-rw------- kept", "f": "-rwxr-xr-x xxx", "twin": "-rwxr-xr-x xxx",
		"late": "drwxr-x--- ", "late/implied": "drwxr-xr-x ", "late/implied/g": "-rw-r--r-- xxx",
	}
	if got := contents(t, target); !maps.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// enclosure returns a target beside a folder named outside, which holds a file
// named victim, and a check that nothing but the target has changed.
func enclosure(t *testing.T) (target, outside string, verify func()) {
	base := t.TempDir()
	target, outside = filepath.Join(base, "target"), filepath.Join(base, "outside")
	victim := filepath.Join(outside, "victim")
	check(t, os.Mkdir(target, 0o755))
	check(t, os.Mkdir(outside, 0o755))
	check(t, os.WriteFile(victim, []byte("safe"), 0o600))
	check(t, os.Symlink(outside, filepath.Join(target, "planted")))
	check(t, os.WriteFile(filepath.Join(target, "older"), nil, 0o600))
	before := contents(t, outside)
	return target, outside, func() {
		t.Helper()
		beside, err := os.ReadDir(base)
		check(t, err)
		folder, err := os.Stat(outside)
		check(t, err)
		info, err := os.Stat(victim)
		check(t, err)
		links := info.Sys().(*syscall.Stat_t).Nlink
		after := contents(t, outside)
		if !maps.Equal(before, after) || len(beside) != 2 || links != 1 || folder.Mode().Perm()&0o702 != 0o700 {
			t.Errorf("outside is now %v with %q, beside %v; the victim has %d names", folder.Mode(), after, beside,
				links)
		}
	}
}

func TestNoEntryLeavesTheFolder(t *testing.T) {
	type headers = []tar.Header
	const outside = "OUTSIDE" // stands for its absolute path
	for name, c := range map[string]struct {
		entries headers
		want    error
	}{
		"dots":                {headers{file("../outside/victim")}, protocol.ErrInvalidArchive},
		"dots in the middle":  {headers{file("a/../../new")}, protocol.ErrInvalidArchive},
		"absolute":            {headers{file(outside + "/victim")}, protocol.ErrInvalidArchive},
		"the parent's mode":   {headers{dir("..", 0o777)}, protocol.ErrInvalidArchive},
		"link, then below it": {headers{symlink("l", "../outside"), file("l/victim")}, protocol.ErrInvalidArchive},
		"absolute link":       {headers{symlink("l", outside), file("l/new/deep")}, protocol.ErrInvalidArchive},
		"link that stays inside": {
			headers{dir("d", 0o755), symlink("l", "d"), file("l/f")}, protocol.ErrInvalidArchive,
		},
		"link with a near name": {
			headers{file("ab/f"), symlink("a", outside), file("a/victim")}, protocol.ErrInvalidArchive,
		},
		"link that was there":     {headers{file("planted/victim")}, protocol.ErrInvalidArchive},
		"link, then a file on it": {headers{symlink("l", "../outside/victim"), file("l")}, nil},
		"link, then a folder":     {headers{symlink("l", outside), dir("l", 0o777)}, protocol.ErrInvalidArchive},
		"folder swapped for link": {
			headers{dir("d", 0o777), symlink("d", outside), file("d/victim")}, protocol.ErrNotAFile,
		},
		"the target swapped":       {headers{symlink(".", outside)}, protocol.ErrNotAFile},
		"hard link by dots":        {headers{hardLink("h", "../outside/victim")}, protocol.ErrInvalidArchive},
		"hard link, absolute":      {headers{hardLink("h", outside+"/victim")}, protocol.ErrInvalidArchive},
		"hard link through a link": {headers{hardLink("h", "planted/victim")}, protocol.ErrInvalidArchive},
		"hard link to a link": {
			headers{file("l"), symlink("l", outside+"/victim"), hardLink("h", "l")}, protocol.ErrInvalidArchive,
		},
		"hard link to an old file": {headers{hardLink("h", "older")}, protocol.ErrInvalidArchive},
		"device": {
			headers{{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3}}, protocol.ErrInvalidArchive,
		},
		"below a file": {headers{file("older/f")}, protocol.ErrNotAFolder},
	} {
		t.Run(name, func(t *testing.T) {
			target, path, verify := enclosure(t)
			for i, h := range c.entries {
				c.entries[i].Name = strings.Replace(h.Name, outside, path, 1)
				c.entries[i].Linkname = strings.Replace(h.Linkname, outside, path, 1)
			}
			if err := unpack(t, target, tarOf(t, c.entries...)); !errors.Is(err, c.want) {
				t.Errorf("Unpack = %v, want %v", err, c.want)
			}
			verify()
		})
	}
}

// interlude is an empty reader that runs when it is reached.
type interlude func()

func (f interlude) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func TestFolderSwappedForALinkMeanwhileLeadsNowhere(t *testing.T) {
	for _, rest := range [][]tar.Header{{file("d/victim")}, nil} {
		target, outside, verify := enclosure(t)
		data := tarOf(t, append([]tar.Header{dir("d", 0o777)}, rest...)...)
		swap := interlude(func() {
			check(t, os.Remove(filepath.Join(target, "d")))
			check(t, os.Symlink(outside, filepath.Join(target, "d")))
		})
		from := io.MultiReader(bytes.NewReader(data[:512]), swap, bytes.NewReader(data[512:]))
		if err := Unpack(openRoot(t, target), from, testLimit); err == nil {
			t.Errorf("the swap before %v went unnoticed", rest)
		}
		verify()
	}
}

func TestDamagedArchiveFailsAndLeavesNoPartOfAFile(t *testing.T) {
	whole := tarOf(t, file("f"), file("g"))
	badSum := zipped(t, whole)
	badSum[len(badSum)-8] ^= 1
	for name, c := range map[string]struct {
		data []byte
		f    string
	}{
		"empty":               {nil, "old"},
		"not a tar":           {bytes.Repeat([]byte("text "), 300), "old"},
		"cut in a header":     {whole[:100], "old"},
		"cut in a file":       {whole[:514], "old"},
		"cut between entries": {whole[:1024], "xxx"},
		"cut gzip":            {zipped(t, whole)[:20], "old"},
		"wrong checksum":      {badSum, "xxx"},
	} {
		target := t.TempDir()
		check(t, os.WriteFile(filepath.Join(target, "f"), []byte("old"), 0o600))
		err := unpack(t, target, c.data)
		got := contents(t, target)
		delete(got, "g")
		if !errors.Is(err, protocol.ErrInvalidArchive) || len(got) != 1 || !strings.HasSuffix(got["f"], c.f) {
			t.Errorf("%s: %v, leaving %q", name, err, got)
		}
	}
}

func TestBombsStopAtALimit(t *testing.T) {
	sized := func(name string, size int64) tar.Header {
		return tar.Header{Name: name, Mode: 0o600, Size: size}
	}
	commented := dir(".", 0o755)
	commented.PAXRecords = map[string]string{"comment": strings.Repeat("c", 500_000)}
	plain := tarOf(t, dir(".", 0o755))
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"exactly the limit": {
			tarOf(t, sized("a", testLimit-1), sized("b", 1), sized(strings.Repeat("d/", filetree.MaxDepth-1)+"f", 0)),
			nil,
		},
		"one byte more":    {tarOf(t, sized("a", testLimit), sized("b", 1)), protocol.ErrTooLarge},
		"gzip":             {zipped(t, tarOf(t, sized("a", 8*testLimit))), protocol.ErrTooLarge},
		"extended headers": {zipped(t, tarOf(t, slices.Repeat([]tar.Header{commented}, 12)...)), protocol.ErrTooLarge},
		"depth":            {tarOf(t, file(strings.Repeat("d/", filetree.MaxDepth)+"f")), protocol.ErrLimitExceeded},
		"a long name":      {tarOf(t, file(strings.Repeat("n", protocol.MaxPathBytes))), protocol.ErrLimitExceeded},
		"entries": {
			append(bytes.Repeat(plain[:512], protocol.MaxArchiveEntries), plain...), protocol.ErrLimitExceeded,
		},
	} {
		if err := unpack(t, t.TempDir(), c.data); !errors.Is(err, c.want) {
			t.Errorf("%s: %v, want %v", name, err, c.want)
		}
	}
}

func TestLargeFileIsNotTakenForHeaders(t *testing.T) {
	const size = 2 * firstHeaderBytes
	data := tarOf(t, tar.Header{Name: "a", Size: size}, file("b"))
	check(t, Unpack(openRoot(t, t.TempDir()), bytes.NewReader(data), size+3))
}

func TestPackRefusesWhatUnpackWould(t *testing.T) {
	root := openRoot(t, t.TempDir())
	check(t, root.MkdirAll(strings.Repeat("d/", filetree.MaxDepth)+"d", 0o755))
	if err := Pack(root, io.Discard); !errors.Is(err, protocol.ErrLimitExceeded) {
		t.Fatal(err)
	}
}

// FuzzUnpack mutates names and kinds, as a mutated tar seldom keeps its checksums.
// Its absolute paths all lie in the test's own folder.
func FuzzUnpack(f *testing.F) {
	f.Add("2 l ../outside\n0 l/victim")
	f.Add("5 d\n2 d /outside\n1 h d/victim")
	f.Add("0 a/b\n1 c a/b\n2 a/b ..\n5 planted/x\n0 /outside/victim")
	f.Fuzz(func(t *testing.T, script string) {
		target, outside, verify := enclosure(t)
		confine := func(name string) string {
			if strings.Count(name, "..") > 1 {
				t.Skip("could name something above the test's folder")
			}
			if strings.HasPrefix(name, "/") {
				return filepath.Dir(outside) + filepath.Clean(name)
			}
			return name
		}
		var data bytes.Buffer
		w := tar.NewWriter(&data)
		for line := range strings.Lines(script) {
			if words := append(strings.Fields(line), ""); len(words) > 2 {
				_ = w.WriteHeader(&tar.Header{
					Typeflag: words[0][0], Name: confine(words[1]), Linkname: confine(words[2]), Mode: 0o777,
				})
			}
		}
		_ = w.Close()
		_ = unpack(t, target, data.Bytes())
		verify()
	})
}
