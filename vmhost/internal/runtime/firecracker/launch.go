//go:build linux

package firecracker

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

// Firecracker's names for its files, relative to its working folder. Snapshots
// record some, so they are the same for every machine, jailed or not.
const (
	apiSocket     = "api.sock"
	linkSocket    = "link.sock"
	kernelName    = "kernel"
	initramfsName = "initramfs"
	memoryName    = "memory"
	stateName     = "state"
	dirtyName     = "dirty"
)

func driveName(index int) string { return "drive" + strconv.Itoa(index) }

// programArgs says nothing of seccomp, so Firecracker's own filters apply.
var programArgs = []string{"--api-sock", apiSocket, "--level", "Warning"}

// sharedFile is a file of the host's that Firecracker finds under name.
type sharedFile struct {
	name, path string
	writable   bool
}

// launch makes a machine's files and has start run it. It closes a machine that fails to start.
func (d *Driver) launch(spec microvm.Spec, start func(*Machine) error) (microvm.Machine, error) {
	dir, err := filepath.Abs(spec.Dir)
	if err != nil {
		return nil, err
	}
	spec.Dir = dir
	if err := d.checkFileSystem(spec.Dir); err != nil {
		return nil, err
	}
	m := &Machine{spec: spec, home: filepath.Join(spec.Dir, "firecracker")}
	if d.jailer != "" {
		m.jail = &jail{jailer: d.jailer, program: d.program, spec: spec, uid: vmm.NewUID(), cgroups: cgroup.Host()}
		m.home = m.jail.root()
	}
	m.state, err = m.create(stateName)
	if err == nil {
		m.dirty, err = m.create(dirtyName)
	}
	if err == nil {
		err = os.MkdirAll(m.home, 0o700)
	}
	if err == nil {
		err = start(m)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// create makes a file beside the VMM's working folder, where a jailed VMM cannot swap it for another.
func (m *Machine) create(name string) (*os.File, error) {
	return os.OpenFile(filepath.Join(m.spec.Dir, "firecracker."+name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// start runs Firecracker with the machine's own files, its drives and files.
func (m *Machine) start(program string, files ...sharedFile) (err error) {
	files = append(files, sharedFile{stateName, m.state.Name(), true}, sharedFile{dirtyName, m.dirty.Name(), true})
	for i, drive := range m.spec.Drives {
		files = append(files, sharedFile{driveName(i), drive.Path, !drive.ReadOnly})
	}
	for i := range files {
		files[i].path, err = filepath.Abs(files[i].path)
		if err != nil {
			return err
		}
	}
	if m.jail != nil {
		m.Process, err = m.jail.start(files)
	} else {
		m.Process, err = startUnjailed(program, m.home, files)
	}
	if err != nil {
		return fmt.Errorf("start Firecracker: %w", err)
	}
	m.api = newAPI(filepath.Join(m.home, apiSocket), m.Process)
	return nil
}

func startUnjailed(program, home string, files []sharedFile) (*vmm.Process, error) {
	for _, file := range files {
		if err := os.Symlink(file.path, filepath.Join(home, file.name)); err != nil {
			return nil, err
		}
	}
	cmd := exec.Command(program, programArgs...)
	cmd.Dir = home
	return vmm.Start(cmd)
}
