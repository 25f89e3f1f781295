package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// A machine is frozen only with its byte stream closed. A hold lets the link outlast that. The host sends a
// recordHold, and queues what it writes from then on. The agent answers with a frameHeld, and writes no more. So
// nothing is on its way when the stream closes. On a new stream a recordResume lets both go on, whereas a
// recordOpen, which is what a restored copy of the machine gets, ends the held link.

// firstHoldingVersion is the first [Version] whose links can be held.
const firstHoldingVersion = 2

// CanHold reports whether the agent knows of holds.
func (l *Link) CanHold() bool { return l.AgentVersion >= firstHoldingVersion }

// Hold closes the byte stream and keeps the link, whose streams wait for [Link.Resume]. A failure ends the link.
func (l *Link) Hold(ctx context.Context) error {
	defer context.AfterFunc(ctx, l.Close)()
	if err := l.port.askToHold(); err != nil {
		l.Close()
		return cause(ctx, fmt.Errorf("%w: %w", ErrLinkLost, err))
	}
	select {
	case <-l.port.held:
		l.clock.stop()
		return nil
	case <-l.done:
		return cause(ctx, ErrLinkLost)
	}
}

// Resume carries a held link on over a new byte stream, once the machine runs again. A failure ends the link.
func (l *Link) Resume(ctx context.Context, m Instance) (err error) {
	defer context.AfterFunc(ctx, l.Close)()
	defer func() {
		if err != nil {
			l.Close()
			err = cause(ctx, fmt.Errorf("%w: %w", ErrLinkLost, err))
		}
	}()
	l.clock.start()
	conn, err := m.Dial(ctx)
	if err != nil {
		return err
	}
	if err := l.port.replace(conn); err != nil {
		return err
	}
	incoming, err := handshake(conn, recordResume)
	if err != nil {
		return err
	}
	var answer [1]byte
	if _, err := io.ReadFull(incoming, answer[:]); err != nil {
		return err
	}
	if answer[0] != resumeAccepted {
		return errors.New("the agent holds no link")
	}
	return l.port.resume(incoming)
}

// Watchdog calls expire after timeout, unless cancel comes first and reports true. Time on hold does not count.
func (l *Link) Watchdog(timeout time.Duration, expire func()) (cancel func() bool) {
	return l.clock.after(timeout, expire)
}

// Within returns a context that ends with the cause after timeout, as [Link.Watchdog] counts it.
func (l *Link) Within(ctx context.Context, timeout time.Duration, cause error) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := l.Watchdog(timeout, func() { cancel(cause) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
