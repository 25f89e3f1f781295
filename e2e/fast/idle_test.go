package fast

import (
	"io"
	"slices"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestIdleRule(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})
	sh := u.OpenShell(t, id, "main")
	change := func(request protocol.UpdateRequest) {
		_, err := u.Client.UpdateSession(Bounded(t), id, request)
		Must(t, err)
	}
	begin := func(request protocol.ProcessRequest) {
		_, err := u.Client.StartProcess(Bounded(t), id, request)
		Must(t, err)
	}
	// heldBy waits until nothing else keeps the session awake, and it must not sleep meanwhile.
	heldBy := func(kind, process string) {
		t.Helper()
		change(protocol.UpdateRequest{IdleTimeout: Duration(Patience / 45)})
		Eventually(t, "only the "+kind+" holds the session", func() bool {
			session := u.Session(t, id)
			if session.State != protocol.StateRunning {
				t.Fatalf("in spite of the %s, the session is %s", kind, session.State)
			}
			return slices.EqualFunc(session.AwakeFor, []string{kind}, func(h protocol.Hold, kind string) bool {
				return h.Kind == kind && h.Process == process
			})
		})
	}
	stayAwake := func() { change(protocol.UpdateRequest{IdleTimeout: Duration(0)}) }

	begin(protocol.ProcessRequest{ID: "build", Command: "sleep 9999"})
	heldBy("command", "build")
	stayAwake()
	_, err := u.Client.KillProcess(Bounded(t), id, "build")
	Must(t, err)

	sh.Run("(while :; do :; done) & true")
	heldBy("cpu", "")
	stayAwake()
	sh.Run("kill %1; wait")

	begin(protocol.ProcessRequest{ID: "server", Command: "echo listening; sleep 9999", Background: true})
	sh.Send("echo editing-$((1+1)); sleep 9999\r")
	sh.Expect("editing-2")
	heldBy("job", "main")

	// From here on there is only what neither holds nor wakes.
	look := func() {
		output, err := u.Client.Output(Bounded(t), id, "server", client.OutputOptions{})
		Must(t, err)
		defer output.Close()
		if text, err := io.ReadAll(output); err != nil || string(text) != "listening\n" {
			t.Fatalf("the stored output is %q: %v", text, err)
		}
		_, err = u.Client.Processes(Bounded(t), id)
		Must(t, err)
		viewer := u.OpenShell(t, id, "main")
		_, err = viewer.Attachment.Next(Bounded(t))
		Must(t, err)
		Must(t, viewer.Socket.Close())
		u.CLI(t, "ls")
	}
	change(protocol.UpdateRequest{JobTimeout: Duration(time.Second)})
	Eventually(t, "the session sleeps", func() bool {
		look()
		return u.Session(t, id).State == protocol.StatePaused
	})
	asleep := u.Session(t, id)
	for range 3 {
		look()
		WantMachines(t, 0, u.Daemon)
	}
	got := u.Session(t, id)
	if got.State != protocol.StatePaused || got.Reason != protocol.ReasonIdle || !got.StoredAt.Equal(asleep.StoredAt) {
		t.Errorf("looking at the session left it %+v", got)
	}
	stayAwake()
	sh.Send("\x03")
	sh.Expect(`\$ `)
	sh.Want("echo awake", "awake")
	sh.WantSameSocket()
}
