//go:build linux && firecracker

package firecracker

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/runtimetest"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// realDriver needs a host that can run Firecracker, which few can: hence the build tag. The jailer is optional.
func realDriver(t *testing.T, jailed bool) *Driver {
	t.Helper()
	o := Options{Program: os.Getenv("BERTH_TEST_FIRECRACKER")}
	if o.Program == "" {
		t.Fatal("this test needs a real Firecracker in BERTH_TEST_FIRECRACKER: see `make test-firecracker`")
	}
	if jailed {
		o.Jailer = os.Getenv("BERTH_TEST_JAILER")
		if o.Jailer == "" {
			servers.Lacking(t, "root, and a real jailer in BERTH_TEST_JAILER: see `make test-firecracker`")
		}
	}
	driver, err := New(t.Context(), o)
	must(t, err)
	return driver
}

func TestRealUnjailed(t *testing.T) { runtimetest.RunMicroVM(t, realDriver(t, false)) }

func TestRealJailed(t *testing.T) { runtimetest.RunMicroVM(t, realDriver(t, true)) }

// bootIn starts the default image, and does not wait for its guest.
func bootIn(t *testing.T, driver *Driver, dir string) *Machine {
	quiet := slog.New(slog.DiscardHandler)
	root, err := template.LocalRoot(t.Context(), microvm.Roots{}, template.DefaultCache(), quiet)
	must(t, err)
	agent, err := template.Agent()
	must(t, err)
	kernel, err := microvm.PrepareKernel(root, dir, agent)
	must(t, err)
	disk := filepath.Join(dir, "disk")
	must(t, image.MakeDisk(t.Context(), disk, 64))
	drives := []microvm.Drive{{Path: image.Image{Dir: root}.Root(), ReadOnly: true}, {Path: disk}}
	spec := microvm.Spec{Dir: dir, VCPUs: 1, MemoryMiB: 256, Drives: drives}
	m, err := driver.Boot(t.Context(), spec, kernel)
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return m.(*Machine)
}

func TestRealJailConfines(t *testing.T) {
	driver := realDriver(t, true)
	booted := bootIn(t, driver, t.TempDir())
	memory, err := os.Create(filepath.Join(t.TempDir(), "memory"))
	must(t, err)
	defer memory.Close()
	// Not the file's mode but the mount is what must protect it.
	must(t, memory.Truncate(256<<20))
	must(t, memory.Chmod(0o666))
	must(t, booted.Freeze(t.Context()))
	state, err := booted.Capture(t.Context(), func(offset int64, pages []byte) error {
		return sparse.Write(memory, offset, pages)
	})
	must(t, err)
	spec := booted.spec
	spec.Dir = t.TempDir()
	spec.Drives = []microvm.Drive{spec.Drives[0], {Path: filepath.Join(spec.Dir, "disk")}}
	must(t, image.MakeDisk(t.Context(), spec.Drives[1].Path, 64))
	restored, err := driver.Restore(t.Context(), spec, microvm.Snapshot{Memory: memory.Name(), State: state})
	must(t, err)
	defer restored.Close()
	clone := restored.(*Machine)

	wantConfined(t, booted, kernelName, initramfsName, driveName(0))
	wantConfined(t, clone, memoryName, driveName(0))
	if booted.jail.uid == clone.jail.uid {
		t.Errorf("both machines run as %d", clone.jail.uid)
	}
	wantNoMounts(t, spec.Dir)
	must(t, clone.Close())
	wantCgroup(t, spec.Dir, false)
}

func wantConfined(t *testing.T, m *Machine, readOnly ...string) {
	t.Helper()
	proc := fmt.Sprintf("/proc/%d/", m.Pid())
	status := procFile(t, m.Pid(), "status")
	uid := fmt.Sprintf("Uid:\t%[1]d\t%[1]d\t%[1]d", m.jail.uid)
	for _, line := range []string{uid, "CapEff:\t0000000000000000", "Seccomp:\t2"} {
		if !strings.Contains(status, line) {
			t.Errorf("the process's status lacks %q:\n%s", line, status)
		}
	}
	if environment := procFile(t, m.Pid(), "environ"); environment != "" {
		t.Errorf("the environment holds %d bytes", len(environment))
	}
	if got := procFile(t, m.Pid(), "cgroup"); !strings.Contains(got, cgroup.Parent+"/"+cgroup.Name(m.spec.Dir)) {
		t.Errorf("its cgroups are %s", got)
	}
	ours, _ := os.Readlink("/proc/self/ns/net")
	if theirs, _ := os.Readlink(proc + "ns/net"); theirs == ours {
		t.Error("it shares the host's network")
	}
	if _, err := os.Stat(proc + "root/etc"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("it sees /etc (%v)", err)
	}
	for _, name := range readOnly {
		if err := unix.Access(proc+"root/"+name, unix.W_OK); !errors.Is(err, unix.EROFS) {
			t.Errorf("write access to %s: got %v, want a read-only file system", name, err)
		}
	}
}

func wantNoMounts(t *testing.T, dir string) {
	t.Helper()
	if strings.Contains(procFile(t, os.Getpid(), "mountinfo"), cgroup.Name(dir)) {
		t.Error("the host sees the jail's mounts")
	}
}

func wantCgroup(t *testing.T, dir string, want bool) {
	t.Helper()
	for _, controller := range []string{"memory", "pids"} {
		path := cgroup.Host().Folder(controller, dir)
		if _, err := os.Stat(path); (err == nil) != want {
			t.Errorf("%s: got %v, and want it to exist: %t", path, err, want)
		}
	}
}

func TestRealJailDiesWithItsParent(t *testing.T) {
	const parentDir = "BERTH_TEST_PARENT_DIR"
	driver := realDriver(t, true)
	if dir := os.Getenv(parentDir); dir != "" {
		// Frozen, it has no reason of its own to end.
		m := bootIn(t, driver, dir)
		must(t, m.Freeze(t.Context()))
		fmt.Println(m.Pid())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	dir := t.TempDir()
	parent := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
	parent.Env = append(os.Environ(), parentDir+"="+dir)
	stdin, stdinErr := parent.StdinPipe()
	stdout, stdoutErr := parent.StdoutPipe()
	must(t, errors.Join(stdinErr, stdoutErr, parent.Start()))
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = parent.Wait()
		must(t, microvm.New(driver, nil).Sweep(dir))
	})
	var pid int
	output := bufio.NewReader(stdout)
	if _, err := fmt.Fscanln(output, &pid); err != nil {
		rest, _ := io.ReadAll(output)
		t.Fatalf("the parent printed %s", rest)
	}
	vmm, err := unix.PidfdOpen(pid, 0)
	must(t, err)
	defer unix.Close(vmm)

	must(t, parent.Process.Kill())
	ended, err := 0, error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		ended, err = unix.Poll([]unix.PollFd{{Fd: int32(vmm), Events: unix.POLLIN}}, int(time.Minute.Milliseconds()))
	}
	if ended != 1 {
		t.Errorf("Firecracker outlived its parent (%v)", err)
	}
	wantNoMounts(t, dir)
	wantCgroup(t, dir, true)
	must(t, microvm.New(driver, nil).Sweep(dir))
	wantCgroup(t, dir, false)
}
