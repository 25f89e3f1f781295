package envd

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/protocol"
)

const (
	// longestQuiet is how long a stream goes without a message, unless its client asks for less.
	longestQuiet = 30 * time.Second
	// closeTimeout is how long a client has to take the rest of a stream that has been ended for it.
	closeTimeout = 2 * time.Second
)

// follow gives each the output of an attachment, and an empty event whenever a keepalive is due.
// It returns the process once that has ended in a sandbox that goes on.
func (c *call) follow(
	ctx context.Context, attachment *backend.Attachment, each func(backend.Event) error,
) (*protocol.Process, error) {
	defer c.boundWritesAfter(attachment.Context())()
	keepalive := time.NewTicker(c.keepaliveInterval())
	defer keepalive.Stop()
	for {
		event, err := attachment.Next(keepalive.C)
		switch {
		case err != nil:
			return nil, err
		case event.Exit != nil:
			return event.Exit, c.checkOutlived(ctx, event.Exit)
		case event.Session == nil:
			if err := each(event); err != nil {
				return nil, err
			}
		case event.Session.State == protocol.StatePaused && access.Paused(event.Session):
			return nil, errPaused
		}
	}
}

func (c *call) keepaliveInterval() time.Duration {
	seconds, err := strconv.ParseUint(c.echo.Request().Header.Get("Keepalive-Ping-Interval"), 10, 16)
	if err != nil || seconds == 0 {
		return longestQuiet
	}
	return min(time.Duration(seconds)*time.Second, longestQuiet)
}

// boundWritesAfter frees a stream from a client that does not read, once ctx has ended. Until then such a client
// only holds its command up: the blocking SDK reads nothing of one in the background unless it is asked to.
func (c *call) boundWritesAfter(ctx context.Context) (stop func()) {
	control := http.NewResponseController(c.echo.Response().Writer)
	done := make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		defer close(done)
		_ = control.SetWriteDeadline(time.Now().Add(closeTimeout)) // our server supports it
	})
	return func() {
		if !cancel() {
			<-done
		}
	}
}

// checkOutlived returns an error for a process that ended because its machine did.
func (c *call) checkOutlived(ctx context.Context, ended *protocol.Process) error {
	if ended.ExitCode != nil || ended.Signal != "" {
		return nil
	}
	session, err := c.Caller.Session(ctx, c.Session.ID)
	switch {
	case err != nil:
		return err
	case session.State == protocol.StateTerminated:
		return errEnded
	case ended.Status == protocol.StatusLost:
		return protocol.ErrInterrupted.Errorf("the process was lost with the sandbox's machine (%s)", session.Reason)
	}
	return nil
}
