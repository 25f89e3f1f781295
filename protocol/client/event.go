package client

import (
	"bytes"
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// EventKind says which fields of an [Event] are set.
type EventKind string

// The kinds of event.
const (
	// EventOutput is Data, which starts at Offset in Stream.
	EventOutput EventKind = "output"
	// EventScreen is Data, a repaint that stands for all of stdout before Offset.
	EventScreen EventKind = "screen"
	// EventSize says that the terminal has Size from here on.
	EventSize EventKind = "size"
	// EventGap says that Missed bytes of Stream are gone. It goes on at Offset.
	EventGap EventKind = "gap"
	// EventExit is the ended Process. It follows the last byte of output.
	EventExit EventKind = "exit"
)

// Event is one thing that happened to a process. The caller owns Data.
type Event struct {
	Kind    EventKind
	Stream  protocol.Stream
	Offset  int64
	Data    []byte
	Missed  int64
	Size    protocol.Size
	Process *protocol.Process
}

// eventQueue holds what the caller has yet to read. Credit bounds its output.
// Other events cost none, so they are merged: it keeps one screen, and between
// two pieces of output one size and one gap for each stream.
type eventQueue struct {
	events      []Event
	outputBytes int64
}

func (q *eventQueue) push(e Event) {
	switch e.Kind {
	case EventOutput:
		q.outputBytes += int64(len(e.Data))
		if n := len(q.events); n > 0 {
			last := &q.events[n-1]
			fits := len(last.Data)+len(e.Data) <= protocol.MaxDataBytes
			if last.Kind == EventOutput && last.Stream == e.Stream && fits {
				last.Data = append(last.Data, e.Data...)
				return
			}
		}
		e.Data = bytes.Clone(e.Data)
	case EventScreen:
		q.events = slices.DeleteFunc(q.events, func(old Event) bool { return old.Kind == EventScreen })
	case EventSize, EventGap:
		for i, old := range slices.Backward(q.events) {
			// A screen is drawn for the size before it.
			if old.Kind == EventOutput || old.Kind == EventScreen && e.Kind == EventSize {
				break
			}
			if old.Kind == e.Kind && old.Stream == e.Stream {
				e.Missed += old.Missed
				q.events = slices.Delete(q.events, i, i+1)
				break
			}
		}
	}
	q.events = append(q.events, e)
	if e.Kind == EventScreen {
		q.dropStaleSizes()
	}
}

// dropStaleSizes keeps only the last of the sizes that lead up to the newest event.
func (q *eventQueue) dropStaleSizes() {
	seen := false
	for i := len(q.events) - 1; i >= 0 && q.events[i].Kind != EventOutput; i-- {
		if q.events[i].Kind == EventSize {
			if seen {
				q.events = slices.Delete(q.events, i, i+1)
			}
			seen = true
		}
	}
}

func (q *eventQueue) pop() (Event, bool) {
	if len(q.events) == 0 {
		return Event{}, false
	}
	e := q.events[0]
	q.events[0] = Event{}
	q.events = q.events[1:]
	if e.Kind == EventOutput {
		q.outputBytes -= int64(len(e.Data))
	}
	return e, true
}
