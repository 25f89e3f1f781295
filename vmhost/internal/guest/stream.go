package guest

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Kind says what a [Message] carries.
type Kind byte

// The kinds of message. Those for stderr follow those for stdout, so that a
// stream's index can be added to KindOutput or KindOutputAck.
const (
	KindJSON       Kind = 1  // a Request or a Reply
	KindOutput     Kind = 2  // to the host: Data at Offset
	KindOutputAck  Kind = 4  // to the agent: output before Offset is safe
	KindInput      Kind = 6  // to the agent: Data at Offset
	KindInputAck   Kind = 7  // to the host: the process took the input before Offset
	KindCloseInput Kind = 8  // to the agent
	KindResize     Kind = 9  // to the agent: a protocol.Size as JSON
	KindExit       Kind = 10 // to the host, after all output: an Exit as JSON
	KindForget     Kind = 11 // to the agent: the exit is safe
	KindKill       Kind = 12 // to the agent: end the whole process tree
	KindData       Kind = 13 // of a Transfer, either way
	KindDataAck    Kind = 14 // the data before Offset has been read
	KindDataEnd    Kind = 15
)

const (
	messageHeader = 1 + 8 + 4
	maxMessage    = 2 << 20
	// MaxData is the most output or input in one message: with its header, one frame of the multiplexer.
	MaxData = maxFrame - messageHeader
	// BestData is what a sender puts in one: with both headers, the most that a guest's serial port takes in one write.
	BestData = MaxData - frameHeader
)

// Message is one unit on a [Stream].
type Message struct {
	Kind   Kind
	Offset int64
	Data   []byte
}

// Stream carries the messages of one request. One goroutine may send while another receives.
type Stream struct {
	conn     io.ReadWriteCloser
	mux      *mux   // at the agent's end only
	clock    *clock // at the host's end only
	limit    int    // on a received message, if less than maxMessage
	outgoing []byte // owned by the sender
	incoming []byte // owned by the receiver
}

func (s *Stream) Send(m Message) error {
	s.outgoing = append(s.outgoing[:0], byte(m.Kind))
	s.outgoing = binary.BigEndian.AppendUint64(s.outgoing, uint64(m.Offset))
	s.outgoing = binary.BigEndian.AppendUint32(s.outgoing, uint32(len(m.Data)))
	s.outgoing = append(s.outgoing, m.Data...)
	if _, err := s.conn.Write(s.outgoing); err != nil {
		return fmt.Errorf("%w: %w", ErrLinkLost, err)
	}
	return nil
}

// SendJSON writes value as one message.
func (s *Stream) SendJSON(kind Kind, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.Send(Message{Kind: kind, Data: data})
}

// Receive reads one message, whose Data is valid until the next call.
func (s *Stream) Receive() (Message, error) {
	var header [messageHeader]byte
	if _, err := io.ReadFull(s.conn, header[:]); err != nil {
		return Message{}, fmt.Errorf("%w: %w", ErrLinkLost, err)
	}
	size := int(binary.BigEndian.Uint32(header[9:]))
	if size > cmp.Or(s.limit, maxMessage) {
		return Message{}, fmt.Errorf("%w: a message of %d bytes", ErrGarbled, size)
	}
	if cap(s.incoming) < size {
		s.incoming = make([]byte, size)
	}
	data := s.incoming[:size]
	if _, err := io.ReadFull(s.conn, data); err != nil {
		return Message{}, fmt.Errorf("%w: %w", ErrLinkLost, err)
	}
	return Message{Kind: Kind(header[0]), Offset: int64(binary.BigEndian.Uint64(header[1:])), Data: data}, nil
}

// ReceiveJSON reads one message of [KindJSON] into value.
func (s *Stream) ReceiveJSON(value any) error {
	m, err := s.Receive()
	if err != nil {
		return err
	}
	if m.Kind != KindJSON || json.Unmarshal(m.Data, value) != nil {
		return fmt.Errorf("%w: expected JSON", ErrGarbled)
	}
	return nil
}

// Close ends the stream and unblocks its sender and receiver.
func (s *Stream) Close() { _ = s.conn.Close() }

var (
	// ErrLinkLost means that a request may or may not have arrived.
	ErrLinkLost = errors.New("the link to the guest was lost")
	// ErrGarbled means that the other side broke the protocol.
	ErrGarbled = errors.New("the guest's agent sent nonsense")
)
