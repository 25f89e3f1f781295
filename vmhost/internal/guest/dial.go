package guest

import (
	"context"
	"net"
	"time"
)

// firstDialTimeout is how long the first attempt waits for the agent. Each later one waits twice as long.
const firstDialTimeout = 3 * time.Second

// Instance is what [Dial] needs of a runtime's instance.
type Instance interface {
	Dial(ctx context.Context) (net.Conn, error)
	Done() <-chan struct{}
	Err() error
}

// Dial opens a link to a running machine's agent. If the machine dies first, the error is its exit.
//
// An attempt that gets no answer is followed by a fresh one. A serial port that
// was hung up on in mid-write can stay stalled until it is hung up on again, and
// that must not pass for a hung guest, whose memory would be given up.
func Dial(ctx context.Context, m Instance, hello Hello) (*Link, error) {
	for attempts := 1; ; attempts++ {
		conn, err := m.Dial(ctx)
		if err != nil {
			return nil, err
		}
		attempt, cancel := context.WithTimeout(ctx, firstDialTimeout<<(attempts-1))
		link, err := Connect(attempt, conn, hello)
		unanswered := attempt.Err() != nil
		cancel()
		switch {
		case err == nil:
			link.Attempts = attempts
			return link, nil
		case ctx.Err() != nil:
			return nil, err
		case unanswered:
			continue
		}
		// A dying VMM closes its sockets a moment before it is seen to end.
		select {
		case <-m.Done():
			return nil, m.Err()
		case <-time.After(100 * time.Millisecond):
			return nil, err
		}
	}
}
