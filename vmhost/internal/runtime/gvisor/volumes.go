//go:build linux

package gvisor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/ext4"
	"github.com/berth-sh/berth/vmhost/internal/hostcache"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/pages"
)

// volumes is an instance's mounts. gVisor has no ext4, so a read-only one is an EROFS copy that the host's
// instances share, and a writable one is a tmpfs on the host's disk, which each save turns into an ext4 again.
type volumes struct {
	runtime  *Runtime
	dir      string // the instance's
	writable []*writableVolume
	releases []func() // of the read-only ones, in the cache
}

type writableVolume struct {
	runtime.Mount
	// name is that of its folder in a bundle and in a checkpoint, and starts those of its parts.
	name string
	// declared is where the sandbox first has it, which is how a checkpoint knows it.
	declared string
	slots    pages.Slots
}

// BootWithMounts implements [runtime.FixedMounts].
func (r *Runtime) BootWithMounts(
	ctx context.Context, spec runtime.Spec, base string, keepFiles bool,
) (runtime.Instance, error) {
	b, err := r.describe(spec)
	if err != nil {
		return nil, err
	}
	if b.agentImage, err = realPath(filepath.Join(base, agentImage)); err != nil {
		return nil, err
	}
	verb := []string{"run"}
	if keepFiles {
		b.checkpoint = filepath.Dir(b.agentImage)
		verb = append(verb, restoreFiles)
	}
	var images []*os.File
	defer func() { closeAll(images...) }()
	for _, m := range spec.Mounts {
		if m.ReadOnly {
			continue
		}
		image, err := os.Open(m.Path)
		if err != nil {
			return nil, err
		}
		images = append(images, image)
	}
	i := &Instance{spec: spec, base: base, volumes: r.newVolumes(spec)}
	if err := i.open(ctx, r, b, verb, images...); err != nil {
		return nil, err
	}
	return i, nil
}

func volumeName(index int) string { return "volume" + strconv.Itoa(index) }

func (r *Runtime) newVolumes(spec runtime.Spec) volumes {
	v := volumes{runtime: r, dir: spec.Dir}
	for i, m := range spec.Mounts {
		if !m.ReadOnly {
			v.writable = append(v.writable,
				&writableVolume{Mount: m, name: volumeName(i), declared: devices.VolumeMount(i)})
		}
	}
	return v
}

// declare adds the mounts to a bundle. The caller calls release, even after a failure.
func (v *volumes) declare(ctx context.Context, b *bundle, mounts []runtime.Mount) error {
	for i, m := range mounts {
		var err error
		if m.ReadOnly {
			err = v.declareReadOnly(ctx, b, i, m)
		} else {
			err = declareWritable(b, i, m)
		}
		if refusal, ok := errors.AsType[conversionError](err); ok {
			return protocol.ErrNotAFolder.Errorf("a volume cannot be mounted at %s: %v", m.Target, refusal)
		}
		if err != nil {
			return fmt.Errorf("prepare the volume at %s: %w", m.Target, err)
		}
	}
	return nil
}

func (v *volumes) release() {
	for _, release := range v.releases {
		release()
	}
}

// declareWritable uses the one way to get a tmpfs whose pages are in a file: a hint on the mount of a folder.
// runsc makes that file in the folder, and the guest sees neither.
func declareWritable(b *bundle, index int, m runtime.Mount) error {
	info, err := os.Stat(m.Path)
	if err != nil {
		return err
	}
	b.volumeMiB += int(info.Size() >> 20)
	name := volumeName(index)
	b.folders = append(b.folders, name)
	b.mounts = append(b.mounts, specs.Mount{
		Destination: devices.VolumeMount(index), Type: "bind", Source: b.path(name),
	})
	if b.annotations == nil {
		b.annotations = map[string]string{}
	}
	hint := "dev.gvisor.spec.mount." + name + "."
	b.annotations[hint+"source"] = b.path(name)
	b.annotations[hint+"type"] = "tmpfs"
	b.annotations[hint+"share"] = "container"
	b.annotations[hint+"options"] = fmt.Sprintf("size=%d", ext4.Capacity(info.Size()))
	return nil
}

func (v *volumes) declareReadOnly(ctx context.Context, b *bundle, index int, m runtime.Mount) error {
	image, err := realPath(m.Path)
	if err != nil {
		return err
	}
	entry := fmt.Sprintf("%s.erofs%d", image, layout)
	if err := v.holdCopy(ctx, image, entry); err != nil {
		return err
	}
	b.mounts = append(b.mounts, specs.Mount{
		Destination: devices.VolumeMount(index), Type: "erofs", Source: entry, Options: []string{"ro"},
	})
	return nil
}

// holdCopy keeps the EROFS copy of an image in the cache, and makes it if need be.
func (v *volumes) holdCopy(ctx context.Context, image, entry string) error {
	for {
		release, err := hostcache.Hold(entry)
		if err == nil {
			v.releases = append(v.releases, sync.OnceFunc(release))
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		_, err, _ = v.runtime.copying.Do(entry, func() (any, error) { return nil, v.makeCopy(ctx, image, entry) })
		// The copy may have been that of a caller who has gone.
		if err != nil && (ctx.Err() != nil || !errors.Is(err, context.Canceled)) {
			return err
		}
	}
}

// makeCopy makes an entry, which is whole if it exists, even after a power cut.
func (v *volumes) makeCopy(ctx context.Context, image, entry string) error {
	unfinished := filepath.Join(filepath.Dir(entry), "."+rand.Text())
	defer os.Remove(unfinished)
	if err := v.runtime.convert(ctx, v.dir, devices.ToEROFS, unfinished, image); err != nil {
		return err
	}
	file, err := os.Open(unfinished)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); err != nil {
		return err
	}
	// Unlike a rename, this leaves an entry that another process has made and holds.
	if err := os.Link(unfinished, entry); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
