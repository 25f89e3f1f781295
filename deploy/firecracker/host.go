package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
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
	anotherDriver := slices.Contains([]string{"qemu", "gvisor"}, os.Getenv("BERTH_DRIVER"))
	return anotherDriver || os.Getenv("BERTH_ACCELERATOR") == "emulated" || os.Getenv("BERTH_FIRECRACKER") != ""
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
