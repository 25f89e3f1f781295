package image

import (
	"os"
	"strings"
	"testing"
)

func TestATemplateHasTheModulesOfTheKernelThatItBoots(t *testing.T) {
	boot := Boot{Release: "7", loadable: layerOf(t, "lib/modules/7/modules.dep=all", "lib/modules/7/tun.ko=").Bytes()}
	const added = "lib/modules/7/modules.dep=all lib/modules/7/tun.ko="
	for name, c := range map[string]struct {
		files  []any
		source Info
		want   string
	}{
		"an empty image": {want: added + " sbin/modprobe->/proc/1/exe"},
		"a merged /usr": {
			files: []any{"lib->usr/lib", "sbin->usr/sbin", "usr/sbin/modprobe=kmod"},
			want: "lib->usr/lib sbin->usr/sbin usr/lib/modules/7/modules.dep=all usr/lib/modules/7/tun.ko= " +
				"usr/sbin/modprobe=kmod",
		},
		"a modprobe elsewhere": {
			files: []any{"bin/modprobe=own"}, want: "bin/modprobe=own " + added + " sbin/modprobe->/bin/modprobe",
		},
		"a parent with an older kernel": {
			files:  []any{"lib/modules/5/installed.ko=", "lib/modules/6/tun.ko=", "sbin=file"},
			source: Info{Kernel: "6"}, want: "lib/modules/5/installed.ko= " + added + " sbin=file",
		},
		"a parent with only some": {
			files: []any{"lib/modules/7/modules.dep=few", "sbin=file"}, source: Info{Kernel: "7"},
			want: added + " sbin=file",
		},
		"an index that a step has made": {
			files:  []any{"lib/modules/7/modules.dep=more", "lib/modules/7/tun.ko=", "sbin=file"},
			source: Info{Kernel: "7"}, want: "lib/modules/7/modules.dep=more lib/modules/7/tun.ko= sbin=file",
		},
		"such an index on an image that has no modules": {
			files: []any{"lib/modules/7/modules.dep=more", "sbin=file"},
			want:  "lib/modules/7/modules.dep=more lib/modules/7/tun.ko= sbin=file",
		},
		"no place for them": {files: []any{"lib=file"}, want: "lib=file"},
		"a loop of links":   {files: []any{"lib->lib"}, want: "lib->lib"},
	} {
		t.Run(name, func(t *testing.T) {
			saved := Image{Dir: t.TempDir()}
			must(t, treeOf(t, c.files).Save(t.Context(), saved, boot, c.source))
			loaded := treeOf(t)
			must(t, loaded.Load(t.Context(), saved))
			if got := strings.Join(listing(t, "", loaded.root), " "); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestModulesGoOnlyWithTheirRelease(t *testing.T) {
	boot := Boot{Release: "6.12.1", loadable: []byte("tar")}
	for release, want := range map[string]string{"6.12.1": "tar", "6.18.0": ""} {
		own, err := boot.WithKernel([]byte(elfMagic + "Linux version " + release + " "))
		must(t, err)
		if string(own.loadable) != want {
			t.Errorf("%s has the modules %q, want %q", release, own.loadable, want)
		}
	}
}

func TestAnImageFromBeforeLoadableModulesBoots(t *testing.T) {
	old := bootFiles(t)
	must(t, os.Remove(old.path(LoadableFile)))
	boot, err := old.Boot()
	must(t, err)
	if len(boot.kernel) == 0 || len(boot.modules) == 0 {
		t.Errorf("got %+v", boot)
	}
}
