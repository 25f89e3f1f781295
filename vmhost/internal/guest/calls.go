package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// ErrHung means that the guest has stopped answering.
var ErrHung = errors.New("the guest stopped answering")

// Status asks the agent how busy the guest is. If no answer comes within
// timeout it closes the link, which frees every caller that waits on it, and reports ErrHung.
func (l *Link) Status(ctx context.Context, timeout time.Duration) (Status, error) {
	watchdog := time.AfterFunc(timeout, l.Close)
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

// Run starts a process of Berth's own, and returns how it ended and its
// output, both streams together. The output must fit in one TerminalWindow.
func (l *Link) Run(ctx context.Context, start Start) (output []byte, exit Exit, err error) {
	if _, err := l.Call(ctx, Request{Start: &start}); err != nil {
		return nil, exit, err
	}
	stream, err := l.Open(Request{Follow: &Follow{Key: start.Key}})
	if err != nil {
		return nil, exit, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	for len(output) < TerminalWindow {
		m, err := stream.Receive()
		if err != nil {
			return output, exit, cause(ctx, err)
		}
		if m.Kind == KindExit {
			if err := json.Unmarshal(m.Data, &exit); err != nil {
				return output, exit, ErrGarbled
			}
			return output, exit, stream.Send(Message{Kind: KindForget})
		}
		output = append(output, m.Data...)
	}
	return output, exit, fmt.Errorf("the process wrote more than %d bytes", TerminalWindow)
}
