package e2e

import (
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestAModeGoesBackAsItCame(t *testing.T) {
	b := sharedUp(t).NewBox(t, protocol.CreateRequest{})
	for _, mode := range []string{"0", "644", "4755", "2750", "1777"} {
		b.Want(t, "rm -f first && touch first && chmod "+mode+" first", "")
		info, err := b.Client.StatFile(Bounded(t), b.ID, "first")
		Must(t, err)
		same := client.WithMode(info.FileMode())
		Must(t, b.Put(t, "first", "again", same))
		Must(t, b.Put(t, "file"+mode, "new", same))
		Must(t, Failure(b.Client.MakeFolder(Bounded(t), b.ID, "folder"+mode, same)))
		b.Want(t, "stat -c %a first file"+mode+" folder"+mode, mode+"\n"+mode+"\n"+mode)
	}
}
