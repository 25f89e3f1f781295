// Package fast tests gateways, vmhosts and agents together in this one process, over the test runtime and with no
// VM. A test belongs here unless it needs a guest's kernel, root, memory or network, a server that can be killed,
// or the built binary. Each has servers of its own, and runs beside the others.
package fast

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/gateway/gatewaytest"
	"github.com/berth-sh/berth/vmhost/testruntime"
)

var s3 servers.S3Server

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "berth" {
		os.Exit(gatewaytest.RunClient())
	}
	os.Exit(testruntime.Main(func() int {
		defer s3.Stop()
		folder, err := os.MkdirTemp("", "berth-fast-")
		if err == nil {
			defer os.RemoveAll(folder)
			err = standInForBerth(filepath.Join(folder, "berth"))
		}
		if err != nil {
			fmt.Println(err)
			return 1
		}
		return m.Run()
	}))
}

// standInForBerth has the harness run this program for the client verbs, through a link at path.
func standInForBerth(path string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.Symlink(self, path); err != nil {
		return err
	}
	// The race detector would otherwise wait a second at the end of each verb.
	if err := os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0"); err != nil {
		return err
	}
	return os.Setenv("BERTH_TEST_BINARY", path)
}
