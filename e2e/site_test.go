package e2e

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
)

func awaitUp(t testing.TB, d *Daemon, data string) *Up {
	t.Helper()
	link := d.Await(t, `(http://\S+/#token=\S+)\s`)
	url, _, _ := strings.Cut(link, "/#")
	return &Up{Site: NewSite(t, url, data), Daemon: d, Link: link}
}

// startUp runs a berth up for this test alone. A new data folder starts as a copy of the seed.
func startUp(t testing.TB, data string, args ...string) *Up {
	t.Helper()
	sow(t, data, args...)
	return startUnseeded(t, data, args...)
}

func startUnseeded(t testing.TB, data string, args ...string) *Up {
	t.Helper()
	return awaitUp(t, start(t, append([]string{"up", "--data", data, "--listen", "127.0.0.1:0"}, args...)...), data)
}

func sharedDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "berth-e2e-")
	Must(t, err)
	afterAll = append(afterAll, func() { _ = os.RemoveAll(dir) })
	return dir
}

var theSharedUp *Up

// sharedUp returns the berth up that tests share. It has the default settings,
// but that it also allows pages from http://*.localhost:7690 and http://localhost:7690.
// A process has its own and runs one test at a time, so its machines are the calling test's.
func sharedUp(t testing.TB) *Up {
	t.Helper()
	if theSharedUp == nil {
		data := sharedDir(t)
		sow(t, data)
		d := launch(t, "up", "--data", data, "--listen", "127.0.0.1:0",
			"BERTH_ALLOWED_ORIGINS=http://*.localhost:7690,http://localhost:7690")
		afterAll = append(afterAll, d.Kill)
		theSharedUp = awaitUp(t, d, data)
	}
	theSharedUp.ShowLogOnFailure(t)
	return theSharedUp
}

// holdPagePort keeps other workers from serving pages on port 7690 until the test ends.
func holdPagePort(t testing.TB) {
	for deadline := time.Now().Add(10 * Patience); ; time.Sleep(100 * time.Millisecond) {
		lock, err := net.Listen("unix", "@berth-e2e-port-7690")
		if err == nil {
			t.Cleanup(func() { _ = lock.Close() })
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// The clusters of one process share their keys and their bucket, which starts as a copy of the seed's.
var sharedBucket, sharedKeys string

func newCluster(t testing.TB) *Cluster {
	t.Helper()
	if sharedBucket == "" {
		sharedKeys = sharedDir(t)
		copySeedKey(t, sharedKeys)
		sharedBucket = s3.URLOfCopy(t, filepath.Join(seed(t), "bucket"))
	}
	return &Cluster{Redis: servers.Redis(t), Bucket: sharedBucket, Keys: sharedKeys, Start: start}
}
