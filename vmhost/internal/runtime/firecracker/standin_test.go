//go:build linux

package firecracker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

const standInBytes = 2 << 20

// standIn answers in Firecracker's place, while the driver's process does
// nothing. It shows what the driver asks for, and nothing of what Firecracker would do.
type standIn struct {
	t      *testing.T
	driver *Driver
	spec   microvm.Spec
	home   string

	mu       sync.Mutex
	requests []string
	refused  string       // the path whose requests fail
	dirty    map[int]byte // what the next snapshot fills pages with
}

func script(t *testing.T, body string) string {
	path := filepath.Join(t.TempDir(), "program")
	must(t, os.WriteFile(path, []byte("#!/bin/sh\n"+body+"\n"), 0o700))
	return path
}

func newStandIn(t *testing.T) *standIn {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long, ", 20))
	s := &standIn{t: t, driver: &Driver{program: script(t, "kill -STOP $$")}, home: filepath.Join(dir, "firecracker")}
	s.spec = microvm.Spec{Dir: dir, VCPUs: 2, MemoryMiB: standInBytes >> 20, Drives: []microvm.Drive{
		{Path: "/images/root.ext4", ReadOnly: true}, {Path: filepath.Join(dir, "disk")},
	}}
	must(t, os.MkdirAll(s.home, 0o700))
	server := &httptest.Server{Listener: s.listen(apiSocket), Config: &http.Server{Handler: s}}
	server.Start()
	t.Cleanup(server.Close)
	return s
}

func (s *standIn) listen(name string) net.Listener {
	listener, err := vmm.Listen(filepath.Join(s.home, name))
	must(s.t, err)
	s.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var body map[string]any
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		s.t.Errorf("%s: %v", r.URL, err)
	}
	sorted, _ := json.Marshal(body)
	s.requests = append(s.requests, fmt.Sprintf("%s %s %s", r.Method, r.URL, sorted))
	switch r.URL.Path {
	case s.refused:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, `{"fault_message": "no room"}`)
		return
	case "/snapshot/create":
		if err := s.writeSnapshot(); err != nil {
			s.t.Error(err)
		}
	}
	w.WriteHeader(http.StatusNoContent)
}

func (s *standIn) writeSnapshot() error {
	if err := writePages(filepath.Join(s.home, dirtyName), s.dirty); err != nil {
		return err
	}
	s.dirty = nil
	return os.WriteFile(filepath.Join(s.home, stateName), []byte("devices"), 0o600)
}

func page(fill byte) []byte { return bytes.Repeat([]byte{fill}, microvm.PageSize) }

// writePages adds pages to a sparse memory file.
func writePages(path string, pages map[int]byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	for index, fill := range pages {
		if _, err := file.WriteAt(page(fill), int64(index)*microvm.PageSize); err != nil {
			return err
		}
	}
	return file.Truncate(standInBytes)
}

func (s *standIn) set(refused string, dirty map[int]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused, s.dirty = refused, dirty
}

// wantRequests checks all requests since it was last called.
func (s *standIn) wantRequests(want ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got, want := strings.Join(s.requests, "\n"), strings.Join(want, "\n"); got != want {
		s.t.Errorf("got the requests\n%s\nwant\n%s", got, want)
	}
	s.requests = nil
}

// wantFile checks which file Firecracker would find under name.
func (s *standIn) wantFile(name, want string) {
	s.t.Helper()
	if got, err := os.Readlink(filepath.Join(s.home, name)); got != want {
		s.t.Errorf("%s is %q (%v), want %q", name, got, err, want)
	}
}

func (s *standIn) started(m microvm.Machine, err error) *Machine {
	s.t.Helper()
	must(s.t, err)
	s.t.Cleanup(func() { must(s.t, m.Close()) })
	return m.(*Machine)
}

// restore loads a base whose memory holds pages, with a patch unless that is nil.
func (s *standIn) restore(pages, patch map[int]byte) (m *Machine, base string) {
	s.t.Helper()
	from := microvm.Snapshot{Memory: filepath.Join(s.t.TempDir(), "memory"), State: []byte("a longer, earlier state")}
	must(s.t, writePages(from.Memory, pages))
	if patch != nil {
		from.Patch = patchWith(patch)
	}
	m = s.started(s.driver.Restore(s.t.Context(), s.spec, from))
	s.wantRequests(loadRequest)
	return m, from.Memory
}
