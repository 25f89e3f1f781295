//go:build linux

package agent

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func TestAConditionNoticesAWriteWhileItReads(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const size = 64 << 20
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(err)
	defer log.Close()
	check(log.Truncate(size))
	e, err := locate(allowList{}, log.Name())
	check(err)
	defer e.Close()
	reads, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	check(err)
	defer unix.Close(reads)
	_, err = unix.InotifyAddWatch(reads, log.Name(), unix.IN_ACCESS|unix.IN_CLOSE_NOWRITE)
	check(err)

	version := fmt.Sprintf("%x", sha256.Sum256(make([]byte, size)))
	r := fileRequest{File: guest.File{IfVersion: version, Limit: 2 * size}, transfer: &guest.Transfer{}}
	outcome := make(chan error)
	go func() { outcome <- r.checkCondition(e) }()
	events := make([]byte, 4096)
	n, err := unix.Read(reads, events)
	check(err)
	_, err = log.WriteAt([]byte("more"), size)
	check(err)
	check(unix.SetNonblock(reads, true))
	later, _ := unix.Read(reads, events[n:])
	err = <-outcome
	for event := range fileEvents(events[:n+max(0, later)]) {
		if event.has(unix.IN_CLOSE_NOWRITE) {
			return // the write came too late to be seen, as it may on a busy machine
		}
	}
	if !errors.Is(err, protocol.ErrFileChanged) {
		t.Errorf("got %v", err)
	}
}
