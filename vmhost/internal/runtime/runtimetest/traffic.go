//go:build linux

package runtimetest

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// linkComesBack pauses while both directions of the link are full, so that
// frames are torn, and wants every byte back from cat exactly once.
func (e *exam) linkComesBack(t *testing.T) {
	const rounds, perRound = 8, 300 << 10
	sent := make([]byte, rounds*perRound+guest.InputWindow)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	c := e.start(t, nil)
	cat := c.command("exec cat")
	cat.Stdin = true
	_, err := c.link.Call(t.Context(), guest.Request{Start: &cat})
	must(t, err)

	var echoed []byte
	for round := 1; round <= rounds; round++ {
		at := [2]int64{int64(len(echoed))}
		stream, err := c.link.Open(guest.Request{Follow: &guest.Follow{Key: cat.Key, Offsets: at, Acked: at}})
		must(t, err)
		progress := make(chan int, 1024)
		progress <- len(echoed)
		var sender sync.WaitGroup
		sender.Go(func() { feed(stream, sent, progress) })

		ctx, cancel := c.bounded()
		stop := context.AfterFunc(ctx, c.link.Close)
		for len(echoed) < round*perRound && err == nil {
			var m guest.Message
			m, err = stream.Receive()
			if m.Kind == guest.KindOutput {
				if m.Offset != int64(len(echoed)) {
					t.Errorf("got offset %d after %d bytes", m.Offset, len(echoed))
				}
				echoed = append(echoed, m.Data...)
				progress <- len(echoed)
			}
		}
		stop()
		cancel()
		close(progress)
		c.link.Close()
		sender.Wait()
		must(t, err)
		c.pauseAndWake()
	}
	if !bytes.HasPrefix(sent, echoed) {
		t.Error("cat returned other bytes than it was sent")
	}
}

// feed keeps a window of data ahead of what has come back, until the link fails.
func feed(stream *guest.Stream, data []byte, echoed <-chan int) {
	next := 0
	for back := range echoed {
		_ = stream.Send(guest.Message{Kind: guest.KindOutputAck, Offset: int64(back)})
		for next = max(next, back); next < min(back+guest.InputWindow, len(data)); {
			part := data[next:min(next+guest.MaxData, len(data))]
			_ = stream.Send(guest.Message{Kind: guest.KindInput, Offset: int64(next), Data: part})
			next += len(part)
		}
	}
}
