package protocol

import (
	"encoding/binary"
	"encoding/json"
	"slices"
	"time"
)

// WebSocket subprotocols. A browser cannot set headers, so it also offers
// TokenSubprotocol followed by its token, which the server never selects.
const (
	Subprotocol         = "berth.v1"
	TerminalSubprotocol = "berth.terminal"
	TokenSubprotocol    = "berth.token."
)

// FrameType says what a [Frame] means.
type FrameType string

// Data frames, which are binary.
const (
	FrameStdout FrameType = "stdout"
	FrameStderr FrameType = "stderr"
	FrameInput  FrameType = "input"
	FrameScreen FrameType = "screen"
)

// Control frames that a client sends.
const (
	FrameStart      FrameType = "start"
	FrameAttach     FrameType = "attach"
	FrameDetach     FrameType = "detach"
	FrameCredit     FrameType = "credit"
	FrameResize     FrameType = "resize"
	FrameSignal     FrameType = "signal"
	FrameCloseInput FrameType = "close_input"
	FrameToken      FrameType = "token"
	FramePing       FrameType = "ping"
)

// Control frames that the server sends.
const (
	FrameHello     FrameType = "hello"
	FrameSession   FrameType = "session"
	FrameAttached  FrameType = "attached"
	FrameAck       FrameType = "ack"
	FrameSize      FrameType = "size"
	FrameGap       FrameType = "gap"
	FrameSignaled  FrameType = "signaled"
	FrameExit      FrameType = "exit"
	FrameError     FrameType = "error"
	FrameRenewed   FrameType = "renewed"
	FrameHeartbeat FrameType = "heartbeat"
)

// FrameUnknownData is the type of a binary frame of a kind newer than this package.
const FrameUnknownData FrameType = "unknown_data"

// Position is where a reader is in a process's output.
type Position struct {
	// Generation, if set, refuses the attachment in any other generation.
	Generation int   `json:"generation,omitempty"`
	Stdout     int64 `json:"stdout"`
	Stderr     int64 `json:"stderr"`
}

// Frame is one message on a berth.v1 socket. Each type uses a few of the
// fields, and a number that is absent is zero.
type Frame struct {
	Type    FrameType `json:"type"`
	Channel uint32    `json:"channel,omitempty"`

	Offset int64  `json:"offset,omitempty"` // data frames, attached, ack, gap
	Data   []byte `json:"-"`                // data frames

	Request *ProcessRequest `json:"request,omitempty"` // start
	ID      string          `json:"id,omitempty"`      // attach
	From    *Position       `json:"from,omitempty"`    // start, attach
	Screen  bool            `json:"screen,omitempty"`  // start, attach
	Writer  string          `json:"writer,omitempty"`  // start, attach
	Passive bool            `json:"passive,omitempty"` // start, attach
	Credit  int64           `json:"credit,omitempty"`  // start, attach, credit
	Size    *Size           `json:"size,omitempty"`    // start, attach, resize, size
	Signal  string          `json:"signal,omitempty"`  // signal, and the signaled or error that answers it
	Token   string          `json:"token,omitempty"`   // token

	Session   *Session  `json:"session,omitempty"`   // hello, session
	Heartbeat Duration  `json:"heartbeat,omitempty"` // hello
	ExpiresAt time.Time `json:"expires_at,omitzero"` // hello, renewed
	ReadOnly  bool      `json:"read_only,omitempty"` // hello
	Process   *Process  `json:"process,omitempty"`   // attached, exit
	Stream    Stream    `json:"stream,omitempty"`    // gap
	Missed    int64     `json:"missed,omitempty"`    // gap
	Problem   *Problem  `json:"problem,omitempty"`   // error
	Closed    bool      `json:"closed,omitempty"`    // error: the channel is over
}

// A data frame starts with its kind, its channel and its offset, big-endian.
const (
	dataHeaderBytes = 1 + 4 + 8
	maxOffset       = 1<<53 - 1 // what JavaScript can count to
)

// dataKinds holds the frame type of kind 1, 2 and so on.
var dataKinds = []FrameType{FrameStdout, FrameStderr, FrameInput, FrameScreen}

// IsBinary reports whether the frame travels as a binary message.
func (f *Frame) IsBinary() bool { return slices.Contains(dataKinds, f.Type) }

// Encode returns the bytes of the WebSocket message, and whether it is binary.
func (f *Frame) Encode() (message []byte, isBinary bool, err error) {
	kind := slices.Index(dataKinds, f.Type) + 1
	if kind == 0 {
		message, err = json.Marshal(f)
		return message, false, err
	}
	message = append(make([]byte, 0, dataHeaderBytes+len(f.Data)), byte(kind))
	message = binary.BigEndian.AppendUint32(message, f.Channel)
	message = binary.BigEndian.AppendUint64(message, uint64(f.Offset))
	return append(message, f.Data...), true, nil
}

// DecodeFrame reads one WebSocket message; Data points into it. Unknown fields
// are ignored and an unknown type is no error, so that the protocol can grow.
func DecodeFrame(message []byte, isBinary bool) (*Frame, error) {
	if isBinary {
		return decodeData(message)
	}
	var f Frame
	if err := json.Unmarshal(message, &f); err != nil {
		// A newer type may give a known field name another shape.
		var head struct {
			Type FrameType `json:"type"`
		}
		if json.Unmarshal(message, &head) == nil && head.Type != "" && !slices.Contains(controlTypes, head.Type) &&
			!slices.Contains(dataKinds, head.Type) {
			return &Frame{Type: head.Type}, nil
		}
		return nil, ErrInvalidFrame.Errorf("a text frame is one JSON object: %.200v", err)
	}
	switch {
	case f.Type == "":
		return nil, ErrInvalidFrame.Errorf(`a text frame needs a "type"`)
	case f.IsBinary():
		return nil, ErrInvalidFrame.Errorf("%s travels in a binary frame", f.Type)
	}
	return &f, nil
}

var controlTypes = []FrameType{
	FrameStart, FrameAttach, FrameDetach, FrameCredit, FrameResize, FrameSignal, FrameCloseInput, FrameToken, FramePing,
	FrameHello, FrameSession, FrameAttached, FrameAck, FrameSize, FrameGap, FrameSignaled, FrameExit, FrameError,
	FrameRenewed, FrameHeartbeat,
}

func decodeData(message []byte) (*Frame, error) {
	if len(message) < dataHeaderBytes {
		return nil, ErrInvalidFrame.Errorf("a binary frame has a header of %d bytes; this one has %d in all",
			dataHeaderBytes, len(message))
	}
	f := &Frame{Type: FrameUnknownData, Channel: binary.BigEndian.Uint32(message[1:])}
	kind := int(message[0])
	if kind < 1 || kind > len(dataKinds) {
		return f, nil
	}
	offset := binary.BigEndian.Uint64(message[5:])
	if offset > maxOffset {
		return nil, ErrInvalidFrame.Errorf("offset %d is past 2^53-1", offset)
	}
	f.Type, f.Offset, f.Data = dataKinds[kind-1], int64(offset), message[dataHeaderBytes:]
	return f, nil
}
