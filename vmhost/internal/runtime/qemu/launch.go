//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

// launch is one QEMU command being put together. QEMU gets every file as an
// inherited descriptor, so its user needs no access to any folder, and no path
// of ours has to survive its option syntax.
type launch struct {
	args  []string
	files []*os.File // closed once QEMU has them
	uid   int        // zero when we are not root, and QEMU runs as we do
}

func newLaunch() *launch {
	if os.Geteuid() == 0 {
		return &launch{uid: vmm.NewUID()}
	}
	return &launch{}
}

func (l *launch) add(args ...string) { l.args = append(l.args, args...) }

// pass hands over file, and returns its descriptor in QEMU.
func (l *launch) pass(file *os.File) int {
	l.files = append(l.files, file)
	return 2 + len(l.files)
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// open hands over the file at path, and returns QEMU's name for it.
func (l *launch) open(path string, writable bool) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	fd := l.pass(file)
	if writable && l.uid != 0 {
		err = file.Chown(l.uid, l.uid)
	}
	return descriptorPath(fd), err
}

func (l *launch) close() {
	for _, file := range l.files {
		_ = file.Close()
	}
}

// start runs QEMU on memory, which it maps privately, and waits for its monitor.
func (d *Driver) start(ctx context.Context, l *launch, spec microvm.Spec, memory string, memoryInode uint64) (*Machine, error) {
	accel, cpu := "tcg,tb-size=64", "max"
	if d.platform.Accelerator == runtime.KVM {
		accel, cpu = "kvm", "host"
	}
	l.add(
		"-M", "microvm,memory-backend=memory,suppress-vmdesc=on", "-accel", accel, "-cpu", cpu,
		"-smp", strconv.Itoa(spec.VCPUs), "-m", strconv.Itoa(spec.MemoryMiB),
		"-object", fmt.Sprintf("memory-backend-file,id=memory,size=%dM,share=off,mem-path=%s", spec.MemoryMiB, memory),
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-global", "migration.send-configuration=off",
		"-name", "berth-"+filepath.Base(spec.Dir),
	)
	if err := l.addDrives(spec.Drives); err != nil {
		return nil, err
	}
	m := &Machine{dir: spec.Dir, linkPath: filepath.Join(spec.Dir, "link.sock"), memoryInode: memoryInode}
	err := errors.Join(l.addLink(m.linkPath), m.openState(l), m.openMonitor(l))
	if err == nil {
		m.Process, err = vmm.Start(l.command(d))
	}
	if err != nil {
		m.closeFiles()
		return nil, fmt.Errorf("start QEMU: %w", err)
	}
	l.close() // or the monitor would not notice QEMU's end
	if d.unconfined == nil {
		err = m.Blame(cgroup.Host().Confine(spec, m.Pid()))
	}
	if err == nil {
		err = m.call(ctx, "qmp_capabilities", nil, nil)
	}
	if err != nil {
		_ = m.Close()
		return nil, fmt.Errorf("start QEMU: %w", err)
	}
	return m, nil
}

func (l *launch) addDrives(drives []microvm.Drive) error {
	for i, drive := range drives {
		path, err := l.open(drive.Path, !drive.ReadOnly)
		if err != nil {
			return err
		}
		// A writable drive does not outlive its machine, so flushing it protects nothing.
		l.add(
			"-drive", fmt.Sprintf("if=none,id=drive%d,format=raw,cache=unsafe,file.locking=off,readonly=%t,file=%s", i, drive.ReadOnly, path),
			"-device", fmt.Sprintf("virtio-blk-device,drive=drive%d", i),
		)
	}
	return nil
}

func (l *launch) addLink(path string) error {
	listener, err := vmm.WithShortPath(path, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: short})
	})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return err
	}
	l.add(
		"-chardev", fmt.Sprintf("socket,id=link,server=on,wait=off,fd=%d", l.pass(file)),
		"-device", "virtio-serial-device,max_ports=2",
		"-device", "virtserialport,chardev=link,name="+devices.SerialPort,
	)
	return nil
}

// openState makes the file that QEMU saves its device state to.
func (m *Machine) openState(l *launch) error {
	fd, err := unix.MemfdCreate("berth-state", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	m.state = os.NewFile(uintptr(fd), "device state")
	m.statePath, err = l.open(descriptorPath(fd), false)
	return err
}

func (m *Machine) openMonitor(l *launch) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	m.monitor = newMonitor(os.NewFile(uintptr(pair[0]), "monitor"))
	l.add("-chardev", fmt.Sprintf("socket,id=monitor,fd=%d", l.pass(os.NewFile(uintptr(pair[1]), "monitor"))), "-mon", "monitor,mode=control")
	return nil
}

func (l *launch) command(d *Driver) *exec.Cmd {
	cmd := exec.Command(d.program, l.args...)
	cmd.Dir, cmd.ExtraFiles = "/", l.files
	if l.uid != 0 {
		credential := &syscall.Credential{Uid: uint32(l.uid), Gid: uint32(l.uid)}
		var kvm unix.Stat_t
		if d.platform.Accelerator == runtime.KVM && unix.Stat("/dev/kvm", &kvm) == nil && kvm.Gid != 0 {
			credential.Groups = []uint32{kvm.Gid}
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: credential}
	}
	return cmd
}
