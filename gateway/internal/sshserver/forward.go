package sshserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/portconn"
)

// loopbackNames are what a client may call the guest itself.
var loopbackNames = []string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}

// forward carries one connection of -L, -D or -W to a port of the guest.
func (s *server) forward(ctx context.Context, opening ssh.NewChannel) {
	var to struct {
		Host       string
		Port       uint32
		Origin     string
		OriginPort uint32
	}
	if err := ssh.Unmarshal(opening.ExtraData(), &to); err != nil {
		s.reject(opening, ssh.ConnectionFailed, err)
		return
	}
	if !slices.Contains(loopbackNames, strings.ToLower(to.Host)) {
		s.reject(opening, ssh.Prohibited, fmt.Errorf("only the session's localhost can be reached, not %.80q", to.Host))
		return
	}
	port, err := s.Client.DialPort(ctx, s.Session, int(to.Port))
	if err != nil {
		s.reject(opening, ssh.ConnectionFailed, err)
		return
	}
	defer port.Close()
	channel, requests, err := opening.Accept()
	if err != nil {
		return
	}

	joined, stop := context.WithCancelCause(ctx)
	local := &forwarded{Channel: channel, drained: make(chan struct{})}
	var watching sync.WaitGroup
	watching.Go(func() {
		ssh.DiscardRequests(requests) // until the channel is closed
		select {
		case <-local.drained:
			stop(io.EOF)
		case <-joined.Done():
		}
	})
	err = portconn.Join(joined, local, port)
	// SSH cannot reset a connection, so this is all that tells a cut from an end.
	if _, cut := errors.AsType[*protocol.Problem](err); cut {
		s.note(fmt.Errorf("port %d: %w", to.Port, err))
	}
	stop(nil)
	watching.Wait()
}

// forwarded is a channel that tells when all that its client sent has been read.
type forwarded struct {
	ssh.Channel
	drained chan struct{}
	once    sync.Once
}

func (f *forwarded) Read(data []byte) (int, error) {
	n, err := f.Channel.Read(data)
	if err != nil {
		f.once.Do(func() { close(f.drained) })
	}
	return n, err
}
