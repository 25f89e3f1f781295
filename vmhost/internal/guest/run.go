package guest

import (
	"context"
	"encoding/json"
	"fmt"
)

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
