//go:build linux

package testruntime

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// instance is one host's use of a sandbox.
type instance struct {
	// Fixed at construction.
	runtime *Runtime
	spec    runtime.Spec
	booted  bool
	process *exec.Cmd // does nothing but stand where a VMM would
	done    chan struct{}

	mu      sync.Mutex
	sandbox *sandbox // nil once the instance has ended
	frozen  bool
	savedAs string // the handle of the last save, until the guest runs on
}

var errEnded = &runtime.Exit{Reason: protocol.ReasonVMMKilled, Detail: "the instance's process was killed"}

func (r *Runtime) run(i *instance) (runtime.Instance, error) {
	i.runtime = r
	i.done = make(chan struct{})
	i.process = exec.Command("sleep", "infinity")
	if err := i.process.Start(); err != nil {
		i.sandbox.destroy()
		return nil, err
	}
	r.mu.Lock()
	r.instances[i] = true
	r.mu.Unlock()
	go func() {
		_ = i.process.Wait() // it ends only by being killed
		i.end()
		close(i.done)
	}()
	return i, nil
}

// end keeps the sandbox if it is just as it was saved, and otherwise destroys it.
func (i *instance) end() {
	i.mu.Lock()
	defer i.mu.Unlock()
	s := i.sandbox
	i.sandbox = nil
	if i.savedAs == "" || i.booted { // a base has many clones, which must be alike
		s.destroy()
		return
	}
	i.runtime.mu.Lock()
	defer i.runtime.mu.Unlock()
	i.runtime.stopped[i.savedAs] = s
}

// whileAlive runs do with the lock held.
func (i *instance) whileAlive(do func() error) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.sandbox == nil {
		return errEnded
	}
	return do()
}

func (i *instance) Dial(context.Context) (conn net.Conn, err error) {
	err = i.whileAlive(func() error {
		if i.frozen {
			return errors.New("a frozen instance was dialled")
		}
		conn, err = i.sandbox.dial()
		return err
	})
	return conn, err
}

func (i *instance) Freeze(context.Context) error {
	return i.whileAlive(func() error {
		if i.frozen {
			return nil
		}
		i.frozen = true
		i.sandbox.freeze()
		return nil
	})
}

func (i *instance) SaveMounts(ctx context.Context) error {
	return i.whileAlive(func() error { return i.sandbox.saveVolumes(ctx, i.spec.Mounts) })
}

func (i *instance) Thaw(context.Context) error {
	return i.whileAlive(func() error {
		i.frozen = false
		i.savedAs = ""
		i.sandbox.thaw()
		return nil
	})
}

// pack returns the files of a frozen instance, and completes those of its volumes.
func (i *instance) pack(ctx context.Context) (files []byte, hadProcesses bool, err error) {
	var packed bytes.Buffer
	err = i.whileAlive(func() error {
		if !i.frozen {
			return errors.New("a running instance was saved")
		}
		if err := i.sandbox.saveVolumes(ctx, i.spec.Mounts); err != nil {
			return err
		}
		hadProcesses = len(i.sandbox.all.Members()) > 0
		return archive.Pack(i.sandbox.files.Root, &packed)
	})
	return packed.Bytes(), hadProcesses, err
}

func (i *instance) Save(ctx context.Context, to runtime.PartWriter) error {
	files, hadProcesses, err := i.pack(ctx)
	if err != nil {
		return err
	}
	// The writer may wait for the bucket, and Close must not.
	handle, err := writeParts(to, files, hadProcesses)
	if err != nil {
		return err
	}
	return i.whileAlive(func() error {
		i.savedAs = handle
		return nil
	})
}

func (*instance) PrepareCheckpoint(context.Context) error { return nil }
func (*instance) LimitCPU(int) error                      { return nil }
func (*instance) Room() runtime.Room                      { return runtime.Room{} }

func (i *instance) Checkpoint(ctx context.Context) (runtime.Checkpoint, error) {
	files, hadProcesses, err := i.pack(ctx)
	return checkpoint{files, hadProcesses, i.spec.Dir}, err
}

func (i *instance) KeepFiles(ctx context.Context) error {
	files, _, err := i.pack(ctx)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(i.spec.Dir, filesPart), files, 0o600)
}

// checkpoint has no handle to the processes, which run on.
type checkpoint struct {
	files        []byte
	hadProcesses bool
	dir          string
}

func (c checkpoint) MountsDir() string { return c.dir }
func (checkpoint) Discard()            {}

func (c checkpoint) Save(_ context.Context, to runtime.PartWriter) error {
	_, err := writeParts(to, c.files, c.hadProcesses)
	return err
}

func (i *instance) Done() <-chan struct{} { return i.done }

func (i *instance) Err() error {
	select {
	case <-i.done:
		return errEnded
	default:
		return nil
	}
}

func (i *instance) Close() error {
	_ = i.process.Process.Kill() // it may have ended already
	<-i.done
	i.runtime.mu.Lock()
	defer i.runtime.mu.Unlock()
	delete(i.runtime.instances, i)
	return nil
}
