//go:build linux

// Package testruntime runs guests without a machine, for tests. It is NO SECURITY BOUNDARY, and never part of berth.
//
// The real agent serves from this process. A guest's programs are this computer's, from a read-only /usr, and see
// files, a host name and a loopback network of their own. A guest has one user and no root, no way out but for
// lookups, and no limit on memory or processes.
//
// A saved instance is a tar of its files, and a handle to its stopped processes, which stay in this process. The
// first start from it takes those. Any other is a copy, which has the files and a new agent, and so no named
// shells. It is refused if the guest had processes, rather than lose them.
package testruntime

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// The parts of a saved instance. A root holds filesPart alone.
const (
	filesPart = "files.tar"
	statePart = "state"
)

// state is what statePart holds.
type state struct {
	Handle       string
	HadProcesses bool
}

// Runtime is a [runtime.Runtime]. The vmhosts that share one can wake each other's sessions.
type Runtime struct {
	mu        sync.Mutex
	instances map[*instance]bool
	stopped   map[string]*sandbox // of instances that were saved and closed, by handle
}

// New returns a runtime that ends its guests after the test. The test must be run by [Main].
func New(t testing.TB) *Runtime {
	if !isolated {
		t.Fatal("the test runtime needs TestMain to call testruntime.Main")
	}
	r := &Runtime{instances: map[*instance]bool{}, stopped: map[string]*sandbox{}}
	t.Cleanup(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, s := range r.stopped {
			s.destroy()
		}
		for i := range r.instances {
			t.Errorf("nobody closed the instance in %s", i.spec.Dir)
		}
	})
	return r
}

// Files returns a template that suits the runtime.
func Files() fs.FS {
	text := func(content string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(content), Mode: 0o644} }
	folder := &fstest.MapFile{Mode: fs.ModeDir | 0o755}
	return fstest.MapFS{
		"etc": folder, "home": folder, "home/user": folder, "tmp": folder, "workspace": folder,
		"etc/passwd":      text("root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n"),
		"etc/group":       text("root:x:0:\nuser:x:1000:\n"),
		"etc/shadow":      {Data: []byte("root:*:1::::::\n"), Mode: 0},
		"etc/hosts":       text("127.0.0.1 localhost\n"),
		"etc/resolv.conf": text("nameserver " + nameServer + "\n"),
		// Not every system's bash reads a file in /etc.
		"home/user/.bashrc": text(`PS1='\u@\h:\w\$ '` + "\n"),
	}
}

// PIDs returns a process for each instance whose folder is under dir. It lives as long as its instance, and
// killing it is what killing a VMM would be.
func (r *Runtime) PIDs(dir string) (pids []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.instances {
		if strings.HasPrefix(i.spec.Dir, dir+"/") && i.Err() == nil {
			pids = append(pids, i.process.Process.Pid)
		}
	}
	return pids
}

func (*Runtime) Platform() runtime.Platform {
	return runtime.Platform{Driver: "test", Accelerator: "none", Version: "1.0", CPU: "host"}
}

func (r *Runtime) Fingerprint() string { return r.Platform().String() }
func (*Runtime) Confined() error       { return errors.New("the test runtime makes no cgroups") }
func (*Runtime) Sweep(string) error    { return nil }
func (*Runtime) RootFormat() string    { return "tar" }

func (*Runtime) MakeRoot(_ context.Context, from runtime.Files, dir string) error {
	files, err := io.ReadAll(from.Tar)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, filesPart), files, 0o644)
}

func (r *Runtime) Boot(ctx context.Context, spec runtime.Spec, files *runtime.Saved) (runtime.Instance, error) {
	if files == nil {
		files = &runtime.Saved{Base: spec.Root}
	}
	s, err := copyOf(ctx, spec, *files)
	if err != nil {
		return nil, err
	}
	return r.run(&instance{spec: spec, sandbox: s, booted: true})
}

func (r *Runtime) Start(ctx context.Context, spec runtime.Spec, from runtime.Saved) (runtime.Instance, error) {
	encoded, err := readPart(ctx, from, statePart)
	if err != nil {
		return nil, err
	}
	var saved state
	if err := json.Unmarshal(encoded, &saved); err != nil {
		return nil, err
	}
	r.mu.Lock()
	s := r.stopped[saved.Handle]
	delete(r.stopped, saved.Handle)
	r.mu.Unlock()
	if s != nil {
		return r.run(&instance{spec: spec, sandbox: s, frozen: true, savedAs: saved.Handle})
	}
	if saved.HadProcesses {
		return nil, errors.New("the test runtime cannot copy processes, and those that were saved have moved on")
	}
	if s, err = copyOf(ctx, spec, from); err != nil {
		return nil, err
	}
	return r.run(&instance{spec: spec, sandbox: s, frozen: true})
}

// SaveFiles finds none of an instance that was killed.
func (*Runtime) SaveFiles(_ context.Context, spec runtime.Spec, to runtime.PartWriter) error {
	files, err := os.ReadFile(filepath.Join(spec.Dir, filesPart))
	if err != nil {
		return runtime.ErrNoFiles
	}
	_, err = writeParts(to, files, false)
	return err
}

func copyOf(ctx context.Context, spec runtime.Spec, from runtime.Saved) (*sandbox, error) {
	files, err := readPart(ctx, from, filesPart)
	if err != nil {
		return nil, err
	}
	return newSandbox(ctx, spec, files)
}

func readPart(ctx context.Context, from runtime.Saved, name string) ([]byte, error) {
	if from.Changes == nil {
		return os.ReadFile(filepath.Join(from.Base, name))
	}
	data := make([]byte, from.Changes.Sizes()[name])
	return data, from.Changes.Extract(ctx, map[string]io.WriterAt{name: snapshot.Buffer(data)})
}

func writeParts(to runtime.PartWriter, files []byte, hadProcesses bool) (handle string, err error) {
	saved := state{Handle: rand.Text(), HadProcesses: hadProcesses}
	encoded, _ := json.Marshal(saved) // plain fields
	for name, data := range map[string][]byte{filesPart: files, statePart: encoded} {
		if err := to.Part(name, int64(len(data)), nil)(0, data); err != nil {
			return "", fmt.Errorf("save %s: %w", name, err)
		}
	}
	return saved.Handle, nil
}
