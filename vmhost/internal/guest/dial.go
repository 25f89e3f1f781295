package guest

import (
	"context"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/machine"
)

// Dial opens a link to a running machine's agent. If the machine dies first, the error is its exit.
func Dial(ctx context.Context, m machine.Machine, hello Hello) (*Link, error) {
	conn, err := m.Dial(ctx)
	if err != nil {
		return nil, err
	}
	link, err := Connect(ctx, conn, hello)
	if err != nil && ctx.Err() == nil {
		// A dying VMM closes its sockets a moment before it is seen to end.
		select {
		case <-m.Done():
			return nil, m.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
	return link, err
}
