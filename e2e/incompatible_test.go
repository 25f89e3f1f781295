package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

// olderRuntime returns the setting for a runtime that calls itself another version, and a part of that version.
func olderRuntime(t *testing.T) (setting, version string) {
	if Driver() == GVisor {
		return "BERTH_GVISOR=" + restampedGVisor(t, "u"), `"u`
	}
	const wrapper = `#!/bin/sh
if [ "$1" = -version ]; then echo "QEMU emulator version 6.99.0"; else exec '%s' "$@"; fi
`
	// QEMU runs as a user of its own, who must be able to read the script.
	dir := sharedDir(t)
	Must(t, os.Chmod(dir, 0o755))
	path := filepath.Join(dir, "qemu-system-x86_64")
	Must(t, os.WriteFile(path, fmt.Appendf(nil, wrapper, servers.Require(t, "qemu-system-x86_64")), 0o755))
	return "BERTH_QEMU=" + path, "6.99"
}

func TestARuntimeUpgradeStrandsNobody(t *testing.T) {
	if Driver() == Firecracker {
		UseDriver(t, EmulatedQEMU) // whose version a script can change
	}
	OnBothRuntimes(t, func(t *testing.T) {
		data := t.TempDir()
		older, version := olderRuntime(t)
		u := startUp(t, data, older)
		usual, waiting := newLedger(t, u.Site, ""), newLedger(t, u.Site, "")
		update(t, waiting.Box, protocol.UpdateRequest{OnIncompatible: protocol.OnIncompatibleWait})
		for _, l := range []*ledger{usual, waiting} {
			l.save(t)
			u.OpenShell(t, l.ID, "main").Run("STATE=older")
			u.Pause(t, l.ID)
		}
		before := u.Session(t, usual.ID)
		restartWith := func(settings ...string) {
			u.Interrupt(t)
			u = startUp(t, data, settings...)
			usual.Site, waiting.Site = u.Site, u.Site
		}
		use := func(t *testing.T, l *ledger) error {
			return Failure(u.Client.StartProcess(Bounded(t), l.ID, Job{Command: "true"}))
		}

		restartWith()
		stage(t, "at first it waits for a host that can load it", func(t *testing.T) {
			WantCode(t, use(t, usual), protocol.ErrSnapshotMismatch, version)
			u.WantStillAsleep(t, usual.ID)
		})

		restartWith("BERTH_INCOMPATIBLE_WAIT=1s")
		var kept string
		stage(t, "then its next use boots its files, and says so", func(t *testing.T) {
			Eventually(t, "it can be used", func() bool {
				err := use(t, usual)
				if !errors.Is(err, protocol.ErrSnapshotMismatch) {
					Must(t, err)
				}
				return err == nil
			})
			usual.wantBooted(t, before, protocol.ReasonIncompatible)
			booted := u.Session(t, usual.ID)
			kept = booted.KeptSnapshot
			if booted.Detail == "" || kept == "" {
				t.Fatalf("the session shows %+v", booted)
			}
		})
		t.Run("on_incompatible wait opts out, until a restart", func(t *testing.T) {
			WantCode(t, use(t, waiting), protocol.ErrSnapshotMismatch, version)
			u.WantStillAsleep(t, waiting.ID)
			Must(t, Failure(u.Client.RestartSession(Bounded(t), waiting.ID)))
			waiting.wantBooted(t, before, protocol.ReasonRestarted)
		})

		restartWith(older)
		t.Run("the older runtime finds the processes in the kept snapshot", func(t *testing.T) {
			b := u.NewBox(t, protocol.CreateRequest{Snapshot: kept})
			u.OpenShell(t, b.ID, "main").Want("echo $STATE", "older")
			usual.wantFilesIn(t, b)
		})
	})
}
