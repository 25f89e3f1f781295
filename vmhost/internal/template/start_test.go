//go:build linux

package template

import (
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// failingGuest ends the start command with code 4, and is never ready.
func failingGuest(r guest.Request, s *guest.Stream) {
	switch {
	case r.Follow != nil:
		exit := guest.Exit{Code: 1}
		if r.Follow.Key == guest.TemplateStartKey {
			_ = s.Send(guest.Message{Kind: guest.KindOutput + 1, Data: []byte("no such database\n")})
			exit.Code = 4
		}
		_ = s.SendJSON(guest.KindExit, exit)
		_, _ = s.Receive()
	default:
		_ = s.SendJSON(guest.KindJSON, guest.Reply{Version: guest.Version})
	}
}

func TestAStartCommandThatFailsSaysHow(t *testing.T) {
	near, far := net.Pipe()
	var serving sync.WaitGroup
	defer serving.Wait()
	defer far.Close()
	serving.Go(func() { _ = guest.Serve(far, failingGuest) })
	link, err := guest.Connect(t.Context(), near, guest.Hello{})
	must(t, err)
	defer link.Close()
	err = start(t.Context(), link, protocol.StartCommand{Command: "serve", Ready: "false"})
	if !errors.Is(err, protocol.ErrBuildFailed) ||
		!strings.Contains(err.Error(), `ended with code 4; its output ended: "no such database"`) {
		t.Errorf("got %v", err)
	}
}
