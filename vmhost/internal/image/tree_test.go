package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// layerOf makes a tar of "folder/", "file=text", "symbolic->target", "hard=>target" and whole headers.
func layerOf(t *testing.T, entries ...any) *bytes.Buffer {
	t.Helper()
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for _, e := range entries {
		header, whole := e.(tar.Header)
		spec, _ := e.(string)
		var text string
		if name, target, ok := strings.Cut(spec, "->"); ok {
			header = tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
		} else if name, target, ok := strings.Cut(spec, "=>"); ok {
			header = tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}
		} else if strings.HasSuffix(spec, "/") {
			header = tar.Header{Name: spec, Typeflag: tar.TypeDir, Mode: 0o755}
		} else if !whole {
			header.Name, text, _ = strings.Cut(spec, "=")
			header.Size, header.Mode = int64(len(text)), 0o644
		}
		must(t, w.WriteHeader(&header))
		_, err := w.Write([]byte(text))
		must(t, err)
	}
	_ = w.Close() // it refuses after a header whose content was left out, which some tests want
	return &layer
}

func treeOf(t *testing.T, layers ...[]any) *Tree {
	t.Helper()
	tree, err := NewTree(t.TempDir())
	must(t, err)
	t.Cleanup(tree.Close)
	for _, entries := range layers {
		must(t, tree.Apply(layerOf(t, entries...)))
	}
	return tree
}

// listing spells a tree as layerOf takes it, but for lost+found and folders that hold something.
func listing(t *testing.T, prefix string, folder *entry) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(folder.children)) {
		switch e := folder.children[name]; {
		case name == "lost+found":
		case e.kind == tar.TypeSymlink:
			lines = append(lines, prefix+name+"->"+e.target)
		case e.kind != tar.TypeDir:
			text, err := e.start(1 << 20)
			must(t, err)
			lines = append(lines, prefix+name+"="+text)
		case len(e.children) == 0:
			lines = append(lines, prefix+name+"/")
		default:
			lines = append(lines, listing(t, prefix+name+"/", e)...)
		}
	}
	return lines
}

// inEachForm runs a test for both forms in which a template's files are stored. Its reload saves a tree, and
// returns the ext4 of that and a tree that was loaded from the form.
func inEachForm(t *testing.T, test func(t *testing.T, reload func(*Tree) (Image, *Tree))) {
	for _, form := range []string{TarFile, RootFile} {
		t.Run(form, func(t *testing.T) {
			test(t, func(tree *Tree) (Image, *Tree) {
				saved, loaded := Image{Dir: t.TempDir()}, treeOf(t)
				must(t, tree.Save(t.Context(), saved, Boot{}, Info{}))
				root := rootOf(t, saved)
				must(t, loaded.Load(t.Context(), map[string]Image{TarFile: saved, RootFile: root}[form]))
				return root, loaded
			})
		})
	}
}

func TestLayersAddUpAsInAContainer(t *testing.T) {
	for name, c := range map[string]struct {
		lower, upper []any
		want         string
	}{
		"Whiteout":               {[]any{"a=1", "d/x=2", "k=3"}, []any{".wh.a", ".wh.d", "absent/.wh.y"}, "k=3"},
		"WhiteoutSparesItsLayer": {[]any{"d/old=1"}, []any{"d/new=2", ".wh.d"}, "d/new=2"},
		"OpaqueInAnyOrder": {
			[]any{"d/old=1", "d/sub/old=2"}, []any{"d/sub/new=3", "d/.wh..wh..opq", "d/late=4"}, "d/late=4 d/sub/new=3",
		},
		"FoldersMerge":          {[]any{"d/a=1"}, []any{"d/", "d/b=2"}, "d/a=1 d/b=2"},
		"KindsReplaceEachOther": {[]any{"d/a=1", "f=2"}, []any{"d=3", "f/"}, "d=3 f/"},
		"HardLinkOutlivesTarget": {
			[]any{"z=old", "a=>z", "b=>./z"}, []any{"z=new", "c=>/a", ".wh.a"}, "b=old c=old z=new",
		},
		"ThroughSymbolicLinks": {
			[]any{"usr/lib/", "lib->usr/lib", "x/up->/lib"}, []any{"lib/a=1", "x/up/b=2"},
			"lib->usr/lib usr/lib/a=1 usr/lib/b=2 x/up->/lib",
		},
		"NothingLeavesTheRoot": {
			[]any{"out->../../.."}, []any{"../../a=1", "out/b=2", "/c=3"}, "a=1 b=2 c=3 out->../../..",
		},
		"HandoffIsAnyFolder": {nil, []any{"handoff/a=1"}, "handoff/a=1"},
	} {
		test := func(t *testing.T, reload func(*Tree) (Image, *Tree)) {
			// The lower layer is loaded, as a parent template does.
			_, tree := reload(treeOf(t, c.lower))
			must(t, tree.Apply(layerOf(t, c.upper...)))
			_, tree = reload(tree)
			if got := strings.Join(listing(t, "", tree.root), " "); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		}
		t.Run(name, func(t *testing.T) { inEachForm(t, test) })
	}
}

func TestEveryPropertySurvivesADerivedDisk(t *testing.T) { inEachForm(t, everyPropertySurvives) }

func everyPropertySurvives(t *testing.T, reload func(*Tree) (Image, *Tree)) {
	long, large := strings.Repeat("far/", 100), strings.Repeat("v", 900)
	entries := []any{
		tar.Header{
			Name: "ping", Mode: 0o4750, Uid: 70000, Gid: 80000, ModTime: time.Unix(1700000000, 0),
			PAXRecords: map[string]string{
				"SCHILY.xattr.user.note": "small", "SCHILY.xattr.user.large": large,
				"SCHILY.xattr.security.capability": "cap", "SCHILY.xattr.security.selinux": "host",
				"SCHILY.xattr.trusted.overlay.opaque": "y",
			},
		},
		"pong=>ping", "link->" + long, "caf\xe9=latin",
		tar.Header{Name: "disk", Typeflag: tar.TypeBlock, Devmajor: 259, Devminor: 300},
	}
	for i := range 600 {
		entries = append(entries, fmt.Sprintf("many/file-%d=%d", i, i))
	}
	first := treeOf(t, entries)
	_, loaded := reload(first)
	derived, again := reload(loaded)
	if !slices.Equal(listing(t, "", first.root), listing(t, "", again.root)) {
		t.Error("the files differ")
	}
	ask := func(request string) string { return run(t, "debugfs", "e2fsprogs", "-R", request, derived.Root()) }
	wantMatches(t, ask("stat /pong"), `Mode: +04750`, `User: +70000 +Group: +80000`, `Links: 2`, `mtime: 0x6553f100`,
		`user.note \(5\) = "small"`, `security.capability \(3\)`)
	wantMatches(t, ask("ea_get /pong user.large"), large)
	wantMatches(t, ask("stat /disk"), `259:300`)
	attributes := ask("ea_list /ping")
	if strings.Contains(attributes, "overlay") || strings.Contains(attributes, "selinux") {
		t.Errorf("it kept %s", attributes)
	}
}

func TestBadLayersAreRefused(t *testing.T) {
	for want, entries := range map[string][]any{
		"at most 8 GiB":          {tar.Header{Name: "huge", Size: MaxTreeBytes + 1}},
		"unexpected EOF":         {tar.Header{Name: "torn", Size: 5000}},
		"not a file of the":      {"a=>absent"},
		"which is not a file":    {"d/", "a=>d"},
		"too many levels":        {"a->b", "b->a", "a/x=1"},
		"is not a folder":        {"a=1", "a/b=2"},
		"128 folders deep":       {strings.Repeat("d/", 200) + "x=1"},
		"at most 255 bytes":      {strings.Repeat("n", 256) + "=1"},
		"at most 4095 bytes":     {"a->" + strings.Repeat("n", 4096)},
		"owner is out of range":  {tar.Header{Name: "a", Uid: 1 << 32}},
		"unknown type":           {tar.Header{Name: "a", Typeflag: 'Z'}},
		"symbolic link to nothi": {"a->"},
	} {
		wantError(t, treeOf(t).Apply(layerOf(t, entries...)), want)
	}
	crowded := treeOf(t)
	crowded.entries = maxTreeEntries - 2
	wantError(t, crowded.Apply(layerOf(t, "a/b/c=1")), "at most 1000000 files")
	wordy := treeOf(t)
	wordy.text = maxTreeText - 10
	wantError(t, wordy.Apply(layerOf(t, "a->a-target-that-is-too-long")), "at most 128 MiB")
}

func TestPackagesAreFoundInTheFiles(t *testing.T) {
	packages, err := treeOf(t, []any{
		"var/lib/dpkg/status=Package: bash\nStatus: install ok installed\nVersion: 1:5.2\nDescription: x\n" +
			" Version: 9\n\nPackage: gone\nStatus: deinstall ok config-files\nVersion: 1\n",
		"usr/lib/apk/db/installed=P:musl\nV:1.2.5-r0\n\n", "lib->usr/lib",
		"opt/venv/site-packages/numpy-2.1.0.dist-info/",
		`usr/local/lib/node_modules/@scope/tool/package.json={"name":"@scope/tool","version":"3.0.0"}`,
		"usr/local/lib/node_modules/broken/package.json={",
	}).Packages()
	must(t, err)
	got := fmt.Sprint(packages)
	if got != "[{apk musl 1.2.5-r0} {apt bash 1:5.2} {npm @scope/tool 3.0.0} {pip numpy 2.1.0}]" {
		t.Errorf("got %s", got)
	}
}

func TestOwnKernelKeepsOnlyModulesThatFit(t *testing.T) {
	usual, err := bootFiles(t).Boot()
	must(t, err)
	kernel := func(release string) []byte {
		return []byte(elfMagic + "Linux version %s (Linux version " + release + " (builder) #1")
	}
	initramfs := func(file []byte, release string) string {
		boot, err := usual.WithKernel(file)
		must(t, err)
		saved := Image{Dir: t.TempDir()}
		must(t, treeOf(t).Save(t.Context(), saved, boot, Info{Defaults: guest.Defaults{User: "7:8", Workdir: "/app"}}))
		info, err := saved.Info()
		must(t, err)
		written, _ := os.ReadFile(saved.Kernel())
		if info.Kernel != release || !info.OwnKernel || !bytes.Equal(written, kernel(release)) {
			t.Errorf("the image has %+v and the kernel %q", info, written)
		}
		archive, err := saved.Initramfs([]byte("agent"))
		must(t, err)
		return strings.Join(listCPIO(t, archive), "\n")
	}
	other := kernel("6.18.0")
	list := initramfs(bzImage(withSize(other, len(other))), "6.18.0")
	if strings.Contains(list, ".ko") || !strings.Contains(list, `{"user":"7:8","workdir":"/app"}`) {
		t.Errorf("another release boots with:\n%s", list)
	}
	wantMatches(t, initramfs(kernel(usual.Release), usual.Release), "virtio_blk.ko")
	_, err = usual.WithKernel([]byte("text"))
	wantError(t, err, "must be a bzImage or a vmlinux")
	_, err = usual.WithKernel([]byte(elfMagic))
	wantError(t, err, "which version of Linux")
}

func TestASavedTreeIsNotReadAsALayer(t *testing.T) {
	inEachForm(t, func(t *testing.T, reload func(*Tree) (Image, *Tree)) {
		long := strings.Repeat(strings.Repeat("d", 99)+"/", 40) + strings.Repeat("f", maxPathBytes-4001)
		tree := treeOf(t, []any{long + "=text"})
		must(t, tree.MakeFolder(".wh.kept", 0o755, 0, 0))
		_, loaded := reload(tree)
		if got := listing(t, "", loaded.root); !slices.Contains(got, ".wh.kept/") || !loaded.Has(long) {
			t.Errorf("the tree has %.40q", got)
		}
	})
}
