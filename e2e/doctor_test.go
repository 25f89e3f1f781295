package e2e

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost"
)

// runDoctor returns the findings by check, having checked that the exit status and the fixes agree with them.
func runDoctor(t *testing.T, args ...string) map[string]vmhost.Finding {
	t.Helper()
	cmd := Berth(t, append([]string{"doctor", "--json"}, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	var findings []vmhost.Finding
	if json.Unmarshal(output, &findings) != nil {
		t.Fatalf("berth doctor: %v: %s%s", err, output, &stderr)
	}
	byCheck, failed := map[string]vmhost.Finding{}, false
	for _, f := range findings {
		byCheck[f.Check], failed = f, failed || f.Verdict == vmhost.Fail
		if f.Verdict != vmhost.OK && f.Fix == "" {
			t.Errorf("no fix comes with %+v", f)
		}
	}
	if failed != (err != nil) {
		t.Errorf("berth doctor ended with %v after %s", err, output)
	}
	return byCheck
}

func TestDoctor(t *testing.T) {
	u := sharedUp(t)
	id := u.Create(t, protocol.CreateRequest{OnIncompatible: protocol.OnIncompatibleWait})
	u.OpenShell(t, id, "main").Run("KEPT=yes")
	session := u.Pause(t, id)
	same := []string{"--data", u.Data}

	t.Run("a host that works", func(t *testing.T) {
		c := newCluster(t)
		findings := runDoctor(t, append(same, "--redis", c.Redis.URL, "--bucket", c.Bucket)...)
		for _, check := range []string{
			"kvm", "template", "driver", "cgroups", "data disk", "cache disk", "bucket", "redis",
		} {
			if f := findings[check]; f.Detail == "" || f.Verdict == vmhost.Fail {
				t.Errorf("the check of %s found %+v", check, f)
			}
		}
		driver := findings["driver"].Detail
		if !strings.Contains(driver, session.Driver) ||
			strings.Contains(driver, "security boundary") != (session.Accelerator == "emulated") {
			t.Errorf("sessions run on %s (%s), and the doctor says %q", session.Driver, session.Accelerator, driver)
		}
	})

	t.Run("a host that does not", func(t *testing.T) {
		c := newCluster(t)
		c.Redis.Stop()
		c.FaultyBucket(t).OnWrite("/checks/", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			w.Header().Set("ETag", `"whatever-the-condition"`)
		})
		findings := runDoctor(t, "--data", t.TempDir(), "--redis", c.Redis.URL, "--bucket", c.Bucket, "--driver",
			"qemu", "BERTH_ACCELERATOR=emulated", "BERTH_QEMU=no-such-qemu")
		for _, check := range []string{"driver", "bucket", "redis"} {
			if findings[check].Verdict != vmhost.Fail {
				t.Errorf("the check of %s found %+v", check, findings[check])
			}
		}
		if fix := findings["qemu (emulated)"].Fix; !strings.Contains(fix, "no-such-qemu") {
			t.Errorf("the fix for a missing QEMU is %q", fix)
		}
	})

	t.Run("a driver that cannot work is no fallback", func(t *testing.T) {
		missing := filepath.Join(t.TempDir(), "no-firecracker")
		up := []string{"up", "--data", t.TempDir(), "--listen", "127.0.0.1:0", "--driver", "firecracker",
			"BERTH_ACCELERATOR=auto", "BERTH_FIRECRACKER=" + missing}
		wantRefusal(t, []string{"no machine can run with driver firecracker", missing}, up...)
		wantRefusal(t, []string{"needs KVM"}, append(up, "BERTH_ACCELERATOR=emulated")...)
	})

	t.Run("a snapshot from another platform", func(t *testing.T) {
		record := u.StoredFiles(t, id, "record")[0]
		own, err := os.ReadFile(record)
		Must(t, err)
		foreign := storeOnPlatform(t, u, id, "version", "99.1")
		u.Ask(t, u.Admin, "POST /v1/sessions/"+id+"/resume", "").WantProblem(t, protocol.ErrSnapshotMismatch, "99.1")
		if f := runDoctor(t, append(same, "--snapshots")...)["default/"+id]; f.Verdict != vmhost.Fail ||
			!strings.Contains(f.Detail, "99.1") {
			t.Errorf("the doctor found %+v", f)
		}
		if kept, err := os.ReadFile(record); err != nil || !bytes.Equal(kept, foreign) {
			t.Errorf("the record became %s: %v", kept, err)
		}

		Must(t, os.WriteFile(record, own, 0o600))
		if findings := runDoctor(t, append(same, "--snapshots")...); len(findings) != 1 ||
			findings["snapshots"].Verdict != vmhost.OK {
			t.Errorf("the doctor found %+v", findings)
		}
		u.OpenShell(t, id, "main").Want("echo $KEPT", "yes")
	})
}
