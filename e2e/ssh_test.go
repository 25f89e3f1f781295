package e2e

import (
	"net"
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

	Must(t, Failure(b.Client.RestartSession(Bounded(t), b.ID)))
	shell.WantExit(t, 255)
}
