package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestSessionSurvivesItsLimits(t *testing.T) {
	u := sharedUp(t)
	neighbour := u.newBox(t, protocol.CreateRequest{})
	b := u.newBox(t, protocol.CreateRequest{Limits: protocol.Limits{VCPUs: 2, MemoryMiB: 256, DiskMiB: 64, Processes: 40, CPUSeconds: 600}})
	b.want(t, "nproc", "2")
	survives := func(name string, abuse func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			abuse(t)
			b.want(t, "echo alive > alive; cat alive", "alive")
			neighbour.want(t, "echo unharmed", "unharmed")
		})
	}
	survives("memory", func(t *testing.T) {
		const allocate = `python3 -c 'b"x" * 2**30'`
		for _, request := range []job{{Command: allocate}, {Command: "echo so far; " + allocate + "; exit", Shell: "named"}} {
			if result := b.result(t, request); result.Status != protocol.StatusOutOfMemory || result.PeakMemoryBytes < 64<<20 {
				t.Errorf("got %+v", result)
			}
		}
	})
	survives("a fork bomb", func(t *testing.T) {
		bomb := b.begin(t, job{Command: `bomb() { while :; do bomb & done; }; bomb & exec sleep 300`})
		eventually(t, "forks fail", func() bool {
			process, err := b.client.Process(bounded(t), b.id, bomb)
			return err == nil && process.StderrBytes > 0
		})
		wantCode(t, failure(b.client.StartProcess(bounded(t), b.id, job{Command: "true"})), protocol.ErrLimitExceeded, "limits.processes")
		neighbour.want(t, "echo meanwhile", "meanwhile")
		must(t, failure(b.client.KillProcess(bounded(t), b.id, bomb)))
		wantEnding(t, b.wait(t, bomb), protocol.StatusKilled, -1)
		eventually(t, "the bomb has gone", func() bool { return failure(b.client.StartProcess(bounded(t), b.id, job{Command: "true"})) == nil })
	})
	survives("a full disk", func(t *testing.T) {
		must(t, b.put(t, "kept", "old"))
		if result := b.result(t, job{Command: "fallocate -l 1G fill; cat /dev/zero > more"}); !strings.Contains(result.Stderr, "No space left") {
			t.Errorf("got %+v", result)
		}
		wantCode(t, b.put(t, "kept", strings.Repeat("new", 2<<20)), protocol.ErrDiskFull, "kept")
		b.pause(t, b.id)
		b.want(t, "cat kept; rm fill more", "old")
	})
	survives("CPU seconds", func(t *testing.T) {
		result := b.result(t, job{Command: "yes > /dev/null & yes > /dev/null", CPUSeconds: 1})
		if result.Status != protocol.StatusCPULimit || result.CPUSeconds < 1 {
			t.Errorf("got %+v", result)
		}
		wantCode(t, failure(b.client.StartProcess(bounded(t), b.id, job{Command: "true", CPUSeconds: 601})), protocol.ErrLimitExceeded, "600")
	})
}

func TestHardenedProfile(t *testing.T) {
	b := sharedUp(t).newBox(t, protocol.CreateRequest{ReadOnlyRoot: true})
	check := func() {
		t.Helper()
		b.want(t, `sudo -n true 2>/dev/null || unshare -Ur true 2>/dev/null || grep -E '^(Cap(Eff|Bnd)|NoNewPrivs)' /proc/self/status | xargs`,
			"CapEff: 0000000000000000 CapBnd: 0000000000000000 NoNewPrivs: 1")
		b.prints(t, job{Shell: "named", Command: `for dir in /workspace /tmp ~ /var/tmp /dev/shm /run/lock; do touch $dir/x 2>/dev/null && echo $dir; done; true`}, "/workspace\n/tmp\n/dev/shm")
		wantCode(t, failure(b.client.StartProcess(bounded(t), b.id, job{Command: "true", User: "0"})), protocol.ErrPermissionDenied, "sudo")
		wantCode(t, b.put(t, "file", "x", client.AsUser("root")), protocol.ErrPermissionDenied, "sudo")
		wantCode(t, b.put(t, "/home/user/file", "x"), protocol.ErrPermissionDenied, "read-only")
		must(t, b.put(t, "file", "x"))
	}
	check()
	if session := b.pause(t, b.id); session.Sudo || !session.ReadOnlyRoot {
		t.Errorf("the session shows %+v", session)
	}
	check()
	b.openShell(t, b.id, "main").want("cat file; echo", "x")

	writable := sharedUp(t).newBox(t, protocol.CreateRequest{Sudo: new(false)})
	writable.want(t, "touch ~/file && ! sudo -n true 2>/dev/null", "")
}

func TestCPUShareIsKeptByAHostCgroup(t *testing.T) {
	u := sharedUp(t)
	session, err := u.client.CreateSession(bounded(t), protocol.CreateRequest{Limits: protocol.Limits{CPUPercent: 50}})
	if errors.Is(err, protocol.ErrLimitExceeded) {
		wantCode(t, err, protocol.ErrLimitExceeded, "cannot be enforced")
		t.Skipf("this user cannot make cgroups: %v", err)
	}
	must(t, err)
	u.pause(t, session.ID)
	box{u.site, session.ID}.want(t, "echo awake", "awake")
	memberships, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", u.machines()[0]))
	must(t, err)
	_, group, _ := strings.Cut(string(memberships), "/berth-machines/")
	group, _, _ = strings.Cut(group, "\n")
	v1, v2 := "/sys/fs/cgroup/cpu/berth-machines/"+group+"/cpu.cfs_quota_us", "/sys/fs/cgroup/berth-machines/"+group+"/cpu.max"
	quota1, _ := os.ReadFile(v1)
	quota2, _ := os.ReadFile(v2)
	if !strings.HasPrefix(string(quota1)+string(quota2), "50000") {
		t.Errorf("the VMM's quota is %s%s, in the cgroups\n%s", quota1, quota2, memberships)
	}
	must(t, u.client.DeleteSession(bounded(t), session.ID))
	for _, path := range []string{v1, v2} {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s is left", path)
		}
	}
}

func TestLifetimesAndTenantCeilings(t *testing.T) {
	data := t.TempDir()
	config := filepath.Join(data, "berth.yaml")
	must(t, os.WriteFile(config, []byte("output_retention: 4s\nlease: 2s\ntenants:\n  small:\n    max_limits: {processes: 50, cpu_seconds: 30}\n    max_ttl: 1h\n"), 0o600))
	u := startUp(t, data, "--config", config)
	stored := func(b box, folder string) []string {
		files, _ := filepath.Glob(filepath.Join(data, "bucket/tenants/default/sessions", b.id, folder, "*/*"))
		return files
	}
	wantReason := func(b box, reason protocol.Reason) {
		t.Helper()
		if session := b.awaitState(t, b.id, protocol.StateTerminated); session.Reason != reason || session.EndedAt.IsZero() {
			t.Errorf("got %+v, want the reason %s", session, reason)
		}
	}
	expire := func(b box) {
		ttl := duration(time.Since(b.session(t, b.id).CreatedAt) + 2*time.Second)
		must(t, failure(b.client.UpdateSession(bounded(t), b.id, protocol.UpdateRequest{TTL: ttl})))
	}

	// Nobody asks after this one, so only the elected host can end it.
	asleep := u.newBox(t, protocol.CreateRequest{TTL: protocol.Duration(time.Hour)})
	asleep.prints(t, job{ID: "hello", Command: "echo hello"}, "hello")
	asleep.pause(t, asleep.id)
	if len(stored(asleep, "machine")) == 0 || len(stored(asleep, "output")) == 0 {
		t.Fatal("a pause stored nothing")
	}
	expire(asleep)
	eventually(t, "all of it has left the bucket", func() bool { return len(stored(asleep, "machine"))+len(stored(asleep, "output")) == 0 })
	wantReason(asleep, protocol.ReasonExpired)
	wantCode(t, failure(asleep.client.Process(bounded(t), asleep.id, "hello")), protocol.ErrSessionDeleted, "retained")

	busy := u.newBox(t, protocol.CreateRequest{})
	running := busy.begin(t, job{Command: "sleep 300"})
	expire(busy)
	wantEnding(t, busy.wait(t, running), protocol.StatusKilled, -1)
	wantReason(busy, protocol.ReasonExpired)

	ephemeral := u.newBox(t, protocol.CreateRequest{Ephemeral: true})
	wantCode(t, failure(u.client.PauseSession(bounded(t), ephemeral.id)), protocol.ErrConflict, "ephemeral")
	must(t, failure(u.client.UpdateSession(bounded(t), ephemeral.id, protocol.UpdateRequest{IdleTimeout: duration(time.Second)})))
	wantReason(ephemeral, protocol.ReasonIdle)
	if left := stored(ephemeral, "machine"); len(left)+len(u.machines()) > 0 {
		t.Errorf("it leaves %v and the VMs %v", left, u.machines())
	}

	small := u.clientFor(t, u.token(t, "--tenant", "small"))
	create := func(request protocol.CreateRequest) error { return failure(small.CreateSession(bounded(t), request)) }
	wantCode(t, create(protocol.CreateRequest{Limits: protocol.Limits{Processes: 51}}), protocol.ErrLimitExceeded, "limits.processes must be from 16 to 50")
	wantCode(t, create(protocol.CreateRequest{Limits: protocol.Limits{MemoryMiB: 1 << 20}}), protocol.ErrLimitExceeded, "limits.memory_mib")
	wantCode(t, create(protocol.CreateRequest{TTL: protocol.Duration(2 * time.Hour)}), protocol.ErrLimitExceeded, "ttl")
	capped, err := small.CreateSession(bounded(t), protocol.CreateRequest{})
	must(t, err)
	if capped.Limits.Processes != 50 || capped.Limits.CPUSeconds != 30 || capped.ExpiresAt.Sub(capped.CreatedAt) != time.Hour {
		t.Errorf("a session that asks for nothing gets %+v", capped)
	}
	u.interrupt(t)
}
