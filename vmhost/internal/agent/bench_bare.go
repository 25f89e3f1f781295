//go:build linux && bench

package agent

import (
	"errors"
	"os"
	"os/exec"

	"github.com/creack/pty"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// RunBare boots the guest, and hands its serial port to a shell with nothing in between. The
// shell has the two ends of a PTY as descriptors 3 and 4. An empty line says that it is about to start.
func RunBare() error {
	if err := boot(); err != nil {
		return err
	}
	path, err := awaitSerialPort()
	if err != nil {
		return err
	}
	port, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	// This waits for the host. Until that has come, the shell would read an end of file.
	if _, err := port.WriteString("\n"); err != nil {
		return err
	}
	shell := exec.Command("/bin/bash")
	shell.Stdin, shell.Stdout, shell.Stderr, shell.ExtraFiles = port, port, os.Stderr, []*os.File{master, slave}
	shell.Dir, shell.Env = workspace, []string{"PATH=" + guest.SystemPath}
	return errors.Join(errors.New("the shell has ended"), shell.Run())
}
