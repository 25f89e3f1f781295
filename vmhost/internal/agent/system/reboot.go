//go:build linux

package system

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

const (
	rebootProgram = "/usr/local/sbin/reboot"
	// rebootSignal is the one that asks systemd for a reboot.
	rebootSignal = syscall.Signal(39)
)

// rebootScript does not return, so that nothing which follows it runs on a machine that is about to end.
const rebootScript = `#!/bin/sh
kill -%d 1 2>/dev/null || { echo "reboot: only root may do that" >&2; exit 1; }
sleep 300
`

// offerReboot gives the guest a reboot command, unless it has its own there, and returns where the requests arrive.
// The host does the rest, since gVisor has no system call for it.
func offerReboot() <-chan os.Signal {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, rebootSignal)
	_ = os.MkdirAll(filepath.Dir(rebootProgram), 0o755) // a full disk must not keep a guest from booting
	script, err := os.OpenFile(rebootProgram, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err == nil {
		_, _ = fmt.Fprintf(script, rebootScript, int(rebootSignal))
		_ = script.Close()
	}
	return asked
}

// WantsReboot reports whether root has asked for one.
func (s *System) WantsReboot() bool { return len(s.reboots) > 0 }
