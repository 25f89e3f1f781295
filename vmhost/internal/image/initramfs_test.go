package image

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	modulesDep = `kernel/net/vmw_vsock_virtio_transport.ko.xz: kernel/net/common.ko.xz kernel/net/vsock.ko.xz
kernel/net/common.ko.xz: kernel/net/vsock.ko.xz
kernel/net/vsock.ko.xz:
kernel/drivers/virtio-mmio.ko: kernel/drivers/virtio_ring.ko
kernel/drivers/virtio_blk.ko: kernel/drivers/virtio_ring.ko
kernel/drivers/virtio_ring.ko:
kernel/drivers/unwanted.ko:
`
	modulesBuiltin = "kernel/fs/ext4.ko\nkernel/fs/overlay.ko\nkernel/drivers/virtio_console.ko\n"
)

func TestLoadOrderPutsDependenciesFirst(t *testing.T) {
	got, err := loadOrder([]wantedModule{{name: "vmw_vsock_virtio_transport"}, {name: "vsock"}}, modulesDep, "")
	must(t, err)
	want := []string{"kernel/net/vsock.ko.xz", "kernel/net/common.ko.xz", "kernel/net/vmw_vsock_virtio_transport.ko.xz"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestLoadOrderNamesAMissingModule(t *testing.T) {
	_, err := loadOrder(bootModules, modulesDep, "")
	wantError(t, err, "the kernel has no virtio_console")
}

func bootFiles(t *testing.T) Image {
	t.Helper()
	handoff := map[string][]byte{
		"vmlinuz":                 bzImage(withSize(fakeELF, len(fakeELF))),
		"release":                 []byte("6.12.1-cloud-amd64\n"),
		"suite":                   []byte("bookworm\n"),
		LoadableFile:              layerOf(t).Bytes(),
		"packages":                []byte("bash 5.2-2\nvim 2:9.0\n"),
		"modules/modules.dep":     []byte(modulesDep),
		"modules/modules.builtin": []byte(modulesBuiltin),
	}
	for line := range strings.Lines(modulesDep) {
		file, _, _ := strings.Cut(line, ":")
		module := []byte(elfMagic + moduleName(file))
		if strings.HasSuffix(file, ".xz") {
			module = compress(t, module, "xz", "xz-utils", "-0")
		}
		handoff["modules/"+file] = module
	}
	image := Image{Dir: t.TempDir()}
	must(t, writeBootFiles(image, handoff))
	return image
}

// listCPIO reads a newc archive as the kernel does.
func listCPIO(t *testing.T, archive []byte) []string {
	t.Helper()
	var list []string
	for len(archive) > 0 {
		if !hasMagic(archive, "070701") {
			t.Fatalf("no header after %q", list)
		}
		field := func(n int) int64 {
			value, err := strconv.ParseInt(string(archive[6+8*n:][:8]), 16, 64)
			must(t, err)
			return value
		}
		start := (110 + field(11) + 3) / 4 * 4
		end := start + field(6)
		name := archive[110:][:field(11)-1]
		list = append(list, fmt.Sprintf("%s %o %d:%d %s", name, field(1), field(9), field(10), archive[start:end]))
		archive = archive[(end+3)/4*4:]
	}
	return list
}

func TestInitramfsHoldsTheAgentAndModulesInLoadOrder(t *testing.T) {
	archive, err := bootFiles(t).Initramfs([]byte("agent"))
	must(t, err)
	want := []string{
		"dev 40755 0:0 ",
		"dev/console 20600 5:1 ",
		"proc 40755 0:0 ",
		"sys 40755 0:0 ",
		"init 100755 0:0 agent",
		"modules 40755 0:0 ",
		"modules/01-virtio_ring.ko 100644 0:0 \x7fELFvirtio_ring",
		"modules/02-virtio_mmio.ko 100644 0:0 \x7fELFvirtio_mmio",
		"modules/03-virtio_blk.ko 100644 0:0 \x7fELFvirtio_blk",
		"modules/04-vsock.ko 100644 0:0 \x7fELFvsock",
		"modules/05-common.ko 100644 0:0 \x7fELFcommon",
		"modules/06-vmw_vsock_virtio_transport.ko 100644 0:0 \x7fELFvmw_vsock_virtio_transport",
		"TRAILER!!! 0 0:0 ",
	}
	if got := listCPIO(t, archive); !slices.Equal(got, want) {
		t.Errorf("got:\n%s", strings.Join(got, "\n"))
	}
}

func TestInitramfsRefusesWhatCannotBoot(t *testing.T) {
	image := bootFiles(t)
	_, err := image.Initramfs(nil)
	wantError(t, err, "the agent is empty")
	must(t, os.Truncate(image.path(ModulesFile), 300))
	_, err = image.Initramfs([]byte("agent"))
	wantError(t, err, "not a whole cpio archive")
}

func TestInfo(t *testing.T) {
	image := bootFiles(t)
	info, err := image.Info()
	must(t, err)
	got := fmt.Sprintf("%s %s %v", info.Kernel, info.Suite, info.Packages)
	if got != "6.12.1-cloud-amd64 bookworm map[bash:5.2-2 vim:2:9.0]" || !info.BuiltIn() {
		t.Errorf("got %s", got)
	}
	must(t, os.WriteFile(image.path(InfoFile), []byte(`{"format": 2}`), 0o644))
	_, err = image.Info()
	wantError(t, err, "format is 2")
}
