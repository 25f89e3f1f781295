//go:build linux

package gvisor

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/keeper"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/pages"
)

// What an instance keeps in Spec.Dir.
const (
	sandboxFolder = "sandbox"
	// agentImage is also a part of a base. The other parts are the files of a checkpoint.
	agentImage = "agent.erofs"
)

// Instance is a [runtime.Instance].
type Instance struct {
	*sandbox
	spec   runtime.Spec
	link   link
	frozen bool
	unkept atomic.Bool // KeepFiles has failed since it was frozen
	// base is the folder that it was started from, or empty if it was booted.
	base    string
	slots   pages.Slots
	volumes volumes
}

// describe returns the bundle of an instance, but for its agent.
func (r *Runtime) describe(spec runtime.Spec) (bundle, error) {
	dir, err := realPath(spec.Dir)
	if err != nil {
		return bundle{}, err
	}
	root, err := realPath(filepath.Join(spec.Root, rootFile))
	return bundle{
		dir: filepath.Join(dir, sandboxFolder), programs: r.programs, root: root,
		shape: spec.Shape, cpuPercent: spec.CPUPercent, args: []string{devices.SandboxArgument},
	}, err
}

// Boot implements [runtime.Runtime].
func (r *Runtime) Boot(ctx context.Context, spec runtime.Spec, files *runtime.Saved) (runtime.Instance, error) {
	b, err := r.describe(spec)
	if err != nil {
		return nil, err
	}
	b.agentImage = filepath.Join(filepath.Dir(b.dir), agentImage)
	if err := writeAgentImage(b.agentImage, r.agent, spec.Root); err != nil {
		return nil, err
	}
	i := &Instance{spec: spec}
	verb := []string{"run"}
	if files != nil {
		checkpoint, err := i.unpack(ctx, *files)
		if err != nil {
			return nil, err
		}
		defer checkpoint.remove()
		b.checkpoint = checkpoint.dir
	}
	var more []*os.File
	switch {
	case files == nil:
	case files.Programs == "":
		verb = append(verb, restoreFiles)
	default:
		exported, err := r.exportFiles(ctx, b, programs(files.Programs))
		defer exported.remove()
		if err != nil {
			return nil, err
		}
		exported.giveTo(&b)
		more = append(more, exported.large)
	}
	if err := i.open(ctx, r, b, verb, more...); err != nil {
		return nil, err
	}
	return i, nil
}

// Start implements [runtime.Runtime]. gVisor lets a guest run as soon as it is restored, so this one has done so for
// a moment. With no link, it can have changed nothing but itself.
func (r *Runtime) Start(ctx context.Context, spec runtime.Spec, from runtime.Saved) (runtime.Instance, error) {
	b, err := r.describe(spec)
	if err != nil {
		return nil, err
	}
	if b.agentImage, err = realPath(filepath.Join(from.Base, agentImage)); err != nil {
		return nil, err
	}
	i := &Instance{spec: spec, base: from.Base, volumes: r.newVolumes(spec)}
	checkpoint, err := i.unpack(ctx, from)
	if err != nil {
		return nil, err
	}
	defer checkpoint.remove() // the sandbox has opened what it is still loading
	b.checkpoint = checkpoint.dir
	if err := i.open(ctx, r, b, []string{"restore", restoreAll}); err != nil {
		return nil, err
	}
	if err := i.Freeze(ctx); err != nil {
		return nil, errors.Join(err, i.Close())
	}
	return i, nil
}

// open gives the instance its sandbox and its link. The guest's descriptors for more follow those of the link.
func (i *Instance) open(ctx context.Context, r *Runtime, b bundle, verb []string, more ...*os.File) (err error) {
	defer func() {
		if err != nil {
			i.volumes.release()
		}
	}()
	if err := i.volumes.declare(ctx, &b, i.spec.Mounts); err != nil {
		return err
	}
	link, guestEnds, err := openLink()
	if err != nil {
		return err
	}
	defer closeAll(guestEnds...)
	salvage := &keeper.Salvage{Freeze: b.runsc("pause"), Save: b.runsc(i.saveFilesVerb(keeper.SavingFolder)...)}
	i.sandbox, err = r.launch(ctx, b, launch{verb: verb, files: append(guestEnds, more...), salvage: salvage})
	if err != nil {
		link.close()
		return err
	}
	i.link = link
	return nil
}

func (i *Instance) Dial(context.Context) (net.Conn, error) {
	if err := i.Err(); err != nil {
		return nil, err
	}
	return i.link.dial()
}

func (i *Instance) Freeze(ctx context.Context) error { return i.setFrozen(ctx, true, "Pause") }

func (i *Instance) Thaw(ctx context.Context) error { return i.setFrozen(ctx, false, "Resume") }

// setFrozen never repeats a call, since gVisor counts them.
func (i *Instance) setFrozen(ctx context.Context, frozen bool, method string) error {
	if i.frozen == frozen {
		return nil
	}
	if err := i.control(ctx, method); err != nil {
		return err
	}
	i.frozen = frozen
	i.unkept.Store(false)
	return nil
}

func (i *Instance) LimitCPU(percent int) error {
	capped := i.bundle
	capped.cpuPercent = percent
	return cgroup.Host().LimitCPU(i.dir, capped.size().CPUPercent)
}

func (i *Instance) Close() error {
	defer i.volumes.release()
	defer i.link.close()
	if i.unkept.Load() {
		_ = i.lifeline.Close() // which makes it an orphan, whose keeper waits for room
		return nil
	}
	return i.sandbox.Close()
}
