package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
)

const (
	maxChangeBytes   = 8 * protocol.MaxPathBytes // one line, with every byte of its path escaped
	maxStderrBytes   = 1024                      // kept to explain an ending
	watchKillTimeout = 30 * time.Second
)

// Watcher reports changes to files, across pauses and reconnects. Its process ends at Close, or soon after the
// socket. Close may be called during Next, but Next has one caller at a time.
type Watcher struct {
	socket *Socket
	watch  protocol.Watch

	mu         sync.Mutex // guards the next two, which Next alone may read without it
	attachment *Attachment
	closed     bool

	ready   bool
	unread  []byte
	midLine bool // a gap took the start of the next line
	stderr  []byte
	lapsed  bool // the host has ended the process, since this client was away for too long
	ended   error
}

// Watch returns once every later change will be reported. ctx bounds only this call.
func (s *Socket) Watch(ctx context.Context, watch protocol.Watch) (*Watcher, error) {
	w := &Watcher{socket: s, watch: watch}
	if err := w.start(ctx); err != nil {
		return nil, err
	}
	if _, err := w.Next(ctx); err != nil { // "ready"
		closeErr := w.Close()
		return nil, errors.Join(err, closeErr)
	}
	w.ready = true
	return w, nil
}

func (w *Watcher) start(ctx context.Context) error {
	request := protocol.ProcessRequest{Watch: &w.watch, Background: true, Pipe: NewPipe()}
	a, err := w.socket.Start(ctx, request, AttachOptions{})
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		a.Detach()
	}
	w.attachment = a
	w.unread, w.lapsed = nil, false
	return nil
}

func (w *Watcher) isClosed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.closed
}

// Next returns the next change. One whose Op is "overflow" stands for any that
// were missed. A ctx that ends loses nothing.
func (w *Watcher) Next(ctx context.Context) (protocol.FileChange, error) {
	var change protocol.FileChange
	for {
		if line, rest, whole := bytes.Cut(w.unread, []byte("\n")); whole {
			midLine := w.midLine
			w.unread = rest
			w.midLine = false
			if err := json.Unmarshal(line, &change); err == nil {
				if change.Op == "ready" && w.ready { // of a process that has taken a lapsed one's place
					change.Op = "overflow"
				}
				return change, nil
			}
			if !midLine {
				return change, fmt.Errorf("the watch printed %.80q, which is not a change", line)
			}
			continue
		}
		if len(w.unread) > maxChangeBytes {
			return change, protocol.ErrTooLarge.Errorf("the watch printed a line of over %d bytes", maxChangeBytes)
		}
		if w.ended != nil {
			return change, w.ended
		}
		if w.lapsed && w.isClosed() {
			return change, ErrClosed
		}
		if w.lapsed {
			if err := w.start(ctx); err != nil {
				return change, err
			}
		}
		switch event, err := w.attachment.Next(ctx); {
		case errors.Is(err, protocol.ErrProcessNotFound), event.Kind == EventExit && event.Process.Signal == "HUP":
			w.lapsed = true
		case err != nil:
			return change, err
		case event.Kind == EventExit:
			why := strings.TrimSpace(string(event.Process.Status) + " " + string(w.stderr))
			w.ended = protocol.ErrProcessEnded.Errorf("the watch ended: %q", why)
		case event.Stream == protocol.Stderr:
			w.stderr = append(w.stderr, event.Data[:min(len(event.Data), maxStderrBytes-len(w.stderr))]...)
		case event.Kind == EventGap:
			w.unread = nil
			w.midLine = true
			return protocol.FileChange{Op: "overflow"}, nil
		default:
			w.unread = append(w.unread, event.Data...)
		}
	}
}

// Close kills the watch's process.
func (w *Watcher) Close() error {
	w.mu.Lock()
	a := w.attachment
	w.closed = true
	w.mu.Unlock()
	a.Detach()
	if a.Process().Status != protocol.StatusRunning {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), watchKillTimeout)
	defer cancel()
	_, err := a.socket.client.KillProcess(ctx, a.socket.session, a.id)
	gone := errors.Is(err, protocol.ErrSessionDeleted) || errors.Is(err, protocol.ErrProcessNotFound)
	if gone || errors.Is(err, protocol.ErrProcessEnded) {
		return nil
	}
	return err
}
