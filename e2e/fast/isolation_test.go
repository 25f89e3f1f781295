package fast

import (
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	microVM = protocol.IsolationMicroVM
	gVisor  = protocol.IsolationGVisor

	// What the test runtime poses as.
	withKVM    = "BERTH_TEST_OFFERS=firecracker/kvm,gvisor/systrap"
	withoutKVM = "BERTH_TEST_OFFERS=gvisor/systrap,qemu/emulated"
	onlyGVisor = "BERTH_TEST_OFFERS=gvisor/systrap"
	onlyQEMU   = "BERTH_TEST_OFFERS=qemu/emulated"
)

func wantRuntime(t *testing.T, s *Site, id string, isolation protocol.Isolation, accelerator string) *protocol.Session {
	t.Helper()
	session := s.Session(t, id)
	if session.Isolation != isolation || session.Accelerator != accelerator {
		t.Errorf("it has %s (%s), want %s (%s)", session.Isolation, session.Accelerator, isolation, accelerator)
	}
	return session
}

func wantRefused(t *testing.T, s *Site, request protocol.CreateRequest, code protocol.Code, mentions string) {
	t.Helper()
	WantCode(t, Failure(s.Client.CreateSession(Bounded(t), request)), code, mentions)
}

func TestUpOnLoopbackEmulatesOnlyWhatAsksAndSaysSo(t *testing.T) {
	t.Parallel()
	u := newUp(t, withoutKVM)
	u.Await(t, `vmhost ready.*in gVisor. One that needs a microVM is emulated`)
	usual := wantRuntime(t, u.Site, u.Create(t, protocol.CreateRequest{}), gVisor, "systrap")
	if log := u.Log.String(); strings.Contains(log, "machines are emulated") || strings.Contains(log, "tar-microvm") {
		t.Error("emulation was warned of or prepared before any session needed it")
	}

	id := strings.TrimSpace(u.CLI(t, "create", "--isolation", "microvm"))
	asked := wantRuntime(t, u.Site, id, microVM, "emulated")
	u.Await(t, `machines are emulated.*session=`+id)
	u.Await(t, `tar-microvm`)
	if usual.Limits.VCPUs != 2 || asked.Limits.VCPUs != 1 {
		t.Errorf("they have %d and %d vCPUs, want 2 and 1", usual.Limits.VCPUs, asked.Limits.VCPUs)
	}
	u.Ask(t, u.Admin, "POST /v1/sessions", `{"isolation": "docker"}`).
		WantProblem(t, protocol.ErrInvalidRequest, "microvm or gvisor")

	t.Run("as the last resort", func(t *testing.T) {
		u := newUp(t, onlyQEMU)
		u.Await(t, `vmhost ready.*Warning: machines are emulated`)
		wantRuntime(t, u.Site, u.Create(t, protocol.CreateRequest{}), microVM, "emulated")
	})
}

func TestCopiesKeepTheirIsolationAndObeyTheTenantsRestriction(t *testing.T) {
	t.Parallel()
	u := newUp(t, withKVM)
	wantRuntime(t, u.Site, u.Create(t, protocol.CreateRequest{}), microVM, "kvm")
	b := u.NewBox(t, protocol.CreateRequest{Isolation: gVisor})
	b.Want(t, "echo kept > file", "")
	u.CLI(t, "snapshot", "create", b.ID, "ready")
	wantRuntime(t, u.Site, strings.TrimSpace(u.CLI(t, "fork", b.ID)), gVisor, "systrap")
	for _, rescue := range []bool{false, true} {
		request := protocol.CreateRequest{Snapshot: "ready", Rescue: rescue}
		wantRuntime(t, u.Site, u.Create(t, request), gVisor, "systrap")
		request.Isolation = microVM
		wantRefused(t, u.Site, request, protocol.ErrInvalidRequest, "isolation of its snapshot: gvisor")
	}

	operator := u.ClientFor(t, u.Token(t, "--scope", "operator"))
	allow := func(isolations ...protocol.Isolation) error {
		settings := protocol.TenantSettings{Isolations: append([]protocol.Isolation{}, isolations...)}
		return Failure(operator.SetTenant(Bounded(t), u.Session(t, b.ID).Tenant, settings))
	}
	WantCode(t, allow(), protocol.ErrInvalidRequest, "isolations must list")
	Must(t, allow(gVisor))
	wantRuntime(t, u.Site, u.Create(t, protocol.CreateRequest{}), gVisor, "systrap")
	u.Pause(t, b.ID)
	Must(t, allow(microVM))
	const restricted = "may only be microvm"
	wantRefused(t, u.Site, protocol.CreateRequest{Isolation: gVisor}, protocol.ErrLimitExceeded, restricted)
	wantRefused(t, u.Site, protocol.CreateRequest{Snapshot: "ready"}, protocol.ErrLimitExceeded, restricted)
	u.Ask(t, u.Admin, "POST /v1/sessions/"+b.ID+"/fork", "").WantProblem(t, protocol.ErrLimitExceeded, restricted)
	b.Want(t, "cat file", "kept")
}

func TestHostsRestrictionChoosesItsDefaultRuntime(t *testing.T) {
	t.Parallel()
	u := newUp(t, withKVM, "BERTH_ISOLATIONS=gvisor")
	u.Await(t, `chose a driver.* driver=gvisor`)
	wantRuntime(t, u.Site, u.Create(t, protocol.CreateRequest{}), gVisor, "systrap")
	wantRefused(t, u.Site, protocol.CreateRequest{Isolation: microVM}, protocol.ErrLimitExceeded, "only be gvisor")
}

func TestPlacementFollowsIsolation(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	s, _ := c.Gateway(t)
	c.VMHost(t, "plain", onlyGVisor)
	wantRefused(t, s, protocol.CreateRequest{Isolation: microVM}, protocol.ErrIsolationUnavailable, "isolation microvm")
	c.VMHost(t, "metal", "BERTH_TEST_OFFERS=firecracker/kvm")
	wantRuntime(t, s, s.Create(t, protocol.CreateRequest{}), microVM, "kvm")
	b := s.NewBox(t, protocol.CreateRequest{Isolation: gVisor})
	b.Want(t, "echo kept > file", "")

	// A drain moves it to a host on which its runtime is not the default.
	c.VMHost(t, "both", withKVM)
	b.Begin(t, protocol.ProcessRequest{Command: "sleep 1000"})
	operator := s.ClientFor(t, s.Token(t, "--scope", "operator"))
	Must(t, Failure(operator.DrainHost(Bounded(t), "plain")))
	Eventually(t, "it runs on the other host that has gVisor", func() bool {
		session := s.Session(t, b.ID)
		return session.Host == "both" && session.State == protocol.StateRunning
	})
	b.Want(t, "cat file", "kept")
}

func TestVMHostWithoutConsentWakesEmulatedSessionsAndMakesNone(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	s, _ := c.Gateway(t)
	agreed := c.VMHost(t, "agreed", onlyQEMU, "BERTH_ACCELERATOR=emulated")
	b := s.NewBox(t, protocol.CreateRequest{})
	b.Want(t, "echo kept > file", "")
	s.CLI(t, "snapshot", "create", b.ID, "ready")
	s.Pause(t, b.ID)
	agreed.Interrupt(t)

	const fix = "set accelerator: emulated"
	c.VMHost(t, "waker", onlyQEMU).Await(t, `refuses new ones.*`+fix)
	wantRefused(t, s, protocol.CreateRequest{}, protocol.ErrIsolationUnavailable, fix)
	c.VMHost(t, "usual", withoutKVM)
	b.Want(t, "cat file", "kept")
	wantRuntime(t, s, b.ID, microVM, "emulated")
	wantRuntime(t, s, s.Create(t, protocol.CreateRequest{}), gVisor, "systrap")

	wantRefused(t, s, protocol.CreateRequest{Isolation: microVM}, protocol.ErrIsolationUnavailable, fix)
	wantRefused(t, s, protocol.CreateRequest{Snapshot: "ready"}, protocol.ErrIsolationUnavailable, fix)
	s.Ask(t, s.Admin, "POST /v1/sessions/"+b.ID+"/fork", `{"paused": true}`).
		WantProblem(t, protocol.ErrIsolationUnavailable, fix)
	_, err := s.Client.BuildTemplate(Bounded(t), "app", protocol.Recipe{From: "default"},
		client.BuildOptions{Isolation: microVM})
	WantCode(t, err, protocol.ErrIsolationUnavailable, fix)

	hosts, err := s.ClientFor(t, s.Token(t, "--scope", "operator")).Hosts(Bounded(t))
	Must(t, err)
	if got := hosts[0].Runtimes; len(got) != 2 || got[0].Isolation != gVisor || got[0].WakeOnly || !got[1].WakeOnly {
		t.Errorf("host %s lists %+v", hosts[0].Name, got)
	}
}

func TestTemplateWithAKernelOfItsOwnNeedsAMicroVM(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	s, _ := c.Gateway(t)
	c.VMHost(t, "plain", onlyGVisor)
	build := func(isolation protocol.Isolation) error {
		kernel := strings.NewReader("\x7fELF Linux version 6.18.0 (builder) #1")
		options := client.BuildOptions{Isolation: isolation, Kernel: kernel}
		return Failure(s.Client.BuildTemplate(Bounded(t), "own", protocol.Recipe{From: "default"}, options))
	}
	const reason = "a kernel of its own"
	WantCode(t, build(""), protocol.ErrBuildFailed, reason)
	WantCode(t, build(gVisor), protocol.ErrInvalidRequest, reason)

	emulating := c.VMHost(t, "emulating", withoutKVM, "BERTH_ACCELERATOR=emulated")
	Must(t, build(microVM))
	s.CLI(t, "template", "build", "child", "--from", "own", "--isolation", "microvm")
	for _, name := range []string{"own", "child"} {
		wantRuntime(t, s, s.Create(t, protocol.CreateRequest{Template: name}), microVM, "emulated")
		wantRefused(t, s, protocol.CreateRequest{Template: name, Isolation: gVisor}, protocol.ErrInvalidRequest, reason)
	}
	emulating.Interrupt(t)
	wantRefused(t, s, protocol.CreateRequest{Template: "child"}, protocol.ErrIsolationUnavailable, reason)
}
