//go:build upgrade

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// firstRelease wrote records with no tags and no issuers. This file tests what only an upgrade from it needs.
const firstRelease = "fb08b98"

const (
	asksForMigration = "`berth migrate`"
	tooNewForRelease = "keys/shared has format version 2"
)

// wantRefusedStart runs a daemon that must end by itself, fail, and say the text.
func wantRefusedStart(t *testing.T, text string, args ...string) {
	t.Helper()
	wantRefusal(t, []string{text}, append(args, "--listen", "127.0.0.1:0")...)
}

// runMigration returns how many records berth migrate tagged, of how many. It must refuse none.
func runMigration(t *testing.T, flags ...string) (tagged, records int) {
	t.Helper()
	var stderr Transcript
	cmd := Berth(t, append([]string{"migrate", "--json"}, flags...)...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("berth migrate: %v: %s", err, &stderr)
	}
	var done struct {
		Tagged, Records int
		Refused         []string
	}
	Must(t, json.Unmarshal(output, &done))
	if done.Records == 0 || len(done.Refused) > 0 {
		t.Fatalf("berth migrate printed %s", output)
	}
	return done.Tagged, done.Records
}

func testClusterMigration(t *testing.T, r release, c *Cluster) {
	storage := []string{"--data", c.DataDir(t), "--bucket", c.Bucket}
	vmhost := append([]string{"vmhost", "--redis", c.Redis.URL}, storage...)
	stage(t, "TodayWaitsForTheMigration", func(t *testing.T) {
		wantRefusedStart(t, asksForMigration, vmhost...)
	})
	stage(t, "TheOperatorMigrates", func(t *testing.T) {
		if tagged, records := runMigration(t, storage...); tagged != records {
			t.Errorf("it tagged %d of %d records", tagged, records)
		}
		if tagged, _ := runMigration(t, storage...); tagged != 0 {
			t.Errorf("a second run tagged %d more", tagged)
		}
	})
	stage(t, "TheReleaseRefusesTheBucket", func(t *testing.T) {
		r.use(t)
		wantRefusedStart(t, tooNewForRelease, vmhost...)
	})
}

// testMigrationHappensOnce takes a data folder that berth up has migrated, and a copy of its bucket from before that.
func (e *estate) testMigrationHappensOnce(t *testing.T, r release, data, backup, settings string) {
	bucket := filepath.Join(data, "bucket")
	stage(t, "TheReleaseRefusesTheBucket", func(t *testing.T) {
		r.use(t)
		wantRefusedStart(t, tooNewForRelease, "up", "--data", data)
	})
	stage(t, "AnOldRecordIsRefused", func(t *testing.T) {
		routes := map[string]string{
			"tenants/default/sessions/" + e.shell + "/record": "/v1/sessions/" + e.shell,
			"tenants/default/snapshots/drafted/record":        "/v1/snapshots/drafted",
			"tenants/default/volumes/anns/record":             "/v1/volumes/anns",
			"tenants/default/templates/record":                "/v1/templates/app",
		}
		for key := range routes {
			old, err := os.ReadFile(filepath.Join(backup, key))
			Must(t, err)
			Must(t, os.WriteFile(filepath.Join(bucket, key), old, 0o600))
		}
		u := startUnseeded(t, data, "--config", settings)
		for key, route := range routes {
			u.Ask(t, u.Admin, "GET "+route, "").WantProblem(t, protocol.ErrSnapshotDamaged, key)
		}
		u.Interrupt(t)
		output, err := Berth(t, "migrate", "--data", data).CombinedOutput()
		if err == nil || !strings.Contains(string(output), "--force") {
			t.Errorf("a second migration gave %v: %s", err, output)
		}
	})
	stage(t, "AnOldBackupWaitsForTheMigration", func(t *testing.T) {
		Must(t, os.RemoveAll(bucket))
		Must(t, os.Rename(backup, bucket))
		wantRefusedStart(t, asksForMigration, "up", "--data", data)
		runMigration(t, "--data", data)
		u := startUnseeded(t, data, "--config", settings)
		e.checkAnswers(t, u.Site)
		e.checkShell(t, u.Site)
		e.checkFiles(t, u.Site)
		u.Interrupt(t)
	})
}

// checkLegacyIssuers starts gateways that trust two outside issuers, both of which sign the outsider's subject.
func (e *estate) checkLegacyIssuers(t *testing.T, c *Cluster) {
	settings := e.world.settings(t, firstIssuer, secondIssuer)
	for name, legacy := range map[string]string{
		"NoneIsNamed": "", "TheFirstIsNamed": firstIssuer, "TheSecondIsNamed": secondIssuer,
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := c.Gateway(t, "--config", settings, "BERTH_LEGACY_ISSUERS="+legacy)
			e.wantOwner(t, holding(t, s, s.Token(t, "--sub", outsider, "--scope", "sessions")))
			for _, issuer := range []string{firstIssuer, secondIssuer} {
				if issuer == legacy {
					e.wantOwner(t, signedInAs(t, s, issuer, outsider))
				} else {
					e.wantStranger(t, signedInAs(t, s, issuer, outsider))
				}
			}
		})
	}
}

// checkOldAgent wakes a session whose memory holds the release's agent, which cannot keep connections through a freeze.
func (e *estate) checkOldAgent(t *testing.T, s *Site) {
	b := Box{Site: s, ID: e.atWork}
	startStreamsApp(t, b)
	echo := forwardFlow(t, b)
	const interval = time.Second
	Must(t, Failure(s.Client.UpdateSession(Bounded(t), b.ID,
		protocol.UpdateRequest{CheckpointInterval: Duration(interval)})))
	b.Want(t, "echo written >note", "")
	written := time.Now()
	b.Want(t, "sleep 5", "") // several intervals
	echo.awaitProgress(t)
	if stored := s.Session(t, b.ID).StoredAt; stored.After(written) {
		t.Errorf("with a connection open, it was checkpointed at %s", stored)
	}
	echo.finish(t)
	s.AwaitStored(t, b.ID, written)
	s.OpenShell(t, b.ID, "other").Want("echo $(pgrep -c python3)", "1")

	restarted, err := s.Client.RestartSession(Bounded(t), b.ID)
	Must(t, err)
	if restarted.Reason != protocol.ReasonRestarted {
		t.Errorf("after a restart the session is %+v", restarted)
	}
	startStreamsApp(t, b)
	echo = forwardFlow(t, b)
	b.Want(t, "echo again >>note; cat note", "written\nagain")
	s.AwaitStored(t, b.ID, time.Now())
	echo.awaitProgress(t)
	echo.finish(t)
	s.Pause(t, b.ID)
}
