//go:build linux

package firecracker

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

const (
	loadRequest = `PUT /snapshot/load {"mem_backend":{"backend_path":"memory","backend_type":"File"},` +
		`"resume_vm":false,"snapshot_path":"state","track_dirty_pages":true}`
	saveRequest   = `PUT /snapshot/create {"mem_file_path":"dirty","snapshot_path":"state","snapshot_type":"Diff"}`
	pauseRequest  = `PATCH /vm {"state":"Paused"}`
	resumeRequest = `PATCH /vm {"state":"Resumed"}`
)

func patchWith(pages map[int]byte) func(context.Context, io.WriterAt) error {
	return func(_ context.Context, memory io.WriterAt) error {
		for index, fill := range pages {
			if _, err := memory.WriteAt(page(fill), int64(index)*microvm.PageSize); err != nil {
				return err
			}
		}
		return nil
	}
}

func wantCapture(t *testing.T, m *Machine, want map[int]byte) {
	t.Helper()
	got, next := map[int]byte{}, int64(0)
	state, err := m.Capture(t.Context(), func(offset int64, pages []byte) error {
		if offset < next {
			t.Errorf("offset %d comes after %d", offset, next)
		}
		next = offset
		for one := range slices.Chunk(pages, microvm.PageSize) {
			if !bytes.Equal(one, page(one[0])) {
				t.Errorf("the page at %d is torn", next)
			}
			got[int(next/microvm.PageSize)] = one[0]
			next += microvm.PageSize
		}
		return nil
	})
	if err != nil || string(state) != "devices" || !maps.Equal(got, want) {
		t.Errorf("got the pages %v, the state %q and the error %v, want %v", got, state, err, want)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestStandInBoot(t *testing.T) {
	s := newStandIn(t)
	kernel := microvm.Kernel{Path: "/images/kernel", Initramfs: "/images/initramfs"}
	m := s.started(s.driver.Boot(t.Context(), s.spec, kernel))
	s.wantRequests(
		`PUT /machine-config {"mem_size_mib":2,"track_dirty_pages":true,"vcpu_count":2}`,
		`PUT /boot-source {"boot_args":"`+kernelArgs+`","initrd_path":"initramfs","kernel_image_path":"kernel"}`,
		`PUT /drives/drive0 {"drive_id":"drive0","is_read_only":true,"is_root_device":false,"path_on_host":"drive0"}`,
		`PUT /drives/drive1 {"drive_id":"drive1","is_read_only":false,"is_root_device":false,"path_on_host":"drive1"}`,
		`PUT /vsock {"guest_cid":3,"uds_path":"link.sock"}`,
		`PUT /actions {"action_type":"InstanceStart"}`,
	)
	s.wantFile("kernel", "/images/kernel")
	s.wantFile("initramfs", "/images/initramfs")
	s.wantFile("drive0", s.spec.Drives[0].Path)
	s.wantFile("drive1", s.spec.Drives[1].Path)

	must(t, unix.Waitid(unix.P_PID, m.Pid(), new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil))
	_, args, _ := strings.Cut(procFile(t, m.Pid(), "cmdline"), s.driver.program)
	if args := strings.ReplaceAll(args, "\x00", " "); args != " --api-sock api.sock --level Warning " {
		t.Errorf("the arguments are %q, and must leave seccomp alone", args)
	}
	if environment := procFile(t, m.Pid(), "environ"); environment != "" {
		t.Errorf("the environment holds %d bytes", len(environment))
	}
}

func procFile(t *testing.T, pid int, name string) string {
	t.Helper()
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	must(t, err)
	return string(content)
}

func TestStandInCloneMapsTheBaseAndCapturesAddUp(t *testing.T) {
	s := newStandIn(t)
	m, base := s.restore(map[int]byte{1: 'b', 2: 'b'}, nil)
	s.wantFile("memory", base)
	must(t, m.Freeze(t.Context()))
	must(t, m.Thaw(t.Context()))
	s.wantRequests(resumeRequest)

	s.set("", map[int]byte{1: 0, 5: 'x'})
	must(t, m.Freeze(t.Context()))
	must(t, m.Freeze(t.Context()))
	wantCapture(t, m, map[int]byte{1: 0, 5: 'x'})
	must(t, m.Thaw(t.Context()))
	s.wantRequests(pauseRequest, saveRequest, resumeRequest)

	// A thaw with no capture takes a snapshot too, whose pages must not be lost.
	s.set("", map[int]byte{7: 'y'})
	must(t, m.Freeze(t.Context()))
	must(t, m.Thaw(t.Context()))
	s.wantRequests(pauseRequest, saveRequest, resumeRequest)

	s.set("", map[int]byte{5: 'z'})
	must(t, m.Freeze(t.Context()))
	wantCapture(t, m, map[int]byte{1: 0, 5: 'z', 7: 'y'})
}

func TestStandInWakeLoadsWholeMemoryAndCapturesThePatch(t *testing.T) {
	s := newStandIn(t)
	pages, patch := map[int]byte{0: 'b', 1: 'b', 2: 'b', 3: 'b'}, map[int]byte{1: 0, 2: 'p', 511: 'p'}
	for index := 100; index < 400; index++ { // longer than one run
		patch[index] = 'p'
	}
	m, base := s.restore(pages, patch)
	wantMemory := func(path string) {
		t.Helper()
		want := make([]byte, standInBytes)
		for index, fill := range pages {
			copy(want[index*microvm.PageSize:], page(fill))
		}
		if got, err := os.ReadFile(path); !bytes.Equal(got, want) {
			t.Errorf("%s holds other pages (%v)", path, err)
		}
	}
	wantMemory(base)
	maps.Copy(pages, patch)
	wantMemory(filepath.Join(s.home, memoryName))

	dirty := map[int]byte{2: 'd', 9: 'd', 390: 0}
	s.set("", dirty)
	maps.Copy(patch, dirty)
	wantCapture(t, m, patch)
}

func TestStandInPatchOutsideMemoryIsRefused(t *testing.T) {
	s := newStandIn(t)
	from := microvm.Snapshot{Memory: filepath.Join(t.TempDir(), "memory"), Patch: patchWith(map[int]byte{512: 'p'})}
	must(t, writePages(from.Memory, nil))
	_, err := s.driver.Restore(t.Context(), s.spec, from)
	wantError(t, err, "not whole pages of the guest's memory")
	s.wantRequests()
}

func TestStandInThawFollowsAFailedCapture(t *testing.T) {
	s := newStandIn(t)
	m, _ := s.restore(nil, nil)
	must(t, m.Thaw(t.Context()))
	must(t, m.Freeze(t.Context()))
	s.set("/snapshot/create", nil)
	_, err := m.Capture(t.Context(), nil)
	wantError(t, err, `take a snapshot: Firecracker says: "no room"`)
	must(t, m.Thaw(t.Context()))
	s.wantRequests(resumeRequest, pauseRequest, saveRequest, saveRequest, resumeRequest)
}

func TestStandInRefusedSnapshotIsLeftToAnotherHost(t *testing.T) {
	s := newStandIn(t)
	s.set("/snapshot/load", nil)
	_, err := s.driver.Restore(t.Context(), s.spec, microvm.Snapshot{Memory: "/bases/memory"})
	if !errors.Is(err, protocol.ErrSnapshotMismatch) {
		t.Errorf("got %v, want %s", err, protocol.ErrSnapshotMismatch)
	}
	wantError(t, err, `Firecracker says: "no room"`)
}

func TestProgramThatEndsAtOnceIsQuoted(t *testing.T) {
	driver := &Driver{program: script(t, "echo no KVM; exit 3")}
	_, err := driver.Boot(t.Context(), microvm.Spec{Dir: t.TempDir(), VCPUs: 1, MemoryMiB: 1}, microvm.Kernel{})
	if exit, ok := errors.AsType[*runtime.Exit](err); !ok || exit.Reason != protocol.ReasonVMMKilled {
		t.Errorf("got %v, want the process's exit", err)
	}
	wantError(t, err, "no KVM")
}

func TestStandInDialRetriesAndKeepsTheGuestsFirstBytes(t *testing.T) {
	s := newStandIn(t)
	m, _ := s.restore(nil, nil)
	listener := s.listen(linkSocket)
	var server sync.WaitGroup
	defer server.Wait()
	defer listener.Close()
	server.Go(func() {
		for _, answer := range []string{"", "OK 1073741824\nfirst"} {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if line, _ := bufio.NewReader(conn).ReadString('\n'); line != "CONNECT 1024\n" {
				t.Errorf("got %q", line)
			}
			_, _ = io.WriteString(conn, answer)
			_ = conn.Close()
		}
	})
	conn, err := m.Dial(t.Context())
	must(t, err)
	defer conn.Close()
	if got, err := io.ReadAll(conn); string(got) != "first" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestLinkInPlaceOfASocketIsNotFollowed(t *testing.T) {
	s := newStandIn(t)
	path := filepath.Join(s.home, linkSocket)
	must(t, os.Symlink(apiSocket, path))
	_, err := vmm.Dial(t.Context(), path)
	wantError(t, err, "is not a socket")
}
