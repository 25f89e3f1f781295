package e2e

import (
	"net"
	"slices"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// Package fast has the rest. This is what takes a guest's own users, memory and kernel.
func TestSSHOutlastsAPause(t *testing.T) {
	b := sharedUp(t).NewBox(t, protocol.CreateRequest{Limits: protocol.Limits{OutputBytes: 1 << 20}})
	s := b.SSH(t)
	s.Want(t, `echo mine > mine; touch -d @1000000000 mine; scp -p mine root@$HOST:/etc/
		ssh root@$HOST id -un; ssh $HOST 'id -un; stat -c "%U %Y" /etc/mine'`, "root\nuser\nroot 1000000000")

	free, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	Must(t, free.Close())
	shell := s.Start(t, "exec ssh -tt -L "+free.Addr().String()+":localhost:8000 $HOST")
	shell.Type(t, "X=kept; python3 -m http.server -b 127.0.0.1 -d /etc 8000 &\r", "Serving HTTP")

	b.Pause(t, b.ID)
	s.Want(t, "curl -s --noproxy '*' http://"+free.Addr().String()+"/mine", "mine")
	b.Pause(t, b.ID)
	shell.Type(t, "echo $X$X\r", "keptkept")

	// In a fork a command is hung up on. A terminal goes on, and waits for no reader.
	command := s.Start(t, `ssh $HOST 'echo go; cat'`)
	command.Type(t, "", "go")
	shell.Type(t, "until [ -e forked ]; do sleep 0.1; done && seq 50000 && touch printed &\r", "[2]")
	forked, err := b.Client.Fork(Bounded(t), b.ID, protocol.ForkRequest{})
	Must(t, err)
	fork := Box{Site: b.Site, ID: forked.ID}
	fork.Want(t, "touch forked; until [ -e printed ]; do sleep 0.1; done; curl -s localhost:8000/mine", "mine")
	Eventually(t, "the fork lists no command of ssh's", func() bool {
		processes, err := b.Client.Processes(Bounded(t), fork.ID)
		Must(t, err)
		return !slices.ContainsFunc(processes, func(p protocol.Process) bool { return p.Command == "echo go; cat" })
	})
	Must(t, b.Client.DeleteSession(Bounded(t), fork.ID))
	command.Type(t, "still here\n", "still here")

	Must(t, Failure(b.Client.RestartSession(Bounded(t), b.ID)))
	shell.WantExit(t, 255)
}
