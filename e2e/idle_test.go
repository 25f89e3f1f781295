package e2e

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestIdleRule(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})
	sh := u.openShell(t, id, "main")
	change := func(request protocol.UpdateRequest) {
		_, err := u.client.UpdateSession(bounded(t), id, request)
		must(t, err)
	}
	begin := func(request protocol.ProcessRequest) {
		_, err := u.client.StartProcess(bounded(t), id, request)
		must(t, err)
	}
	// heldBy waits until nothing else keeps the session awake, and it must not sleep meanwhile.
	heldBy := func(kind, process string) {
		t.Helper()
		change(protocol.UpdateRequest{IdleTimeout: duration(patience / 45)})
		eventually(t, "only the "+kind+" holds the session", func() bool {
			session := u.session(t, id)
			if session.State != protocol.StateRunning {
				t.Fatalf("in spite of the %s, the session is %s", kind, session.State)
			}
			return slices.EqualFunc(session.AwakeFor, []string{kind}, func(h protocol.Hold, kind string) bool { return h.Kind == kind && h.Process == process })
		})
	}
	stayAwake := func() { change(protocol.UpdateRequest{IdleTimeout: duration(0)}) }

	begin(protocol.ProcessRequest{ID: "build", Command: "sleep 9999"})
	heldBy("command", "build")
	stayAwake()
	_, err := u.client.KillProcess(bounded(t), id, "build")
	must(t, err)

	sh.run("(while :; do :; done) & true")
	heldBy("cpu", "")
	stayAwake()
	sh.run("kill %1; wait")

	begin(protocol.ProcessRequest{ID: "server", Command: "echo listening; sleep 9999", Background: true})
	sh.send("echo editing-$((1+1)); sleep 9999\r")
	sh.expect("editing-2")
	heldBy("job", "main")

	// From here on there is only what neither holds nor wakes.
	look := func() {
		output, err := u.client.Output(bounded(t), id, "server", client.OutputOptions{})
		must(t, err)
		defer output.Close()
		if text, err := io.ReadAll(output); err != nil || string(text) != "listening\n" {
			t.Fatalf("the stored output is %q: %v", text, err)
		}
		_, err = u.client.Processes(bounded(t), id)
		must(t, err)
		viewer := u.openShell(t, id, "main")
		_, err = viewer.attachment.Next(bounded(t))
		must(t, err)
		must(t, viewer.socket.Close())
		u.cli(t, "ls")
	}
	change(protocol.UpdateRequest{JobTimeout: duration(time.Second)})
	eventually(t, "the session sleeps", func() bool {
		look()
		return u.session(t, id).State == protocol.StatePaused
	})
	asleep := u.session(t, id)
	for range 3 {
		look()
		wantMachines(t, 0, u.daemon)
	}
	if got := u.session(t, id); got.State != protocol.StatePaused || got.Reason != protocol.ReasonIdle || !got.StoredAt.Equal(asleep.StoredAt) {
		t.Errorf("looking at the session left it %+v", got)
	}
	stayAwake()
	sh.send("\x03")
	sh.expect(`\$ `)
	sh.want("echo awake", "awake")
	sh.wantSameSocket()
}
