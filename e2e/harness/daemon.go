package harness

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"
)

// Daemon is a running berth up, gateway or vmhost.
type Daemon struct {
	Verb string
	Cmd  *exec.Cmd // nil for one that runs in this process
	Log  Transcript
	// AskToStop is Ctrl-C.
	AskToStop func()
	// Machines returns a pid for each of its machines: that of a VMM, or of a sandbox's keeper.
	Machines func() []int

	Ended   chan struct{}
	Failure error // set before the channel is closed
}

func (d *Daemon) ShowLogOnFailure(t testing.TB) {
	from := len(d.Log.String())
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of berth %s:\n%s", d.Verb, d.Log.String()[from:])
		}
	})
}

// Await returns the pattern's first group, once the log has it. That may take building the template.
func (d *Daemon) Await(t testing.TB, pattern string) string {
	t.Helper()
	deadline := time.After(Patience + 15*time.Minute)
	for wanted, ended := regexp.MustCompile(pattern), false; ; {
		if match := wanted.FindStringSubmatch(d.Log.String()); match != nil {
			return match[len(match)-1]
		}
		if ended {
			t.Fatalf("berth ended before printing %s:\n%s", pattern, &d.Log)
		}
		select {
		case <-d.Ended:
			ended = true // its last lines are yet to be searched
		case <-deadline:
			t.Fatalf("berth never printed %s:\n%s", pattern, &d.Log)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Interrupt is Ctrl-C, after which the daemon must exit cleanly.
func (d *Daemon) Interrupt(t testing.TB) {
	t.Helper()
	select {
	case <-d.Ended:
		t.Fatalf("berth ended unasked: %v", d.Failure)
	default:
		d.AskToStop()
	}
	select {
	case <-d.Ended:
	case <-time.After(Patience):
		t.Fatal("berth did not stop")
	}
	if d.Failure != nil {
		t.Fatalf("berth stopped with %v", d.Failure)
	}
}

// Kill is only for a daemon with a process of its own.
func (d *Daemon) Kill() {
	_ = d.Cmd.Process.Kill()
	<-d.Ended
}

func OnlyMachine(t testing.TB, d *Daemon) int {
	t.Helper()
	vms := d.Machines()
	if len(vms) != 1 {
		t.Fatalf("the host has the VMs %v, want one", vms)
	}
	return vms[0]
}

func WantMachines(t testing.TB, count int, hosts ...*Daemon) {
	t.Helper()
	var vms []int
	for _, d := range hosts {
		vms = append(vms, d.Machines()...)
	}
	if len(vms) != count {
		t.Fatalf("there are the VMs %v, want %d", vms, count)
	}
}

// Up is a running berth up.
type Up struct {
	*Site
	*Daemon
	// Link is the one that it printed.
	Link string
}

func (u *Up) RecordFile(id string) string {
	return filepath.Join(u.Data, "bucket", "tenants", "default", "sessions", id, "record")
}

// StoredFiles returns the objects of a session of berth up that match the pattern.
func (u *Up) StoredFiles(t testing.TB, id, pattern string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(u.Data, "bucket/tenants/default/sessions", id, pattern))
	Must(t, err)
	return files
}
