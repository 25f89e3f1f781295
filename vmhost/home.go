//go:build linux

package vmhost

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

const (
	runsHeader = "berth-runs-1"
	// maxPastIDs is how many earlier runs are remembered. A session of an older one only waits a lease longer.
	maxPastIDs = 100
)

// home is a vmhost's own part of the data folder. It is locked, and machines die
// with their host, so the machines of every earlier run in it are known to be dead.
type home struct {
	runs     *os.File
	id       string
	pastIDs  []string
	machines string
}

func openHome(data string) (*home, error) {
	dir, err := filepath.Abs(filepath.Join(data, "vmhost"))
	if err != nil {
		return nil, err
	}
	h := &home{id: "h_" + strings.ToLower(rand.Text()[:16]), machines: filepath.Join(dir, "machines")}
	if err := os.MkdirAll(h.machines, 0o700); err != nil {
		return nil, err
	}
	if h.runs, err = os.OpenFile(filepath.Join(dir, "runs"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	err = unix.Flock(int(h.runs.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = fmt.Errorf("another berth is running on the data folder %s; "+
			"stop it, or give this one another with --data", data)
	}
	if err == nil {
		err = h.noteRun(data)
	}
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

func (h *home) noteRun(data string) error {
	content, err := io.ReadAll(h.runs)
	if err != nil {
		return err
	}
	if len(content) == 0 { // the first release never ran here
		if err := noteMigrated(data); err != nil {
			return err
		}
	}
	// The lock proves nothing about the runs in a copy of this file, or under another kernel.
	var file unix.Stat_t
	if err := unix.Fstat(int(h.runs.Fd()), &file); err != nil {
		return err
	}
	header := fmt.Sprintf("%s:%s:%d:%d", runsHeader, vmm.BootID(), file.Dev, file.Ino)
	if words := strings.Fields(string(content)); len(words) > 0 && words[0] == header {
		h.pastIDs = words[max(1, len(words)-maxPastIDs):]
	}
	text := strings.Join(slices.Concat([]string{header}, h.pastIDs, []string{h.id}), "\n") + "\n"
	if _, err := h.runs.WriteAt([]byte(text), 0); err != nil {
		return err
	}
	if err := h.runs.Truncate(int64(len(text))); err != nil {
		return err
	}
	return h.runs.Sync()
}

func (h *home) close() { _ = h.runs.Close() }
