package stream

import (
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// MaxWriters is how many writers' offsets a process remembers. The one that wrote longest ago is forgotten first.
const MaxWriters = 256

// Input merges what writers send into the one stream that a process reads,
// each byte once, and keeps it until the guest has taken it. It is its own
// stored form, and is not safe for concurrent use.
type Input struct {
	// Data is the stream from Start on.
	Start   int64    `json:"start"`
	Data    []byte   `json:"data,omitempty"`
	Closed  bool     `json:"closed,omitempty"`
	Writers []Writer `json:"writers,omitempty"` // the latest to write is last
}

// Writer is how much of one client's input has been accepted.
type Writer struct {
	Name   string `json:"name"`
	Offset int64  `json:"offset"`
}

// Accepted returns the writer's next offset.
func (in *Input) Accepted(writer string) int64 {
	for _, w := range slices.Backward(in.Writers) {
		if w.Name == writer {
			return w.Offset
		}
	}
	return 0
}

// Unseen returns the part of data, sent at offset, that has not been accepted before.
func (in *Input) Unseen(writer string, offset int64, data []byte) ([]byte, error) {
	accepted := in.Accepted(writer)
	if offset > accepted {
		return nil, protocol.ErrInputGap.Errorf(
			"input starts at offset %d, but writer %q has only sent %d bytes", offset, writer, accepted)
	}
	return data[min(accepted-offset, int64(len(data))):], nil
}

// Accept queues as much of the writer's next bytes as keeps the queue within capacity, and returns how many.
func (in *Input) Accept(writer string, data []byte, capacity int) int {
	n := max(0, min(len(data), capacity-len(in.Data)))
	in.Data = append(in.Data, data[:n]...)
	latest := Writer{writer, in.Accepted(writer) + int64(n)}
	in.Writers = slices.DeleteFunc(in.Writers, func(w Writer) bool { return w.Name == writer })
	in.Writers = append(in.Writers[max(0, len(in.Writers)+1-MaxWriters):], latest)
	return n
}

// From returns the queued bytes at and after offset, and where they start. They stay valid.
func (in *Input) From(offset int64) (int64, []byte) {
	offset = max(offset, in.Start)
	return offset, in.Data[offset-in.Start:]
}

// Taken forgets the bytes before offset.
func (in *Input) Taken(offset int64) {
	if offset > in.Start {
		n := min(offset-in.Start, int64(len(in.Data)))
		in.Start += n
		in.Data = in.Data[n:]
	}
}
