package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// ledger is a session, and the files that it was told are saved. It is never stored unasked.
type ledger struct {
	Box
	folders  []string
	saved    []string // each file holds its own path
	terminal string   // the last in which it wrote
}

// newLedger also writes to a new volume, unless that has no name. The session outlasts the test.
func newLedger(t *testing.T, s *Site, volume string) *ledger {
	t.Helper()
	request, folders := NoCheckpoints(), []string{"/workspace"}
	if volume != "" {
		Must(t, Failure(s.Client.CreateVolume(Bounded(t), protocol.VolumeRequest{Name: volume, SizeMiB: 16})))
		request.Volumes = []protocol.Mount{{Name: volume, Path: "/data"}}
		folders = append(folders, "/data")
	}
	return &ledger{Box: s.LastingBox(t, request), folders: folders}
}

// save writes and syncs a file in each folder, and then uploads another, which nothing syncs.
func (l *ledger) save(t *testing.T) {
	t.Helper()
	newPath := func(folder, kind string) string {
		path := fmt.Sprintf("%s/%s-%d", folder, kind, len(l.saved))
		l.saved = append(l.saved, path)
		return path
	}
	l.terminal = fmt.Sprint("writer-", len(l.saved))
	sh := l.OpenShell(t, l.ID, l.terminal)
	for _, folder := range l.folders {
		sh.Want(fmt.Sprintf("echo %[1]s >%[1]s; sync", newPath(folder, "synced")), "")
	}
	Must(t, sh.Socket.Close())
	for _, folder := range l.folders {
		path := newPath(folder, "uploaded")
		Must(t, l.Put(t, path, path+"\n"))
	}
}

// wantFilesIn finds every saved file in the session, or in a copy of it.
func (l *ledger) wantFilesIn(t *testing.T, b Box) {
	t.Helper()
	b.Want(t, "cat "+strings.Join(l.saved, " "), strings.Join(l.saved, "\n"))
}

// wantBooted checks that the session has all its files and no terminal, one generation after it was as before says.
func (l *ledger) wantBooted(t *testing.T, before *protocol.Session, reason protocol.Reason) {
	t.Helper()
	got := l.Session(t, l.ID)
	if got.State != protocol.StateRunning || got.Reason != reason || got.Generation != before.Generation+1 ||
		got.Startup.Source != "boot" {
		t.Errorf("want it %s by a boot after generation %d, and got %+v", reason, before.Generation, got)
	}
	l.wantFilesIn(t, l.Box)
	if before.Reason == protocol.ReasonHostLost {
		// Its terminal began after it was last stored, and only its host knew of it.
		WantCode(t, Failure(l.Client.Process(Bounded(t), l.ID, l.terminal)), protocol.ErrProcessNotFound, l.terminal)
		return
	}
	wantLost(t, l.Box, l.terminal)
}

// resumeAfterCrash waits for the crash, and wants a plain resume to bring the newest files.
func (l *ledger) resumeAfterCrash(t *testing.T, reason protocol.Reason) {
	t.Helper()
	crashed := awaitCrash(t, l.Box, reason)
	Must(t, Failure(l.Client.ResumeSession(Bounded(t), l.ID)))
	l.wantBooted(t, crashed, protocol.ReasonRestored)
}

func wantLost(t *testing.T, b Box, name string) {
	t.Helper()
	process, err := b.Client.Process(Bounded(t), b.ID, name)
	if err != nil || process.Status != protocol.StatusLost {
		t.Errorf("%s is %+v: %v", name, process, err)
	}
}

func awaitCrash(t *testing.T, b Box, reason protocol.Reason) *protocol.Session {
	t.Helper()
	crashed := b.AwaitState(t, b.ID, protocol.StateCrashed)
	if crashed.Reason != reason || crashed.Detail == "" {
		t.Errorf("the session crashed with %s (%s), want %s", crashed.Reason, crashed.Detail, reason)
	}
	b.Ask(t, b.Admin, "POST /v1/sessions/"+b.ID+"/processes", `{"command": "true"}`).
		WantProblem(t, protocol.ErrSessionCrashed, string(reason))
	return crashed
}

// wantBackAtCheckpoint finds a session of StoreThenChange as it was stored, with its shell, and changes it again.
func wantBackAtCheckpoint(t *testing.T, b Box, crashed *protocol.Session) {
	t.Helper()
	got := b.Session(t, b.ID)
	if got.State != protocol.StateRunning || got.Reason != protocol.ReasonRestored ||
		got.Generation != crashed.Generation+1 {
		t.Errorf("after generation %d crashed, a resume gave %+v", crashed.Generation, got)
	}
	sh := b.OpenShell(t, b.ID, "main")
	sh.Want("echo $STATE $(cat state); STATE=later; echo later > state; sync", "stored stored")
	Must(t, sh.Socket.Close())
}

func wantCheckpointRestored(t *testing.T, b Box, crashed *protocol.Session) {
	t.Helper()
	Must(t, Failure(b.Client.ResumeSessionFrom(Bounded(t), b.ID, protocol.FromCheckpoint)))
	wantBackAtCheckpoint(t, b, crashed)
}

// awaitKeptFiles returns the name of the snapshot in which Berth has kept files that the session did not go on from.
func awaitKeptFiles(t *testing.T, b Box) string {
	t.Helper()
	name := b.AwaitSession(t, b.ID, "names a kept snapshot", func(s *protocol.Session) bool {
		return s.KeptSnapshot != ""
	}).KeptSnapshot
	kept, err := b.Client.Snapshot(Bounded(t), name)
	Must(t, err)
	if !kept.FilesOnly || kept.Session != b.ID {
		t.Errorf("the kept snapshot is %+v", kept)
	}
	return name
}

// crashFromWithin types a command that ends the session's machine, and with it the terminal.
func crashFromWithin(t *testing.T, b Box, command string) {
	t.Helper()
	sh := b.OpenShell(t, b.ID, fmt.Sprint("doomed-", b.Session(t, b.ID).Generation))
	sh.Send(command + "\r")
	for ctx := Bounded(t); ; {
		event, err := sh.Attachment.Next(ctx)
		if ctx.Err() != nil {
			t.Fatal("a terminal outlived its machine")
		}
		if err != nil || event.Kind == client.EventExit {
			return
		}
	}
}

const (
	// These end a microVM, and a sandbox.
	panicLinux = "echo c | sudo tee /proc/sysrq-trigger > /dev/null"
	endAgent   = "sudo kill -SEGV 1"

	// This makes a sandbox hang, as a debugger would that has attached to each thread of its agent.
	stopAgent = `sudo python3 -c 'import ctypes, os, signal; ` +
		`[ctypes.CDLL(None).ptrace(16, int(thread), 0, 0) for thread in os.listdir("/proc/1/task")]; signal.pause()'`

	resetLinux = "echo b | sudo tee /proc/sysrq-trigger > /dev/null"
)

// hangTimeout is the least that a busy computer's emulated guests keep to.
func hangTimeout() time.Duration { return Patience / 9 }

func shortHangTimeout() string { return "BERTH_HANG_TIMEOUT=" + hangTimeout().String() }

func TestFaultsCrashTheMachine(t *testing.T) {
	OnBothRuntimes(t, func(t *testing.T) {
		u := startUp(t, t.TempDir(), shortHangTimeout())
		l := newLedger(t, u.Site, "notes")
		l.save(t)
		u.Pause(t, l.ID)
		microVM := u.Session(t, l.ID).Isolation == protocol.IsolationMicroVM
		// Each of these starts with files that are newer than what is stored.
		step := func(name string, test func(*testing.T)) {
			stage(t, name, func(t *testing.T) {
				l.save(t)
				test(t)
			})
		}
		reboot := func(command string) func(*testing.T) {
			return func(t *testing.T) {
				before := u.Session(t, l.ID)
				crashFromWithin(t, l.Box, command)
				u.AwaitSession(t, l.ID, "runs again", func(s *protocol.Session) bool {
					return s.State == protocol.StateRunning && s.Generation > before.Generation
				})
				l.wantBooted(t, before, protocol.ReasonRestarted)
			}
		}

		step("a hang keeps the files", func(t *testing.T) {
			vm := vmmOf(t, OnlyMachine(t, u.Daemon))
			if microVM {
				Must(t, syscall.Kill(vm, syscall.SIGSTOP))
			} else {
				crashFromWithin(t, l.Box, stopAgent)
			}
			l.resumeAfterCrash(t, protocol.ReasonGuestHung)
			if Alive(vm) {
				t.Error("the hung machine is still there")
			}
		})
		if microVM {
			step("a panic keeps the files", func(t *testing.T) {
				crashFromWithin(t, l.Box, panicLinux)
				l.resumeAfterCrash(t, protocol.ReasonKernelPanic)
			})
			step("a killed VMM keeps the files, and on_crash boots them unasked", func(t *testing.T) {
				before := update(t, l.Box, protocol.UpdateRequest{OnCrash: protocol.OnCrashRestore})
				Must(t, syscall.Kill(OnlyMachine(t, u.Daemon), syscall.SIGKILL))
				u.AwaitSession(t, l.ID, "runs again", func(s *protocol.Session) bool {
					return s.State == protocol.StateRunning && s.Generation > before.Generation
				})
				l.wantBooted(t, before, protocol.ReasonRestored)
				update(t, l.Box, protocol.UpdateRequest{OnCrash: protocol.OnCrashWait})
			})
			step("the kernel's own reboot reboots", reboot(resetLinux))
		}
		step("a reboot reboots", reboot("sudo reboot"))
		step("a restart keeps even what nothing synced", func(t *testing.T) {
			l.Want(t, "echo unsynced | tee fresh >/data/fresh", "")
			before := u.Session(t, l.ID)
			Must(t, Failure(u.Client.RestartSession(Bounded(t), l.ID)))
			l.wantBooted(t, before, protocol.ReasonRestarted)
			l.Want(t, "cat fresh /data/fresh", "unsynced\nunsynced")
		})
		step("what a booted session does is stored like anything else", func(t *testing.T) {
			u.OpenShell(t, l.ID, "main").Run("STATE=booted")
			u.Pause(t, l.ID)
			u.OpenShell(t, l.ID, "main").Want("echo $STATE", "booted")
			l.wantFilesIn(t, l.Box)
		})
	})
}

func TestASandboxThatDiesComesBackFromItsCheckpoint(t *testing.T) {
	UseDriver(t, GVisor)
	u := startUp(t, t.TempDir(), shortHangTimeout())
	b := Box{Site: u.Site, ID: u.StoreThenChange(t)}
	wantBack := func(reason protocol.Reason) {
		t.Helper()
		crashed := awaitCrash(t, b, reason)
		wantLost(t, b, "main")
		Must(t, Failure(u.Client.ResumeSession(Bounded(t), b.ID)))
		wantBackAtCheckpoint(t, b, crashed)
	}

	Must(t, syscall.Kill(vmmOf(t, OnlyMachine(t, u.Daemon)), syscall.SIGKILL))
	wantBack(protocol.ReasonVMMKilled)

	keeper := OnlyMachine(t, u.Daemon)
	processes := processesOf(keeper)
	Must(t, syscall.Kill(keeper, syscall.SIGKILL))
	wantBack(protocol.ReasonVMMKilled)
	if slices.ContainsFunc(processes, Alive) {
		t.Error("a sandbox outlived its keeper")
	}

	crashFromWithin(t, b, endAgent)
	wantBack(protocol.ReasonGuestExited)

	// Only the sandbox can give its files, and this one answers nothing.
	sandbox := vmmOf(t, OnlyMachine(t, u.Daemon))
	Must(t, syscall.Kill(sandbox, syscall.SIGSTOP))
	wantBack(protocol.ReasonGuestHung)
	if Alive(sandbox) {
		t.Error("the hung sandbox is still there")
	}

	u.Pause(t, b.ID)
	u.OpenShell(t, b.ID, "main").Want("echo $STATE $(cat state)", "later later")
}

// killHost is kill -9. It returns once no machine of the host is left running.
func killHost(t *testing.T, host *Daemon) {
	t.Helper()
	var processes []int
	for _, machine := range host.Machines() {
		processes = append(processes, processesOf(machine)...)
	}
	host.Kill()
	Eventually(t, "the machines have ended with their host", func() bool {
		return !slices.ContainsFunc(processes, Alive)
	})
}

func awaitMachineFolders(t *testing.T, data string, count int) {
	t.Helper()
	Eventually(t, fmt.Sprintf("the data folder has the files of %d machines", count), func() bool {
		left, err := os.ReadDir(filepath.Join(data, "vmhost/machines"))
		return err == nil && len(left) == count
	})
}

func TestFaultsKillBerthUp(t *testing.T) {
	OnBothRuntimes(t, func(t *testing.T) {
		data := t.TempDir()
		first := startUp(t, data)
		stored := Box{Site: first.Site, ID: first.StoreThenChange(t)}
		unstored := newLedger(t, first.Site, "notes")
		unstored.save(t)
		killHost(t, first.Daemon)
		awaitMachineFolders(t, data, 2)

		second := startUp(t, data, "--listen", strings.TrimPrefix(first.URL, "http://"))
		t.Run("a session that was never stored has its files, and its volume's", func(t *testing.T) {
			// The resume does not wait to hear that the files are stored.
			second.CLI(t, "resume", unstored.ID)
			unstored.wantFilesIn(t, unstored.Box)
		})
		t.Run("from the checkpoint come its processes, and the newer files are kept", func(t *testing.T) {
			list, err := second.Client.ListSessions(Bounded(t), client.ListOptions{State: protocol.StateCrashed})
			if err != nil || len(list.Sessions) != 1 {
				t.Errorf("the crashed sessions are %+v: %v", list, err)
			}
			wantCheckpointRestored(t, stored, awaitCrash(t, stored, protocol.ReasonHostLost))
			kept := second.NewBox(t, protocol.CreateRequest{Snapshot: awaitKeptFiles(t, stored)})
			kept.Want(t, "cat state", "later")
			startup(t, kept, "boot")
		})
		second.CLI(t, "rm", stored.ID, unstored.ID)
		awaitMachineFolders(t, data, 0)
	})
}

func TestFaultsKillAHostOfACluster(t *testing.T) {
	OnBothRuntimes(t, func(t *testing.T) {
		c := newCluster(t)
		s, _ := c.Gateway(t)
		data, lease := c.DataDir(t), "BERTH_LEASE="+FencingLease().String()
		first := c.VMHost(t, "a", "--data", data, lease)
		waiting, moved, deleted := newLedger(t, s, ""), newLedger(t, s, ""), newLedger(t, s, "")
		s.Pause(t, moved.ID)
		for _, l := range []*ledger{waiting, moved, deleted} {
			l.save(t)
		}
		killHost(t, first)

		c.VMHost(t, "b", lease)
		for _, l := range []*ledger{waiting, moved, deleted} {
			awaitCrash(t, l.Box, protocol.ReasonHostLost)
		}
		remove(t, deleted.Box)
		Must(t, Failure(s.Client.ResumeSession(Bounded(t), moved.ID)))
		elsewhere := s.OpenShell(t, moved.ID, "main")
		elsewhere.Want("STATE=moved; touch elsewhere; ls", "elsewhere")

		c.VMHost(t, "a", "--data", data, lease)
		defer s.CLI(t, "rm", waiting.ID, moved.ID)
		awaitMachineFolders(t, data, 0)
		t.Run("a session that nobody has run since gets its files", func(t *testing.T) {
			waiting.resumeAfterCrash(t, protocol.ReasonHostLost)
		})
		t.Run("one that has moved on names a snapshot of them", func(t *testing.T) {
			moved.wantFilesIn(t, s.NewBox(t, protocol.CreateRequest{Snapshot: awaitKeptFiles(t, moved.Box)}))
			elsewhere.T = t
			elsewhere.Want("echo $STATE $(ls)", "moved elsewhere")
		})
		t.Run("those of a deleted one are dropped", func(t *testing.T) {
			snapshots, err := s.Client.Snapshots(Bounded(t), deleted.ID)
			if err != nil || len(snapshots) > 0 {
				t.Errorf("it has the snapshots %+v: %v", snapshots, err)
			}
		})
	})
}
