//go:build linux

package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// endTimeout bounds the wait for a killed process, which may have much memory to free.
const endTimeout = 30 * time.Second

// findProcesses returns the host's processes in which a file of /proc matches.
func findProcesses(file string, matches func(content string) bool) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err == nil && matches(readProc(pid, file)) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func readProc(pid int, file string) string {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file)) // the process may have ended
	return string(content)
}

func children() []int {
	parentLine := fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())
	return findProcesses("status", func(status string) bool { return strings.Contains(status, parentLine) })
}

// Await returns once the sandbox with that folder has no keeper, and so once an orphan has been salvaged.
// It reports ENOSPC while the keeper waits for room.
func Await(ctx context.Context, dir string) error {
	isKeeper := func(commandLine string) bool { return commandLine == Program+"\x00"+dir+"\x00" }
	for _, pid := range findProcesses("cmdline", isKeeper) {
		for isKeeper(readProc(pid, "cmdline")) {
			if _, err := os.Stat(filepath.Join(dir, noRoomFile)); err == nil {
				return unix.ENOSPC
			}
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(20 * time.Millisecond):
			}
		}
	}
	return nil
}

// KillAll ends the keeper of the sandbox with that folder and all that it started, wherever they now belong.
func KillAll(dir string) error {
	belongs := func(commandLine string) bool {
		argv := strings.Split(commandLine, "\x00")
		ours := argv[0] == Program || strings.Contains(argv[0], "runsc")
		return ours && (slices.Contains(argv, dir) || slices.Contains(argv, "--bundle="+dir))
	}
	for {
		pids := findProcesses("cmdline", belongs)
		if len(pids) == 0 {
			return nil
		}
		for _, pid := range pids {
			if err := kill(pid, belongs); err != nil {
				return fmt.Errorf("end process %d of the sandbox in %s: %w", pid, dir, err)
			}
		}
	}
}

// kill waits for the end of a process, unless its pid has passed to one whose command line does not belong.
func kill(pid int, belongs func(commandLine string) bool) error {
	handle, err := unix.PidfdOpen(pid, 0)
	if !belongs(readProc(pid, "cmdline")) {
		_ = unix.Close(handle)
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(handle)
	if err := unix.PidfdSendSignal(handle, unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	// A signal cuts the wait short, and the caller then finds the process again.
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(handle), Events: unix.POLLIN}}, int(endTimeout.Milliseconds()))
	if err == nil && ready == 0 {
		return os.ErrDeadlineExceeded
	}
	return nil
}
