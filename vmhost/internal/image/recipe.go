package image

import (
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"fmt"
)

// revision is raised when a change to the Go code alters what is built.
const revision = 3

// suite is the guest's Debian release, on every host.
const suite = "trixie"

// packages are installed on top of Debian's essential ones and apt.
var packages = []string{
	"bash", "ca-certificates", "curl", "gcc", "git", "iproute2", "kmod", "less", "libc6-dev", "make",
	"nodejs", "npm", "passwd", "procps", "python3", "python3-pip", "python3-venv", "sudo", "vim",
}

// dpkgOptions leave out documentation and translations, and keep licences.
var dpkgOptions = []string{
	"path-exclude=/usr/share/doc/*",
	"path-include=/usr/share/doc/*/copyright",
	"path-exclude=/usr/share/info/*",
	"path-exclude=/usr/share/lintian/*",
	"path-exclude=/usr/share/locale/*",
	"path-exclude=/usr/share/man/*",
	"path-include=/usr/share/man/man[0-9]",
	"path-exclude=/usr/share/vim/vim*/lang/*",
}

// bootModules are what the agent needs to reach its disks and its host.
var bootModules = []wantedModule{
	{name: "virtio_mmio"},
	{name: "virtio_blk"},
	{name: "virtio_console"},
	{name: "ext4"},
	{name: "overlay"},
	{name: "vsock"},
	{name: "vmw_vsock_virtio_transport"},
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
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %q %q %q %v %q %q",
		formatVersion, revision, suite, packages, dpkgOptions, bootModules, downloadKernelScript, setupScript))
	return hex.EncodeToString(sum[:6])
}
