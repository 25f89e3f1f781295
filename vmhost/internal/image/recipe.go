package image

import (
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// revision is raised when a change to the Go code alters what is built.
const revision = 3

// suite is the guest's Debian release, on every host.
const suite = "trixie"

// packages are installed on top of Debian's essential ones and apt.
var packages = []string{
	"bash", "ca-certificates", "curl", "g++", "gcc", "git", "iproute2", "jq", "kmod", "less", "libc6-dev",
	"libnode-dev", "make", "mount", "nano", "nodejs", "openssh-client", "passwd", "patch", "procps",
	"python-is-python3", "python3", "python3-pip", "python3-venv", "ripgrep", "rsync", "sudo", "tmux", "unzip", "vim",
	"wget",
}

// downloads are installed by setup.sh. Debian has no uv, and its npm is
// old and comes as 340 packages, which would take much of the build's time.
var downloads = append([]download{
	{
		InstalledPackage: protocol.InstalledPackage{Manager: "npm", Name: "npm", Version: "11.21.3"},
		file:             "npm-11.21.3.tgz",
		sha256:           "ee5fc68e724c4bdba38db9d96d9c661d4e736e4be7001ae44d2fbbaa52159514",
	},
	{
		InstalledPackage: protocol.InstalledPackage{Manager: "pip", Name: "uv", Version: "0.14.0"},
		file:             "uv-0.14.0-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
		sha256:           "db600d1278ae358b79cad74f956e1e147a9d234303dbf67c2749bb9f0446bb66",
	},
}, wheels(jupyterWheels)...)

// jupyterWheels are ipykernel and what it needs to run cells, as sha256sum lists them. Debian's packages would
// bring a debugger and a completer too, which are twice the size of all these.
//
//go:embed jupyter.sha256
var jupyterWheels string

func wheels(list string) (all []download) {
	for line := range strings.Lines(list) {
		sum, file, _ := strings.Cut(strings.TrimSpace(line), "  ")
		parts := strings.Split(file, "-")
		name := strings.ReplaceAll(parts[0], "_", "-")
		installed := protocol.InstalledPackage{Manager: "pip", Name: name, Version: parts[1]}
		all = append(all, download{InstalledPackage: installed, file: file, sha256: sum})
	}
	return all
}

// dpkgOptions leave out documentation and translations, and keep licences.
var dpkgOptions = []string{
	"path-exclude=/usr/bin/*lto-dump*", // 31 MiB, for those who debug gcc itself
	"path-exclude=/usr/share/doc/*",
	"path-include=/usr/share/doc/*/copyright",
	"path-exclude=/usr/share/info/*",
	"path-exclude=/usr/share/lintian/*",
	"path-exclude=/usr/share/locale/*",
	"path-exclude=/usr/share/man/*",
	"path-include=/usr/share/man/man[0-9]",
	"path-exclude=/usr/share/vim/vim*/lang/*",
}

// bootModules are what the agent needs to reach its disks and its host, and to give the guest an interface.
var bootModules = []wantedModule{
	{name: "virtio_mmio"},
	{name: "virtio_blk"},
	{name: "virtio_console"},
	{name: "ext4"},
	{name: "overlay"},
	{name: "vsock"},
	{name: "vmw_vsock_virtio_transport"},
	{name: "veth", optional: true},
	{name: "vmgenid", optional: true},
}

var (
	//go:embed download-kernel.sh
	downloadKernelScript string
	//go:embed setup.sh
	setupScript string
)

// Recipe returns a short digest of what Default builds. It is the same on
// every host, whichever package versions that host ends up with.
func Recipe() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %q %q %q %q %v %q %q", formatVersion, revision, suite,
		packages, downloads, dpkgOptions, bootModules, downloadKernelScript, setupScript))
	return hex.EncodeToString(sum[:6])
}
