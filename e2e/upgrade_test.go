//go:build upgrade

package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
)

var releaseCommits = flag.String("releases", "", "the commits that make has built under .tools/releases")

// The first session of an old template waits while today's agent boots it.
func init() { Patience = 5 * time.Minute }

// release is a released commit's tree, as deploy/upgrade.sh has built it.
type release struct{ commit, tree string }

func releases(t *testing.T) []release {
	var all []release
	for commit := range strings.FieldsSeq(*releaseCommits) {
		tree, err := filepath.Abs(filepath.Join("../.tools/releases", commit))
		Must(t, err)
		all = append(all, release{commit, tree})
	}
	return all
}

func forEachRelease(t *testing.T, test func(*testing.T, release)) {
	t.Setenv("CI", "true") // so that a missing program fails the test, and skips nothing
	UseDriver(t, DefaultDriver)
	all := releases(t)
	if len(all) == 0 {
		t.Fatal("no release is named: run make test-upgrade")
	}
	for _, r := range all {
		t.Run(r.commit, func(t *testing.T) { test(t, r) })
	}
}

func (r release) path(name string) string { return filepath.Join(r.tree, name) }

// use makes the release's berth the one that the helpers run, until the test ends.
func (r release) use(t *testing.T) { t.Setenv("BERTH_TEST_BINARY", r.path("bin/berth")) }

func TestUpgradeOfOneComputer(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		data, w := t.TempDir(), newWorld(t)
		settings := w.settings(t, firstIssuer)
		var stored *estate
		stage(t, "TheReleaseStores", func(t *testing.T) {
			r.use(t)
			u := startUnseeded(t, data, "--config", settings)
			stored = storeEstate(t, u.Site, w)
			u.Interrupt(t)
		})
		backup := filepath.Join(t.TempDir(), "bucket")
		Must(t, os.CopyFS(backup, os.DirFS(filepath.Join(data, "bucket"))))
		stage(t, "TodayOpens", func(t *testing.T) {
			u := startUnseeded(t, data, "--config", settings)
			stored.checkAll(t, u.Site)
			stored.checkCopies(t, u.Site)
			if r.commit == firstRelease {
				t.Run("AnOldAgentHasNoConnectionCut", func(t *testing.T) { stored.checkOldAgent(t, u.Site) })
			}
			u.Interrupt(t)
		})
		stage(t, "CollectionLosesNothing", func(t *testing.T) {
			u := startUnseeded(t, data, "--config", settings, eagerCollection)
			awaitCollection(t, u.Site, u.Daemon)
			stored.checkContents(t, u.Site)
			t.Run("Snapshot", func(t *testing.T) { stored.checkSnapshot(t, u.Site) })
			u.Interrupt(t)
		})
		if r.commit == firstRelease {
			stored.testMigrationHappensOnce(t, r, data, backup, settings)
		}
	})
}

func TestUpgradeOfACluster(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		c, w := newEmptyCluster(t), newWorld(t)
		settings := w.settings(t, firstIssuer)
		var stored *estate
		stage(t, "TheReleaseStores", func(t *testing.T) {
			r.use(t)
			s, gateway := c.Gateway(t, "--config", settings)
			host := c.VMHost(t, "old", "--config", settings)
			stored = storeEstate(t, s, w)
			host.Interrupt(t)
			gateway.Interrupt(t)
		})
		if r.commit == firstRelease {
			testClusterMigration(t, r, c)
		}
		stage(t, "TodayOpens", func(t *testing.T) {
			s, _ := c.Gateway(t, "--config", settings)
			host := c.VMHost(t, "new", "--config", settings)
			stored.checkAll(t, s)
			t.Run("EmulatedCopiesNeedConsent", func(t *testing.T) { stored.checkConsent(t, s) })
			if r.commit == firstRelease {
				t.Run("SeveralIssuers", func(t *testing.T) { stored.checkLegacyIssuers(t, c) })
			}
			host.Interrupt(t)
		})
		stage(t, "CollectionLosesNothing", func(t *testing.T) {
			s, _ := c.Gateway(t, "--config", settings)
			// With an empty cache, nothing can stand in for what the bucket has lost.
			args := []string{"--config", settings, eagerCollection, "BERTH_CACHE=" + t.TempDir()}
			if stored.emulated {
				args = append(args, "BERTH_ACCELERATOR=emulated")
			}
			host := c.VMHost(t, "collector", args...)
			awaitCollection(t, s, host)
			stored.checkContents(t, s)
			stored.checkCopies(t, s)
			host.Interrupt(t)
		})
	})
}

// newEmptyCluster is newCluster with a bucket and keys that today's build has never touched.
func newEmptyCluster(t *testing.T) *Cluster {
	bucketBefore, keysBefore := sharedBucket, sharedKeys
	t.Cleanup(func() { sharedBucket, sharedKeys = bucketBefore, keysBefore })
	sharedBucket, sharedKeys = servers.S3(t), t.TempDir()
	return newCluster(t)
}
