package e2e

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// person is someone who has set a variable and started a job in a shell.
type person struct {
	*Shell
	site *Site
	id   string
	pid  string
}

func arrive(t *testing.T, s *Site) *person {
	p := &person{site: s, id: s.CLI(t, "create", "--idle-timeout", "0")}
	p.Shell = s.OpenShell(t, p.id, "main")
	p.Want(`echo "$(whoami) $(sudo whoami) $PWD $(locale charmap)"`, "user root /workspace UTF-8")
	p.Want(`awk 'NR > 2 { print $1 }' /proc/net/dev | xargs`, "lo: eth0:")
	p.Run(`GREETING='héllo €'; sleep 9999 & true`)
	p.pid = p.Run(`echo $$`)
	return p
}

// walkAway waits until the session has slept for long enough to tell a stale clock, and its VM has ended.
func (p *person) walkAway(t *testing.T, host *Daemon) {
	t.Helper()
	vms := host.Machines()
	if len(vms) != 1 {
		t.Fatalf("an awake session has the processes %v", vms)
	}
	p.setIdleTimeout(t, time.Second)
	p.AwaitState(protocol.StatePaused)
	session := p.site.Session(t, p.id)
	if session.Reason != protocol.ReasonIdle || session.Host != "" || Alive(vms[0]) {
		t.Fatalf("asleep, the session is %+v and its VM is alive: %t", session, Alive(vms[0]))
	}
	p.setIdleTimeout(t, 0)
	time.Sleep(3 * time.Second)
	if len(host.Machines()) > 0 {
		t.Fatal("the session woke by itself")
	}
}

func (p *person) setIdleTimeout(t *testing.T, d time.Duration) {
	_, err := p.site.Client.UpdateSession(Bounded(t), p.id, protocol.UpdateRequest{IdleTimeout: Duration(d)})
	Must(t, err)
}

// comeBack wakes the session by typing, and finds the same shell with the right date.
func (p *person) comeBack(t *testing.T) {
	t.Helper()
	Must(t, p.checkDate())
	p.wantSameShell()
}

// catchUp is comeBack for a session that wakes unasked. A guest that stalls
// while it is told the time is behind by as much, until it is told again.
func (p *person) catchUp(t *testing.T) {
	t.Helper()
	Eventually(t, "the guest has the right date", func() bool { return p.checkDate() == nil })
	p.wantSameShell()
}

func (p *person) checkDate() error {
	before := time.Now().Unix()
	date, _ := strconv.ParseInt(p.Run(`date +%s`), 10, 64)
	// Setting the clock takes a moment, which an emulator inside an emulator stretches.
	if slack := int64(Patience.Seconds() / 90); date < before-slack || date > time.Now().Unix()+1 {
		return fmt.Errorf("the guest's date is %d, and the host's was %d", date, before)
	}
	return nil
}

func (p *person) wantSameShell() {
	p.T.Helper()
	p.Want(`echo "$GREETING $$ $(jobs -r | wc -l)"`, "héllo € "+p.pid+" 1")
}

// writeAndPause goes through at most ten rounds of writing, pausing and waking.
func (p *person) writeAndPause(t *testing.T, rounds int) {
	var lines []string
	for round := range rounds {
		lines = append(lines, fmt.Sprint("line ", round))
		p.Run(fmt.Sprintf(`echo line %[1]d >> notes; ROUNDS+=%[1]d`, round))
		p.site.CLI(t, "pause", p.id)
	}
	p.Want(`cat notes`, strings.Join(lines, "\n"))
	p.Want(`echo $ROUNDS $$`, "0123456789"[:rounds]+" "+p.pid)
}

func TestStoryEmbedded(t *testing.T) { embeddedStory(t, 10) }

// embeddedStory is a session's life under berth up, with that many pauses in the middle.
func embeddedStory(t *testing.T, pauses int) {
	data := t.TempDir()
	first := startUnseeded(t, data)
	for _, name := range []string{"token", "cluster", "master"} {
		if info, err := os.Stat(filepath.Join(data, "keys", name+".key")); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the %s key: %v, %v", name, info, err)
		}
	}
	p := arrive(t, first.Site)
	session := first.Session(t, p.id)
	said := fmt.Sprintf("driver=%s .*accelerator=%s", session.Driver, session.Accelerator)
	if first.Await(t, said) == "" || session.Driver == "" {
		t.Errorf("the session does not show its driver: %+v", session)
	}
	if Driver() != DefaultDriver && session.Driver != strings.TrimSuffix(Driver(), "-kvm") {
		t.Fatalf("the session runs on %s", session.Driver)
	}
	p.walkAway(t, first.Daemon)
	p.comeBack(t)
	p.writeAndPause(t, pauses)
	p.WantSameSocket()

	vms := first.Machines()
	first.Interrupt(t)
	if len(vms) != 1 || Alive(vms[0]) {
		t.Errorf("of the VMs %v, one outlived berth up", vms)
	}
	second := startUp(t, data, "--listen", strings.TrimPrefix(first.URL, "http://"))
	// It has no idle timeout, so it wakes unasked.
	if session := second.AwaitState(t, p.id, protocol.StateRunning); session.Reason != protocol.ReasonWoken {
		t.Fatalf("after a restart the session is %s (%s)", session.State, session.Reason)
	}
	p.catchUp(t)

	// With no settings but the data folder, client verbs find the local berth up.
	list, err := Berth(t, "ls", "--data", data).Output()
	if err != nil || !strings.Contains(string(list), p.id) {
		t.Errorf("berth ls: %v: %s", err, list)
	}

	second.Interrupt(t)
	closeTheWindow(t, p, data)
	third := startUp(t, data, "--listen", strings.TrimPrefix(first.URL, "http://"))
	p.Want(`echo $LATEST`, "kept")
	third.CLI(t, "rm", p.id)
	third.CLI(t, "rm", p.id)
	left, _ := filepath.Glob(filepath.Join(data, "bucket/tenants/default/sessions", p.id, "machine/*/*"))
	folders, _ := os.ReadDir(filepath.Join(data, "vmhost/machines"))
	if vms := third.Machines(); len(left)+len(folders)+len(vms) > 0 {
		t.Errorf("a deleted session leaves %v, %v and %v", left, folders, vms)
	}
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", third.Cmd.Process.Pid))
	for _, descriptor := range descriptors {
		file, _ := os.Readlink(descriptor)
		if strings.Contains(file, "/vmhost/machines/") || strings.Contains(file, "berth-state") {
			t.Errorf("with no machine, the host still has %s open", file)
		}
	}
}

// closeTheWindow runs berth up until its output has no reader and it is hung up on.
func closeTheWindow(t *testing.T, p *person, data string) {
	cmd := Berth(t, "up", "--data", data, "--listen", strings.TrimPrefix(p.site.URL, "http://"))
	output, err := cmd.StdoutPipe()
	Must(t, err)
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Must(t, cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	p.Run(`LATEST=kept`)
	Must(t, output.Close())
	hangUp := syscall.SIGHUP
	if signal.Ignored(hangUp) { // as berth then does too
		hangUp = syscall.SIGTERM
	}
	Must(t, cmd.Process.Signal(hangUp))
	Must(t, cmd.Wait())
}

func TestStoryAcrossHosts(t *testing.T) {
	c := newCluster(t)
	s, _ := c.Gateway(t)
	a := c.VMHost(t, "a")
	p := arrive(t, s)
	p.walkAway(t, a)

	// The second host has never seen the template, and Redis forgets everything.
	b := c.VMHost(t, "b", "BERTH_CACHE="+t.TempDir())
	a.Interrupt(t)
	c.Redis.Flush()
	p.comeBack(t)
	if host := s.Session(t, p.id).Host; host != "b" {
		t.Fatalf("the session woke on %q", host)
	}
	p.writeAndPause(t, 3)

	// A host that is stopped under an awake session hands it over too.
	c.VMHost(t, "c")
	b.Interrupt(t)
	p.catchUp(t)
	if host := s.Session(t, p.id).Host; host != "c" {
		t.Fatalf("the session woke on %q", host)
	}
	p.WantSameSocket()
	s.CLI(t, "rm", p.id)
}

func TestNewSessionsHaveTheirOwnRandomness(t *testing.T) {
	u := sharedUp(t)
	values := map[string]bool{}
	for range 20 {
		id := u.Create(t, protocol.CreateRequest{})
		socket := Connect(t, u.Client, id)
		sh := &Shell{T: t, Socket: socket}
		var err error
		sh.Attachment, err = socket.Start(Bounded(t), protocol.ProcessRequest{
			Argv: []string{"od", "-An", "-N16", "-tx8", "/dev/urandom"},
		}, client.AttachOptions{})
		Must(t, err)
		values[sh.Expect(`[0-9a-f]{16} [0-9a-f]{16}`)[0]] = true
		Must(t, u.Client.DeleteSession(Bounded(t), id))
	}
	if len(values) != 20 {
		t.Errorf("twenty sessions read %d different values", len(values))
	}
}
