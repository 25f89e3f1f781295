//go:build linux

package template

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

var smallShape = runtime.Shape{VCPUs: 1, MemoryMiB: 1, DiskMiB: 16}

// kvmHost is a library with a stand-in runtime. As Firecracker's docs warn, its snapshots
// work only on the hardware and kernel that made them, though every host has one platform.
type kvmHost struct {
	runtime.Runtime // nil: a library calls only the methods below
	t               *testing.T
	library         *Library
	hardware        string
	// acceptsAny loads a snapshot of other hardware, whose guest then dies.
	acceptsAny bool
	// outage, unless nil, fails every restore.
	outage          error
	boots, restores int
}

// newKVMHost returns a host that has just booted, and can tell its kind but not its hardware.
func newKVMHost(t *testing.T, b bucket.Bucket, kind, hardware string) *kvmHost {
	l := openLibrary(t, b)
	l.DefaultFiles = sampleFiles
	l.machines = t.TempDir()
	l.sameKind, l.thisHost = hostGroup(kind), hostGroup(rand.Text())
	return &kvmHost{t: t, library: l, hardware: hardware}
}

func (h *kvmHost) Platform() runtime.Platform {
	return runtime.Platform{Driver: "stand-in", Accelerator: runtime.KVM}
}

func (h *kvmHost) Fingerprint() string { return "stand-in" }

func (h *kvmHost) RootFormat() string { return image.Ext4Format }

func (h *kvmHost) MakeRoot(ctx context.Context, from runtime.Files, dir string) error {
	return microvm.Roots{}.MakeRoot(ctx, from, dir)
}

func (h *kvmHost) Boot(context.Context, runtime.Spec, *runtime.Saved) (runtime.Instance, error) {
	h.boots++
	return &standInMachine{state: h.hardware + " " + rand.Text()}, nil
}

func (h *kvmHost) Start(_ context.Context, _ runtime.Spec, from runtime.Saved) (runtime.Instance, error) {
	h.restores++
	state, err := os.ReadFile(filepath.Join(from.Base, stateFile))
	must(h.t, err)
	foreign := !strings.HasPrefix(string(state), h.hardware+" ")
	if h.outage != nil {
		return nil, h.outage
	}
	if foreign && !h.acceptsAny {
		return nil, errors.New("failed to set the vCPU's MSRs")
	}
	return &standInMachine{dead: foreign}, nil
}

type standInMachine struct {
	runtime.Instance // nil
	state            string
	dead             bool
	serving          sync.WaitGroup
}

func (m *standInMachine) Dial(context.Context) (net.Conn, error) {
	if m.dead {
		return nil, &runtime.Exit{Reason: protocol.ReasonKernelPanic}
	}
	near, far := net.Pipe()
	m.serving.Go(func() {
		defer far.Close()
		_ = guest.Serve(far, willingGuest)
	})
	return near, nil
}

func willingGuest(r guest.Request, s *guest.Stream) {
	if r.Follow == nil {
		_ = s.SendJSON(guest.KindJSON, guest.Reply{Version: guest.Version})
		return
	}
	_ = s.SendJSON(guest.KindExit, guest.Exit{})
	_, _ = s.Receive()
}

func (m *standInMachine) Save(_ context.Context, to runtime.PartWriter) error {
	return to.Part(stateFile, int64(len(m.state)), nil)(0, []byte(m.state))
}

func (m *standInMachine) Freeze(context.Context) error { return nil }
func (m *standInMachine) Thaw(context.Context) error   { return nil }

func (m *standInMachine) Close() error {
	m.serving.Wait()
	return nil
}

// writeImage writes as little as a boot reads.
var sampleFiles = fstest.MapFS{"etc/motd": {Data: []byte("hello")}, "srv/data": {Data: []byte("kept")}}

// provide stores a template: the built-in one with its root, or a tenant's with its first base.
func (h *kvmHost) provide(name string) {
	ctx, l := h.t.Context(), h.library
	if name == Default {
		_, err := l.defaultRoot(ctx, h)
		must(h.t, err)
		return
	}
	h.publishAs("acme", name)
}

func (h *kvmHost) publishAs(owner Owner, name string) {
	ctx, l := h.t.Context(), h.library
	draft, err := l.Draft(ctx, h, func(img image.Image) error { return img.WriteFS(sampleFiles) })
	must(h.t, err)
	defer draft.Release()
	must(h.t, draft.Boot(ctx, name, smallShape))
	_, err = l.Publish(ctx, owner, name, draft, protocol.TemplateContents{}, Labels{})
	must(h.t, err)
}

// create does for a template what a new session does, and checks how often the host has booted by then.
func (h *kvmHost) create(name string, wantBoots int) stored.Origin {
	h.t.Helper()
	origin, err := h.library.Origin(h.t.Context(), h, "acme", name, smallShape)
	must(h.t, err)
	h.wantRuns(origin)
	if h.boots != wantBoots {
		h.t.Errorf("the host has booted %d bases, want %d", h.boots, wantBoots)
	}
	if left, _ := os.ReadDir(h.library.machines); len(left) > 0 {
		h.t.Errorf("folders of machines are left: %v", left)
	}
	return origin
}

func (h *kvmHost) wantRuns(origin stored.Origin) {
	h.t.Helper()
	base, err := h.library.Open(h.t.Context(), h, "acme", origin)
	must(h.t, err)
	defer base.Release()
	must(h.t, base.runClone(h.t.Context(), h.t.TempDir()))
}

func TestBaseThatDoesNotLoadIsBootedAnewForThatKindOfHost(t *testing.T) {
	for _, name := range []string{Default, "app"} {
		for failure, acceptsAny := range map[string]bool{"refused": false, "guest dies": true} {
			t.Run(name+"/"+failure, func(t *testing.T) {
				b := newBucket(t)
				first := newKVMHost(t, b, "kernel 6.1", "a")
				first.provide(name)
				shared := first.create(name, 1)

				other := newKVMHost(t, b, "kernel 6.12", "b")
				other.acceptsAny = acceptsAny
				own := other.create(name, 1)
				if got := newKVMHost(t, b, "kernel 6.12", "b").create(name, 0); got != own {
					t.Errorf("a second host of that kind uses %v, want %v", got.Base, own.Base)
				}
				// This one has nothing cached, so the bucket still holds what stored sessions name.
				if got := newKVMHost(t, b, "kernel 6.1", "a").create(name, 0); got != shared {
					t.Errorf("a host of the first kind now uses %v, want %v", got.Base, shared.Base)
				}
			})
		}
	}
}

func TestHostsOfDifferentKindsShareABaseThatLoads(t *testing.T) {
	b := newBucket(t)
	first := newKVMHost(t, b, "kernel 6.1.1", "a")
	first.provide(Default)
	first.create(Default, 1)
	newKVMHost(t, b, "kernel 6.1.2", "a").create(Default, 0)
}

func TestHostThatDiffersInAnUnknownWayBootsItsOwnBase(t *testing.T) {
	b := newBucket(t)
	newKVMHost(t, b, "one kind", "a").provide(Default)
	for _, hardware := range []string{"a", "b", "c", "d"} {
		h := newKVMHost(t, b, "one kind", hardware)
		origin := h.create(Default, 1)
		before := h.restores
		if h.create(Default, 1) != origin {
			t.Errorf("host %s has changed its base", hardware)
		}
		if restores := h.restores - before; restores != 1 {
			t.Errorf("a second session on host %s took %d restores", hardware, restores)
		}
	}
}

func TestFullDiskIsNotHeldAgainstABase(t *testing.T) {
	h := newKVMHost(t, newBucket(t), "kind", "a")
	h.provide("app")
	h.outage = syscall.ENOSPC
	if _, err := h.library.Origin(t.Context(), h, "acme", "app", smallShape); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v, want the disk's error", err)
	}
	h.outage = nil
	h.create("app", 1)
}
