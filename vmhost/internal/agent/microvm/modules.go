//go:build linux

package microvm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
)

// The kernel runs a program from the guest's files, as root, whenever anyone uses what a module provides. So it is
// told of that program only when the guest's first program starts, and never if a rule has forbidden it by then.
var moduleLoading sync.Once

// diskGroup has this number on Debian, Alpine and Fedora.
const diskGroup = 6

// deviceNode is one that udev would make. Opening it loads its module.
type deviceNode struct {
	path         string
	mode         uint32
	group        int
	major, minor uint32
}

func deviceNodes() []deviceNode {
	const misc, loop, loopDevices = 10, 7, 8
	nodes := []deviceNode{
		{"/dev/fuse", unix.S_IFCHR | 0o666, 0, misc, 229},
		{"/dev/net/tun", unix.S_IFCHR | 0o666, 0, misc, 200},
		{"/dev/mapper/control", unix.S_IFCHR | 0o600, 0, misc, 236},
		{"/dev/loop-control", unix.S_IFCHR | 0o660, diskGroup, misc, 237},
	}
	for n := range uint32(loopDevices) {
		nodes = append(nodes, deviceNode{fmt.Sprint("/dev/loop", n), unix.S_IFBLK | 0o660, diskGroup, loop, n})
	}
	return nodes
}

func makeDeviceNodes() error {
	for _, node := range deviceNodes() {
		if err := node.make(); err != nil {
			return fmt.Errorf("make %s: %w", node.path, err)
		}
	}
	return nil
}

func (n deviceNode) make() error {
	if err := os.MkdirAll(filepath.Dir(n.path), 0o755); err != nil {
		return err
	}
	err := unix.Mknod(n.path, n.mode, int(unix.Mkdev(n.major, n.minor)))
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := os.Chown(n.path, 0, n.group); err != nil {
		return err
	}
	return unix.Chmod(n.path, n.mode&0o777)
}

// suspendModuleLoading lasts until allowModuleLoading.
func suspendModuleLoading() error { return setModuleOption("modprobe", "\n") }

// allowModuleLoading lets the kernel load modules when they are used.
func allowModuleLoading() {
	moduleLoading.Do(func() { system.Complain("module loading", setModuleOption("modprobe", devices.Modprobe)) })
}

// ruleOnModules forbids modules for good where there is no root, and closes the devices:
// each is more of the kernel in which to find a way to root.
func ruleOnModules(rules guest.Rules) error {
	if !rules.NoRoot {
		return nil
	}
	moduleLoading.Do(func() {})
	errs := []error{suspendModuleLoading(), setModuleOption("modules_disabled", "1")}
	for _, node := range deviceNodes() {
		// An earlier hello may have closed it, and then made /dev read-only.
		if info, err := os.Stat(node.path); err == nil && info.Mode().Perm() != 0o600 {
			errs = append(errs, os.Chmod(node.path, 0o600))
		}
	}
	return errors.Join(errs...)
}

func setModuleOption(name, value string) error {
	const folder = "/proc/sys/kernel/"
	if _, err := os.Stat(folder + name); errors.Is(err, fs.ErrNotExist) {
		return nil // the kernel was built without modules
	}
	return os.WriteFile(folder+name, []byte(value), 0)
}
