package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// wantCrashAndRestore waits for a session of storeThenChange to crash, and brings it back.
func wantCrashAndRestore(t *testing.T, s *Site, id string, reason protocol.Reason) {
	t.Helper()
	crashed := s.AwaitState(t, id, protocol.StateCrashed)
	if crashed.Reason != reason || crashed.Detail == "" {
		t.Errorf("the session crashed with %s (%s), want %s", crashed.Reason, crashed.Detail, reason)
	}
	s.Ask(t, s.Admin, "POST /v1/sessions/"+id+"/processes", `{"command": "true"}`).
		WantProblem(t, protocol.ErrSessionCrashed, string(reason))
	if process, err := s.Client.Process(Bounded(t), id, "main"); err != nil || process.Status != protocol.StatusLost {
		t.Errorf("after a crash the shell is %+v: %v", process, err)
	}
	restored, err := s.Client.ResumeSession(Bounded(t), id)
	Must(t, err)
	if restored.State != protocol.StateRunning || restored.Reason != protocol.ReasonRestored ||
		restored.Generation != crashed.Generation+1 {
		t.Errorf("after generation %d crashed, a resume gave %+v", crashed.Generation, restored)
	}
	sh := s.OpenShell(t, id, "main")
	sh.Want("echo $STATE $(cat state); STATE=later; echo later > state", "stored stored")
	Must(t, sh.Socket.Close())
}

// wantCrashFromWithin has root type a command that ends the machine of a session of StoreThenChange.
func wantCrashFromWithin(t *testing.T, s *Site, id, command string, reason protocol.Reason) {
	sh := s.OpenShell(t, id, "main")
	sh.Send(command + "\r")
	wantCrashAndRestore(t, s, id, reason)
	for ctx := Bounded(t); ; {
		event, err := sh.Attachment.Next(ctx)
		if ctx.Err() != nil {
			t.Fatal("a terminal outlived its machine")
		} else if err != nil || event.Kind == client.EventExit {
			break
		}
	}
}

// These end a microVM, and a sandbox.
const (
	panicLinux = "echo c | sudo tee /proc/sysrq-trigger > /dev/null"
	endAgent   = "sudo kill -SEGV 1"
)

func TestFaultsCrashTheMachine(t *testing.T) {
	u := sharedUp(t)
	id := u.StoreThenChange(t)
	Must(t, syscall.Kill(vmmOf(t, OnlyMachine(t, u.Daemon)), syscall.SIGKILL))
	wantCrashAndRestore(t, u.Site, id, protocol.ReasonVMMKilled)

	if u.Session(t, id).Isolation == protocol.IsolationGVisor {
		keeper := OnlyMachine(t, u.Daemon)
		processes := processesOf(keeper)
		Must(t, syscall.Kill(keeper, syscall.SIGKILL))
		wantCrashAndRestore(t, u.Site, id, protocol.ReasonVMMKilled)
		if slices.ContainsFunc(processes, Alive) {
			t.Error("a sandbox outlived its keeper")
		}
		wantCrashFromWithin(t, u.Site, id, endAgent, protocol.ReasonGuestExited)
	} else {
		wantCrashFromWithin(t, u.Site, id, panicLinux, protocol.ReasonKernelPanic)
	}

	// What a restored session does is stored like anything else.
	u.Pause(t, id)
	u.OpenShell(t, id, "main").Want("echo $STATE $(cat state)", "later later")
}

func TestFaultsKillBerthUp(t *testing.T) {
	data := t.TempDir()
	first := startUp(t, data)
	id := first.StoreThenChange(t)
	unstored := first.Create(t, protocol.CreateRequest{})
	vms := first.Machines()
	processes := slices.Concat(processesOf(vms[0]), processesOf(vms[1]))
	first.Kill()
	Eventually(t, "the VMs have ended with their host", func() bool { return !slices.ContainsFunc(processes, Alive) })
	machines := filepath.Join(data, "vmhost/machines")
	if left, _ := os.ReadDir(machines); len(left) != 2 {
		t.Fatalf("two machines left %v", left)
	}

	hangTimeout := Patience / 9
	second := startUp(t, data, "--listen", first.URL[len("http://"):], "BERTH_HANG_TIMEOUT="+hangTimeout.String())
	if left, err := os.ReadDir(machines); err != nil || len(left) > 0 {
		t.Errorf("the sweep left %v: %v", left, err)
	}
	list, err := second.Client.ListSessions(Bounded(t), client.ListOptions{State: protocol.StateCrashed})
	if err != nil || len(list.Sessions) != 2 {
		t.Errorf("the crashed sessions are %+v: %v", list, err)
	}
	wantCrashAndRestore(t, second.Site, id, protocol.ReasonHostLost)

	vm := vmmOf(t, OnlyMachine(t, second.Daemon))
	Must(t, syscall.Kill(vm, syscall.SIGSTOP))
	second.CLI(t, "resume", unstored)
	second.OpenShell(t, unstored, "main").Want("echo afresh", "afresh")
	wantCrashAndRestore(t, second.Site, id, protocol.ReasonGuestHung)
	if Alive(vm) {
		t.Error("the hung VM is still there")
	}
	second.CLI(t, "rm", id, unstored)
}
