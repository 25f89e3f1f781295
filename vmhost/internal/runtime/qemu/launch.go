//go:build linux

package qemu

import (
	"bufio"
	"context"
	"fmt"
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
	args        []string
	files       []*os.File // closed once QEMU has them
	uid         int        // zero when we are not root, and QEMU runs as we do
	memoryInode uint64     // of the file that is the guest's memory
	releaseBase func()     // gives back its sealed copy, or nil; start leaves that to the machine
	err         error      // the first failure to hand something over, which start reports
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
func (l *launch) open(path string, writable bool) string {
	if l.err != nil {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		l.err = err
		return ""
	}
	if writable && l.uid != 0 {
		l.err = file.Chown(l.uid, l.uid)
	}
	return descriptorPath(l.pass(file))
}

// addMemory makes the file at path, which QEMU maps privately, the guest's memory.
func (l *launch) addMemory(path string, mib int, writable bool) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		l.err = &os.PathError{Op: "stat", Path: path, Err: err}
	}
	l.memoryInode = stat.Ino
	const backend = "memory-backend-file,id=memory,size=%dM,share=off,mem-path=%s"
	l.add("-m", strconv.Itoa(mib), "-object", fmt.Sprintf(backend, mib, l.open(path, writable)))
}

func (l *launch) close() {
	for _, file := range l.files {
		_ = file.Close()
	}
}

// start runs QEMU, waits for its monitor, and has load finish the machine. It closes one that fails.
func (d *Driver) start(
	ctx context.Context, l *launch, spec microvm.Spec, load func(*Machine) error,
) (microvm.Machine, error) {
	m := &Machine{dir: spec.Dir, memoryInode: l.memoryInode, releaseBase: l.releaseBase}
	if err := d.run(ctx, l, spec, m); err != nil {
		_ = m.Close()
		return nil, fmt.Errorf("start QEMU: %w", err)
	}
	if err := load(m); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

func (d *Driver) run(ctx context.Context, l *launch, spec microvm.Spec, m *Machine) (err error) {
	accel, cpu := "tcg,tb-size=64", "max"
	if d.platform.Accelerator == runtime.KVM {
		accel, cpu = "kvm", "host"
	}
	l.add(
		"-M", "microvm,memory-backend=memory,suppress-vmdesc=on", "-accel", accel, "-cpu", cpu,
		"-smp", strconv.Itoa(spec.VCPUs),
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-global", "migration.send-configuration=off",
		"-name", "berth-"+filepath.Base(spec.Dir),
	)
	// What a guest has flushed outlasts it and its VMM in the host's cache. Checkpoints answer for the host itself.
	const options = "if=none,id=drive%d,format=raw,cache=unsafe,file.locking=off,readonly=%t,file=%s"
	for i, drive := range spec.Drives {
		l.add("-drive", fmt.Sprintf(options, i, drive.ReadOnly, l.open(drive.Path, !drive.ReadOnly)))
		l.add("-device", fmt.Sprintf("virtio-blk-device,drive=drive%d", i))
	}
	if err := m.openFiles(l); err != nil {
		return err
	}
	m.Process, err = vmm.Start(l.command(d))
	if err != nil {
		return err
	}
	l.close() // or the monitor would not notice QEMU's end
	if d.unconfined == nil {
		if err := cgroup.Host().Confine(spec.Dir, spec.Size(), m.Pid()); err != nil {
			return m.Explain(err)
		}
	}
	return m.call(ctx, "qmp_capabilities", nil, nil)
}

// openFiles makes the link's socket, the file that QEMU saves its device state to, and the monitor.
func (m *Machine) openFiles(l *launch) error {
	listener, err := vmm.Listen(filepath.Join(m.dir, linkSocket))
	if err != nil {
		return err
	}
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
	fd, err := unix.MemfdCreate("berth-state", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	m.state = os.NewFile(uintptr(fd), "device state")
	m.statePath = l.open(descriptorPath(fd), false)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	m.monitor.socket = os.NewFile(uintptr(pair[0]), "monitor")
	m.monitor.replies = bufio.NewReaderSize(m.monitor.socket, 16<<10)
	theirs := l.pass(os.NewFile(uintptr(pair[1]), "monitor"))
	l.add("-chardev", fmt.Sprintf("socket,id=monitor,fd=%d", theirs), "-mon", "monitor,mode=control")
	return l.err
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
