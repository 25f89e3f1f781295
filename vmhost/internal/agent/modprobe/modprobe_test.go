//go:build linux

package modprobe

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestFind(t *testing.T) {
	x := index{fstest.MapFS{
		"modules.dep":     {Data: []byte("net/bridge.ko.xz: net/stp.ko.xz net/llc.ko.xz\nmd/dm-mod.ko:\nloop.ko:\n")},
		"modules.builtin": {Data: []byte("kernel/fs/fuse/fuse.ko\n")},
		"modules.alias":   {Data: []byte("# Aliases\nalias rtnl-link-bridge bridge\nalias block-major-7-* loop\n")},
	}}
	const bridge = "[[net/bridge.ko.xz net/stp.ko.xz net/llc.ko.xz]] true"
	for name, want := range map[string]string{
		"bridge": bridge, "rtnl-link-bridge": bridge, "dm_mod": "[[md/dm-mod.ko]] true",
		"block-major-7-0": "[[loop.ko]] true", "fuse": "[] true", "absent": "[] false", "../loop": "[] false",
	} {
		if got := fmt.Sprint(x.find(name)); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		"-q -- -odd": "{[-odd]  true}", "loop max_loop=4 a=b": "{[loop] max_loop=4 a=b false}",
		"-va tun veth": "{[tun veth]  false}", "-r tun": "refused", "--dry-run tun": "refused", "-q": "refused",
	} {
		r, err := parse(strings.Fields(line))
		got := fmt.Sprint(r)
		if err != nil {
			got = "refused"
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestAModuleThatAUserCouldHaveWrittenIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "planted.ko")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(file, 0o666); err != nil {
		t.Fatal(err)
	}
	if err := insert(file, ""); err == nil || !strings.Contains(err.Error(), "others than root") {
		t.Errorf("got %v", err)
	}
}
