package main

import (
	"bytes"
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

// kvm is the files that tell whether a host has KVM.
type kvm struct{ device, cpuInfo string }

var hardwareVirtualisation = regexp.MustCompile(`(?m)^flags\s*:.* (vmx|svm)( |$)`)

// works reports whether this user can run an ordinary x86 kernel under KVM. That the device opens is not
// enough: a KVM with no hardware behind it, such as PVM, runs only kernels that were built for it.
func (k kvm) works() bool {
	info, _ := os.ReadFile(k.cpuInfo)
	if !hardwareVirtualisation.Match(info) {
		return false
	}
	device, err := os.OpenFile(k.device, os.O_RDWR, 0)
	if err != nil {
		return false
	}
	_ = device.Close()
	return true
}

// settingsExcludeIt reports whether berth's variables choose another driver, or a Firecracker of the user's.
func settingsExcludeIt() bool {
	return os.Getenv("BERTH_DRIVER") == "qemu" || os.Getenv("BERTH_ACCELERATOR") == "emulated" ||
		os.Getenv("BERTH_FIRECRACKER") != ""
}

// installed reports whether a berth in the folder would find a Firecracker.
// Its version does not matter: replacing it could strand the sessions that it stored.
func installed(folder string) bool {
	if _, err := exec.LookPath("firecracker"); err == nil {
		return true
	}
	_, err := os.Stat(filepath.Join(folder, "firecracker"))
	return err == nil
}

// dataFolder returns the one that berth up uses when it is given no flag.
func dataFolder() string {
	shared := os.Getenv("XDG_DATA_HOME")
	if !filepath.IsAbs(shared) {
		shared = filepath.Join(os.Getenv("HOME"), ".local", "share")
	}
	return cmp.Or(os.Getenv("BERTH_DATA"), filepath.Join(shared, "berth"))
}

// hasQEMUSessions reports whether the data folder's own bucket has a named snapshot, or a session
// that is not deleted, that only QEMU can load.
func hasQEMUSessions(data string) bool {
	bucket := os.DirFS(filepath.Join(data, "bucket"))
	sessions, _ := fs.Glob(bucket, "tenants/*/sessions/*/record") // the patterns are valid
	snapshots, _ := fs.Glob(bucket, "tenants/*/snapshots/*/record")
	for _, name := range append(sessions, snapshots...) {
		record, _ := fs.ReadFile(bucket, name)
		deleted := bytes.Contains(record, []byte(`"state":"terminated"`))
		if bytes.Contains(record, []byte(`"driver":"qemu"`)) && !deleted {
			return true
		}
	}
	return false
}
