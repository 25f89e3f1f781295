package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// storeThenChange returns a session that was stored with STATE=stored, and is awake with something else.
func (s *site) storeThenChange(t *testing.T) string {
	t.Helper()
	id := s.create(t, protocol.CreateRequest{})
	sh := s.openShell(t, id, "main")
	sh.run("STATE=stored; echo stored > state")
	s.pause(t, id)
	sh.run("STATE=later; echo later > state; sync")
	must(t, sh.socket.Close())
	return id
}

// wantCrashAndRestore waits for a session of storeThenChange to crash, and brings it back.
func (s *site) wantCrashAndRestore(t *testing.T, id string, reason protocol.Reason) {
	t.Helper()
	crashed := s.awaitState(t, id, protocol.StateCrashed)
	if crashed.Reason != reason || crashed.Detail == "" {
		t.Errorf("the session crashed with %s (%s), want %s", crashed.Reason, crashed.Detail, reason)
	}
	s.ask(t, s.admin, "POST /v1/sessions/"+id+"/processes", `{"command": "true"}`).wantProblem(t, protocol.ErrSessionCrashed, string(reason))
	if process, err := s.client.Process(bounded(t), id, "main"); err != nil || process.Status != protocol.StatusLost {
		t.Errorf("after a crash the shell is %+v: %v", process, err)
	}
	restored, err := s.client.ResumeSession(bounded(t), id)
	must(t, err)
	if restored.State != protocol.StateRunning || restored.Reason != protocol.ReasonRestored || restored.Generation != crashed.Generation+1 {
		t.Errorf("after generation %d crashed, a resume gave %+v", crashed.Generation, restored)
	}
	sh := s.openShell(t, id, "main")
	sh.want("echo $STATE $(cat state); STATE=later; echo later > state", "stored stored")
	must(t, sh.socket.Close())
}

func TestFaultsCrashTheMachine(t *testing.T) {
	u := sharedUp(t)
	id := u.storeThenChange(t)
	must(t, syscall.Kill(onlyMachine(t, u.daemon), syscall.SIGKILL))
	u.wantCrashAndRestore(t, id, protocol.ReasonVMMKilled)

	sh := u.openShell(t, id, "main")
	sh.send("echo c | sudo tee /proc/sysrq-trigger\r")
	u.wantCrashAndRestore(t, id, protocol.ReasonKernelPanic)
	for ctx := bounded(t); ; {
		event, err := sh.attachment.Next(ctx)
		if ctx.Err() != nil {
			t.Fatal("a terminal outlived its machine")
		} else if err != nil || event.Kind == client.EventExit {
			break
		}
	}

	// What a restored session does is stored like anything else.
	u.pause(t, id)
	u.openShell(t, id, "main").want("echo $STATE $(cat state)", "later later")
}

func TestFaultsKillBerthUp(t *testing.T) {
	data := t.TempDir()
	first := startUp(t, data)
	id := first.storeThenChange(t)
	unstored := first.create(t, protocol.CreateRequest{})
	vms := first.machines()
	first.kill()
	eventually(t, "the VMs have ended with their host", func() bool { return !alive(vms[0]) && !alive(vms[1]) })
	machines := filepath.Join(data, "vmhost/machines")
	if left, _ := os.ReadDir(machines); len(left) != 2 {
		t.Fatalf("two machines left %v", left)
	}

	hangTimeout := patience / 9
	second := startUp(t, data, "--listen", first.url[len("http://"):], "BERTH_HANG_TIMEOUT="+hangTimeout.String())
	if left, err := os.ReadDir(machines); err != nil || len(left) > 0 {
		t.Errorf("the sweep left %v: %v", left, err)
	}
	list, err := second.client.ListSessions(bounded(t), client.ListOptions{State: protocol.StateCrashed})
	if err != nil || len(list.Sessions) != 2 {
		t.Errorf("the crashed sessions are %+v: %v", list, err)
	}
	second.wantCrashAndRestore(t, id, protocol.ReasonHostLost)

	vm := onlyMachine(t, second.daemon)
	must(t, syscall.Kill(vm, syscall.SIGSTOP))
	second.cli(t, "resume", unstored)
	second.openShell(t, unstored, "main").want("echo afresh", "afresh")
	second.wantCrashAndRestore(t, id, protocol.ReasonGuestHung)
	if alive(vm) {
		t.Error("the hung VM is still there")
	}
	second.cli(t, "rm", id, unstored)
}
