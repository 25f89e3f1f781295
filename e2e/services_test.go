package e2e

import (
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// countedService prints which run it is, and leaves a child that would hold the lock.
const countedService = `exec 9>lock; flock -n 9 || exit; echo >>runs; sync
	echo "run $(wc -l <runs)"; sleep 1000 & wait`

func TestServicesOutlastTheirMachineAndTheirHost(t *testing.T) {
	data := t.TempDir()
	first := startUp(t, data)
	b := first.LastingBox(t, NoCheckpoints())
	b.Begin(t, Job{ID: "web", Command: "echo $$ >pid; " + countedService, Restart: protocol.RestartAlways})
	b.AwaitOutput(t, "web", "run 1\n")
	b.Want(t, "kill -9 $(cat pid)", "")
	b.AwaitOutput(t, "web", "run 1\nrun 2\n")

	fork := Box{Site: first.Site, ID: first.CLI(t, "fork", b.ID)}
	fork.Want(t, "kill -9 $(cat pid)", "")
	fork.AwaitOutput(t, "web", "run 2\nrun 3\n")
	first.CLI(t, "rm", fork.ID)

	b.Begin(t, Job{Command: "sudo reboot", Background: true})
	b.AwaitReason(t, b.ID, protocol.ReasonRestarted)
	b.AwaitOutput(t, "web", "run 2\nrun 3\n")

	// Nothing but these answers says that the bucket knows of either.
	b.Begin(t, Job{ID: "last", Command: "echo up; exec sleep 1000", Restart: protocol.RestartOnFailure})
	b.Begin(t, Job{ID: "stopped", Command: "sleep 1000", Restart: protocol.RestartAlways})
	b.AwaitOutput(t, "last", "up\n")
	first.CLI(t, "kill", b.ID, "stopped")
	killHost(t, first.Daemon)
	second := startUp(t, data, "--listen", strings.TrimPrefix(first.URL, "http://"))
	second.CLI(t, "resume", b.ID)
	b.AwaitOutput(t, "web", "run 3\nrun 4\n")
	b.AwaitOutput(t, "last", "up\nup\n")
	if status := b.Wait(t, "stopped").Status; status != protocol.StatusKilled {
		t.Errorf("the service that was killed is %s", status)
	}
	second.CLI(t, "rm", b.ID)
}
