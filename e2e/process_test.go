// Package e2e drives the built berth binary on real guests, with real Redis, S3 and Chromium. The guests are
// gVisor's unless BERTH_TEST_DRIVER says otherwise. A test that needs neither belongs in package fast.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/queue"
	"github.com/berth-sh/berth/e2e/servers"
)

var (
	s3 servers.S3Server
	// afterAll undoes what tests share.
	afterAll []func()
)

func TestMain(m *testing.M) {
	if os.Getenv("BERTH_TEST_SLOW") != "" {
		Patience = 15 * time.Minute
	}
	code := queue.Run(m)
	for _, undo := range slices.Backward(afterAll) {
		undo()
	}
	s3.Stop()
	if err := publishReport(); err != nil {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

// launch starts a daemon that the caller stops.
func launch(t testing.TB, args ...string) *Daemon {
	t.Helper()
	return launchCommand(t, Berth(t, args...))
}

func launchCommand(t testing.TB, cmd *exec.Cmd) *Daemon {
	t.Helper()
	d := &Daemon{
		Verb: cmd.Args[1], Cmd: cmd, Ended: make(chan struct{}),
		AskToStop: func() { _ = cmd.Process.Signal(os.Interrupt) },
		Machines:  func() []int { return machinesOf(cmd.Process.Pid) },
	}
	cmd.Stdout, cmd.Stderr = &d.Log, &d.Log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started := make(chan error)
	go func() {
		// The daemon dies with the thread that starts it, and a bare machine ends whichever thread it is given.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- cmd.Start()
		d.Failure = cmd.Wait()
		close(d.Ended)
	}()
	Must(t, <-started)
	return d
}

// start starts a daemon that ends with the test, and shows its log if the test fails.
func start(t testing.TB, args ...string) *Daemon {
	t.Helper()
	d := launch(t, args...)
	d.ShowLogOnFailure(t)
	t.Cleanup(d.Kill)
	return d
}
