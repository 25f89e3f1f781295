//go:build linux

package firecracker

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

// jail is one machine's user, chroot and cgroup.
type jail struct {
	jailer, program string
	spec            microvm.Spec
	uid             int
	cgroups         cgroup.Tree

	hangup *os.File // set by start; the VMM is killed when it closes
}

// root returns the folder that the jailer makes the VMM's root.
func (j *jail) root() string {
	return filepath.Join(j.spec.Dir, filepath.Base(j.program), cgroup.Name(j.spec.Dir), "root")
}

// args leaves out --daemonize and --new-pid-ns, with which the VMM would not be our child.
func (j *jail) args() []string {
	args := []string{
		"--id", cgroup.Name(j.spec.Dir), "--exec-file", j.program, "--chroot-base-dir", j.spec.Dir,
		"--uid", strconv.Itoa(j.uid), "--gid", strconv.Itoa(j.uid),
		"--cgroup-version", strconv.Itoa(j.cgroups.Version), "--parent-cgroup", cgroup.Parent,
	}
	for _, limit := range j.cgroups.Limits(j.spec.Size()) {
		args = append(args, "--cgroup", limit)
	}
	return append(append(args, "--"), programArgs...)
}

func (j *jail) start(files []sharedFile) (*vmm.Process, error) {
	var stat unix.Statfs_t
	if unix.Statfs(j.spec.Dir, &stat) == nil && stat.Flags&(unix.ST_NODEV|unix.ST_NOEXEC) != 0 {
		return nil, fmt.Errorf("a jail cannot work in %s, which is mounted nodev or noexec: "+
			"keep the data on another file system", j.spec.Dir)
	}
	stdin, hangup, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	j.hangup = hangup

	cmd := exec.Command(j.jailer, j.args()...)
	cmd.Dir, cmd.Stdin = "/", stdin
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWIPC}
	process, err := vmm.StartPrepared(cmd, func() error { return j.mount(files) })
	if err != nil {
		return nil, err
	}
	if err := killOnHangup(stdin, process.Pid()); err != nil {
		process.Kill()
		return nil, fmt.Errorf("tie the jail to this process: %w", err)
	}
	return process, nil
}

// killOnHangup has the kernel kill pid, which holds this end of a pipe, once
// the other end closes. Unlike a parent-death signal, it survives a change of user.
func killOnHangup(pipe *os.File, pid int) error {
	for _, setting := range []struct{ command, value int }{
		{unix.F_SETOWN, pid}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC | unix.O_NONBLOCK},
	} {
		if _, err := unix.FcntlInt(pipe.Fd(), setting.command, setting.value); err != nil {
			return err
		}
	}
	return nil
}

// mount moves the calling thread to a mount namespace of its own, and binds
// the files into the jail there. The host never sees these mounts, so no crash can leave one.
func (j *jail) mount(files []sharedFile) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace, which needs CAP_SYS_ADMIN: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("keep the jail's mounts from the host: %w", err)
	}
	for _, file := range files {
		if err := j.bind(file); err != nil {
			return fmt.Errorf("put %s in the jail: %w", file.path, err)
		}
	}
	return nil
}

func (j *jail) bind(file sharedFile) error {
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
	if file.writable {
		if err := os.Chown(file.path, j.uid, j.uid); err != nil {
			return err
		}
	} else {
		flags |= unix.MS_RDONLY
	}
	target := filepath.Join(j.root(), file.name)
	if err := os.WriteFile(target, nil, 0o600); err != nil {
		return err
	}
	if err := unix.Mount(file.path, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|flags, "")
}

func (j *jail) close() error {
	_ = j.hangup.Close()
	return j.cgroups.Remove(j.spec.Dir)
}
