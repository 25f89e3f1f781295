//go:build linux

package template

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// listRuntime is a runtime that is no microVM. Its root is one text file that lists the template's files, and no
// two that it makes are alike.
type listRuntime struct {
	*kvmHost
	roots int
}

func (r *listRuntime) Platform() runtime.Platform { return runtime.Platform{Driver: "list"} }
func (r *listRuntime) RootFormat() string         { return "list" }

func (r *listRuntime) MakeRoot(_ context.Context, from runtime.Files, dir string) error {
	r.roots++
	list := rand.Text()
	if from.Tar == nil {
		disk, err := os.ReadFile(filepath.Join(from.Dir, image.RootFile))
		must(r.t, err)
		return os.WriteFile(filepath.Join(dir, "list"), append([]byte(list), disk...), 0o600)
	}
	files := tar.NewReader(from.Tar)
	for {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return os.WriteFile(filepath.Join(dir, "list"), []byte(list), 0o600)
		}
		must(r.t, err)
		content, err := io.ReadAll(files)
		must(r.t, err)
		if header.Typeflag == tar.TypeReg {
			list += fmt.Sprintf(" %s=%s", header.Name, content)
		}
	}
}

// rootFile returns a file of the root that a new session of the template gets on a host.
func rootFile(t *testing.T, l *Library, rt runtime.Runtime, name, file string) string {
	t.Helper()
	origin, err := l.Origin(t.Context(), rt, "acme", name, smallShape)
	must(t, err)
	base, err := l.Open(t.Context(), rt, "acme", origin)
	must(t, err)
	defer base.Release()
	content, err := os.ReadFile(filepath.Join(base.Root, file))
	must(t, err)
	return string(content)
}

func TestEachRuntimeMakesItsOwnRootOfAStoredTemplateOnce(t *testing.T) {
	for _, name := range []string{Default, "app"} {
		t.Run(name, func(t *testing.T) {
			b := newBucket(t)
			builder := newKVMHost(t, b, "kind", "a")
			builder.provide(name)
			ext4 := rootFile(t, builder.library, builder, name, image.RootFile)

			// Every host has a cache of its own, so all that they share comes through the bucket.
			first := &listRuntime{kvmHost: newKVMHost(t, b, "kind", "a")}
			if name != Default {
				first.library.DefaultFiles = fstest.MapFS{}
			}
			list := rootFile(t, first.library, first, name, "list")
			if !strings.HasSuffix(list, " etc/motd=hello srv/data=kept") {
				t.Errorf("the root lists %q", list)
			}
			second := &listRuntime{kvmHost: newKVMHost(t, b, "kind", "a")}
			if got := rootFile(t, second.library, second, name, "list"); got != list || second.roots+second.boots > 0 {
				t.Errorf("another host made %d roots and %d bases, and has %q", second.roots, second.boots, got)
			}
			third := newKVMHost(t, b, "kind", "a")
			if rootFile(t, third.library, third, name, image.RootFile) != ext4 || !strings.Contains(ext4, "hello") {
				t.Error("a microVM's root has changed, or lacks the files")
			}
		})
	}
}

func TestHostThatMakesARootTooLateUsesTheStoredOne(t *testing.T) {
	b := newBucket(t)
	newKVMHost(t, b, "kind", "a").provide("app")
	early := &listRuntime{kvmHost: newKVMHost(t, b, "kind", "a")}
	late := &listRuntime{kvmHost: newKVMHost(t, b, "kind", "a")}
	before, err := late.library.Find(t.Context(), "acme", "app", 0)
	must(t, err)
	want, err := early.library.rootOf(t.Context(), early, before)
	must(t, err)
	if got, err := late.library.rootOf(t.Context(), late, before); err != nil || got != want || late.roots > 0 {
		t.Errorf("after making %d roots, it uses %v (%v), want %v", late.roots, got, err, want)
	}
}

func TestTemplateWithNoTarIsConvertedOnceAndKeepsItsExt4(t *testing.T) {
	b := newBucket(t)
	builder := newKVMHost(t, b, "kind", "a")
	builder.provide("app")
	must(t, builder.library.update(t.Context(), "acme", func(c *catalogue) error {
		e := c.edition("app", 0)
		e.Image, e.Roots = e.Roots[image.Ext4Format], nil
		return nil
	}))
	ext4 := rootFile(t, builder.library, builder, "app", image.RootFile)

	first := &listRuntime{kvmHost: newKVMHost(t, b, "kind", "a")}
	list := rootFile(t, first.library, first, "app", "list")
	second := &listRuntime{kvmHost: newKVMHost(t, b, "kind", "a")}
	again := rootFile(t, second.library, second, "app", "list")
	if !strings.HasSuffix(list, ext4) || again != list || second.roots > 0 {
		t.Errorf("the root is not made of the ext4, or another host made %d of its own", second.roots)
	}
	third := newKVMHost(t, b, "kind", "a")
	if rootFile(t, third.library, third, "app", image.RootFile) != ext4 {
		t.Error("a microVM's root has changed")
	}
	c, _, err := third.library.read(t.Context(), "acme")
	must(t, err)
	root, _ := c.edition("app", 0).root("list")
	if root.Manifest == "" || !slices.Contains(c.References(), root.Manifest) {
		t.Errorf("collection would not keep the converted root %v", root)
	}
}

func TestBuildOnAMicroVMStartsFromTheFilesOfTheRootThatItRunsOn(t *testing.T) {
	b := newBucket(t)
	h := newKVMHost(t, b, "kind", "a")
	for _, test := range []struct {
		maker    runtime.RootMaker
		wantFile string
	}{{&listRuntime{kvmHost: h}, image.TarFile}, {h, image.RootFile}} {
		files, release, err := h.library.FilesFor(t.Context(), test.maker, BuiltIn())
		must(t, err)
		if _, err := os.Stat(filepath.Join(files.Dir, test.wantFile)); err != nil {
			t.Errorf("for the format %s: %v", test.maker.RootFormat(), err)
		}
		release()
	}
}

// motd returns a file of the built-in template as a build that starts from it gets it.
func motd(t *testing.T, l *Library) string {
	t.Helper()
	v, err := l.Find(t.Context(), "acme", Default, 0)
	must(t, err)
	files, release, err := l.Files(t.Context(), v)
	must(t, err)
	defer release()
	tree, err := image.NewTree(t.TempDir())
	must(t, err)
	defer tree.Close()
	must(t, tree.Load(t.Context(), files))
	text, err := tree.Text("/etc/motd")
	must(t, err)
	return text
}

func TestBuiltInTemplateIsStoredOnlyAsItsRoot(t *testing.T) {
	b := newBucket(t)
	later := newKVMHost(t, b, "kind", "a")
	later.library.DefaultFiles = fstest.MapFS{"etc/motd": {Data: []byte("newer")}}
	if got := motd(t, later.library); got != "newer" || len(storedKeys(t, b, "")) > 0 {
		t.Errorf("with no stored root, a build starts from %q, and the bucket holds %v", got, storedKeys(t, b, ""))
	}
	newKVMHost(t, b, "kind", "a").provide(Default)
	if got := motd(t, later.library); got != "hello" {
		t.Errorf("a build starts from %q, which is not what its steps run on", got)
	}
	root, err := later.library.TrialRoot(t.Context(), later)
	must(t, err)
	_, err = os.Stat(filepath.Join(root, image.TarFile))
	if manifests := storedKeys(t, b, "manifests/"); len(manifests) != 1 || !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the bucket holds %v, and looking for a tar in the root gives %v", manifests, err)
	}
	v, err := later.library.Find(t.Context(), "acme", Default, 0)
	must(t, err)
	if !v.RootMatchesFiles(image.Ext4Format) || v.RootMatchesFiles("list") {
		t.Error("only a microVM's root is sure to have the files that a build starts from")
	}
}

func TestSizeOfATemplateIsThatOfItsRootDisk(t *testing.T) {
	h := newKVMHost(t, newBucket(t), "kind", "a")
	disk := rootFile(t, h.library, h, Default, image.RootFile)
	v, err := h.library.Find(t.Context(), "acme", Default, 0)
	must(t, err)
	if described, err := h.library.Describe(t.Context(), v); err != nil || described.Bytes != int64(len(disk)) {
		t.Errorf("it is said to have %d bytes (%v), and its disk has %d", described.Bytes, err, len(disk))
	}
}
