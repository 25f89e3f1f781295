package guest

import (
	"context"
	"errors"
	"time"
)

// ErrHung means that the guest has stopped answering.
var ErrHung = errors.New("the guest stopped answering")

// Status asks the agent how busy the guest is. If no answer comes within
// patience it closes the link, which frees every caller that waits on it, and reports ErrHung.
func (l *Link) Status(ctx context.Context, patience time.Duration) (Status, error) {
	watchdog := time.AfterFunc(patience, l.Close)
	reply, err := l.Call(ctx, Request{Status: &Clock{Now: time.Now()}})
	switch {
	case !watchdog.Stop():
		return Status{}, ErrHung
	case err != nil:
		return Status{}, err
	case reply.Status == nil:
		return Status{}, ErrGarbled
	}
	return *reply.Status, nil
}
