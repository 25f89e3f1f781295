package e2e

import (
	"os"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestWhatAProgramHasOpenOutlastsAPause(t *testing.T) {
	b := sharedUp(t).NewBox(t, protocol.CreateRequest{})
	script, err := os.ReadFile("testdata/hold_open.py")
	Must(t, err)
	Must(t, b.Put(t, "hold_open.py", string(script)))
	holder := b.Begin(t, Job{Argv: []string{"python3", "hold_open.py"}, Stdin: true})
	b.AwaitOutput(t, holder, "ready")
	for range 2 {
		b.Pause(t, b.ID)
		b.Want(t, "flock -n lock true || echo locked", "locked")
	}
	Must(t, b.Client.WriteStdin(Bounded(t), b.ID, holder, []byte("\n"), client.StdinOptions{}))
	const want = "ready\ntcp unread later\ntcp6 unread later\nunix unread later\nudp polled\ndeleted Mapped\n"
	if result := b.Wait(t, holder); result.Stdout != want {
		t.Errorf("it printed %q and %q", result.Stdout, result.Stderr)
	}
}
