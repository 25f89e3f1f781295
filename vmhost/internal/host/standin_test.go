//go:build linux

package host

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	goruntime "runtime"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/hostdisk"
	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/packages"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/pool"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

const (
	// standInHangTimeout is for a host on a bubble's clock.
	standInHangTimeout = 2 * time.Second
	// standInPatience ends a call that would never have come back.
	standInPatience = 2 * time.Minute
)

// standInAgent is the guest's end of one connection to a machine. It returns when that fails.
type standInAgent func(port net.Conn)

// standInHost is a real host whose machines are scripts. Each agent is a template, and gets one session.
type standInHost struct {
	*Host
	runtime.Runtime          // nil: a host calls only the methods below
	agents          sync.Map // by the template's number, which travels as the shape's vCPUs
	goroutines      sync.WaitGroup
	mountsErr       error // what saving mounts gives

	mu   sync.Mutex
	last int
}

func (h *standInHost) Platform() runtime.Platform { return runtime.Platform{Driver: "stand-in"} }

func (h *standInHost) Start(_ context.Context, spec runtime.Spec, _ runtime.Saved) (runtime.Instance, error) {
	agent, _ := h.agents.Load(spec.Shape.VCPUs)
	return &standInMachine{host: h, agent: agent.(standInAgent), done: make(chan struct{})}, nil
}

func (h *standInHost) SaveFiles(context.Context, runtime.Spec, runtime.PartWriter) error {
	return runtime.ErrNoFiles
}

type standInTemplates struct {
	pool.Templates // nil: nothing is rescued
}

func (standInTemplates) Origin(
	_ context.Context, rt runtime.Runtime, _, _ string, shape runtime.Shape,
) (stored.Origin, error) {
	return stored.Origin{Shape: shape, Platform: rt.Platform()}, nil
}

func (standInTemplates) Open(
	_ context.Context, rt runtime.Runtime, _ string, origin stored.Origin,
) (*template.Base, error) {
	return &template.Base{Runtime: rt, Shape: origin.Shape}, nil
}

type standInMachine struct {
	host  *standInHost
	agent standInAgent
	done  chan struct{}
}

func (m *standInMachine) Dial(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	m.host.goroutines.Go(func() {
		defer far.Close()
		m.agent(far)
	})
	return near, nil
}

func (m *standInMachine) Save(_ context.Context, to runtime.PartWriter) error {
	return to.Part("state", 5, nil)(0, []byte("state"))
}

func (m *standInMachine) SaveMounts(context.Context) error { return m.host.mountsErr }

func (m *standInMachine) KeepFiles(context.Context) error { return nil }
func (m *standInMachine) LimitCPU(int) error              { return nil }
func (m *standInMachine) Room() runtime.Room              { return runtime.Room{} }

func (m *standInMachine) PrepareCheckpoint(context.Context) error { return nil }

func (m *standInMachine) Checkpoint(context.Context) (runtime.Checkpoint, error) { return m, nil }

func (m *standInMachine) MountsDir() string { return "" }
func (m *standInMachine) Discard()          {}

func (m *standInMachine) Freeze(context.Context) error { return nil }
func (m *standInMachine) Thaw(context.Context) error   { return nil }
func (m *standInMachine) Done() <-chan struct{}        { return m.done }
func (m *standInMachine) Err() error                   { return nil }
func (m *standInMachine) Close() error                 { return nil }

var standInOwner = cluster.Owner{Subject: "owner"}

func noFailure(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newStandInHost returns a host that must, when the test ends, store every session and leave no goroutine.
func newStandInHost(t *testing.T, edits ...func(*Options)) *standInHost {
	earlier := goleak.IgnoreCurrent()
	b, err := bucket.Open(t.Context(), t.TempDir())
	noFailure(t, err)
	snapshots, err := snapshot.Open(t.Context(), b, bytes.Repeat([]byte{1}, 32))
	noFailure(t, err)
	h := &standInHost{}
	leases := directory.NewMemory()
	quiet := slog.New(slog.DiscardHandler)
	gate, err := egress.New(egress.Config{}, quiet)
	noFailure(t, err)
	registries, err := packages.New(packages.Config{}, packages.Environment{Dir: t.TempDir(), Log: quiet})
	noFailure(t, err)
	tenants := tenant.NewStore(b)
	policies := &policy.Source{Stored: tenants.Known}
	policies.Host.Defaults.Limits = protocol.Limits{MemoryMiB: 192, DiskMiB: 64, OutputBytes: 1 << 20, FileMiB: 2}
	policies.Host.Most.OutputBytes = 1 << 20
	trail := audit.Environment{Bucket: b, Snapshots: snapshots, HostID: "host", Log: quiet}
	options := Options{Machines: t.TempDir(), CapacityMiB: 1 << 20, Services: session.Services{
		ID: "host", Name: "host", Directory: leases, Records: record.Store{Bucket: b}, Snapshots: snapshots,
		Tenants: tenants, Policies: policies, Egress: gate, Packages: registries,
		Volumes: volume.NewStore(b, snapshots, t.TempDir()), Trail: audit.New(audit.DefaultConfig(), trail),
		Templates: standInTemplates{}, Runtimes: offer.List{{Runtime: h}},
		Log:         slog.New(slog.NewTextHandler(moveChecker{t}, nil)),
		Disk:        &hostdisk.Guard{Rule: hostdisk.Rule{SharePercent: 100}, Dir: t.TempDir(), Log: quiet},
		Sweep:       func(string) error { return nil },
		CopyTimeout: time.Hour, Lease: time.Hour, HangTimeout: standInPatience,
	}}
	for _, edit := range edits {
		edit(&options)
	}
	h.Host = New(options)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), standInPatience)
		defer cancel()
		if lost := h.Drain(ctx); lost > 0 {
			t.Errorf("the drain lost %d sessions", lost)
		}
		h.goroutines.Wait()
		registries.Close()
		noFailure(t, leases.Close())
		goleak.VerifyNone(t, earlier)
	})
	return h
}

// moveChecker fails a test in whose log a session leaves the table of moves.
type moveChecker struct{ t *testing.T }

func (c moveChecker) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(session.WrongMove)) {
		c.t.Errorf("%s", line)
	}
	return len(line), nil
}

// awaitGone returns once the host has let go of a session.
func (h *standInHost) awaitGone(t *testing.T, s *session.Session) {
	for now := s.Now(); now.Gone == nil; now = s.Now() {
		select {
		case <-now.Changed:
		case <-time.After(standInPatience):
			t.Fatal("the host keeps the session")
		}
	}
}

// newSession creates a session whose guest is the agent.
func (h *standInHost) newSession(ctx context.Context, agent standInAgent) (*session.Session, error) {
	h.mu.Lock()
	h.last++
	number := h.last
	h.mu.Unlock()
	h.agents.Store(number, agent)
	owner := cluster.Principal{Tenant: "tenant", Owner: standInOwner, Scopes: []protocol.Scope{protocol.ScopeAdmin}}
	view, err := h.Create(ctx, owner, protocol.CreateRequest{Limits: protocol.Limits{VCPUs: number}}, "")
	if err != nil {
		return nil, err
	}
	return h.Open(ctx, owner, view.ID, protocol.AccessOwn)
}

// script says what an agent does with each kind of request. It is honest wherever a field is nil.
type script struct {
	hello, status, start, follow, signal, file func(*guest.Stream)
}

func replyWith(reply guest.Reply) func(*guest.Stream) {
	return func(s *guest.Stream) { _ = s.SendJSON(guest.KindJSON, reply) }
}

// staySilent reads all that it is sent.
func staySilent(s *guest.Stream) {
	for {
		if _, err := s.Receive(); err != nil {
			return
		}
	}
}

func exitWith(exit guest.Exit) func(*guest.Stream) {
	return func(s *guest.Stream) {
		_ = s.SendJSON(guest.KindExit, exit)
		staySilent(s)
	}
}

func (sc script) serve(port net.Conn) {
	_ = guest.Serve(port, func(r guest.Request, s *guest.Stream) {
		act, honest := sc.file, replyWith(guest.Reply{})
		switch {
		case r.Hello != nil:
			act, honest = sc.hello, replyWith(guest.Reply{Version: guest.Version})
		case r.Status != nil:
			act, honest = sc.status, replyWith(guest.Reply{Status: &guest.Status{}})
		case r.Start != nil:
			act = sc.start
		case r.Signal != nil:
			act = sc.signal
		case r.Follow != nil:
			act, honest = sc.follow, func(s *guest.Stream) {
				_ = s.Send(guest.Message{Kind: guest.KindOutput, Data: []byte("alive")})
				exitWith(guest.Exit{})(s)
			}
		}
		if act == nil {
			act = honest
		}
		act(s)
	})
}

// watchHeap returns a function that stops watching, and says by how much the live heap grew at most.
func watchHeap() (stop func() (grownMiB int)) {
	live := func() int {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return int(sample[0].Value.Uint64() >> 20)
	}
	goruntime.GC()
	before, stopping, peak := live(), make(chan struct{}), make(chan int)
	go func() {
		for most := before; ; {
			select {
			case <-time.After(5 * time.Millisecond):
				most = max(most, live())
			case <-stopping:
				peak <- most
				return
			}
		}
	}()
	return func() int {
		close(stopping)
		return <-peak - before
	}
}
