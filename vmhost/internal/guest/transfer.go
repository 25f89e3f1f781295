package guest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	transferWindow = 512 << 10
	// replyTimeoutFactor multiplies the timeout for a reply, which may follow long work such as removing a tree.
	replyTimeoutFactor = 5
)

// Transfer carries the data and replies of one [File] request. It always reads
// its stream, and paces the other side by acknowledgements, so a slow consumer
// holds up nothing else on the link. One goroutine may read while another writes; any may Abort it.
type Transfer struct {
	stream   *Stream
	timeout  time.Duration
	window   int64
	received chan struct{} // closed when receive returns

	// Owned by the reader.
	read, readAcked int64

	sending sync.Mutex

	mu        sync.Mutex
	changed   sync.Cond
	inbox     bytes.Buffer
	ended     bool
	replies   []Reply
	sent      int64
	sentAcked int64
	err       error
	// A [Conn] sets these to fail reads and writes, even those that need not wait.
	halted    bool
	deadlines [2]time.Time
}

// The indexes of Transfer.deadlines.
const (
	reading = iota
	writing
)

// NewTransfer takes over a stream. A call that the other side leaves waiting
// for longer than timeout fails with [ErrLinkLost]; zero waits for ever.
func NewTransfer(stream *Stream, timeout time.Duration) *Transfer {
	return newTransfer(stream, timeout, transferWindow)
}

func newTransfer(stream *Stream, timeout time.Duration, window int64) *Transfer {
	t := &Transfer{stream: stream, timeout: timeout, window: window, received: make(chan struct{})}
	t.changed.L = &t.mu
	go func() {
		defer close(t.received)
		t.Abort(t.receive())
	}()
	return t
}

// receive takes only messages that make progress, so no flood of them lasts.
func (t *Transfer) receive() error {
	for {
		m, err := t.stream.Receive()
		if err != nil {
			return err
		}
		t.mu.Lock()
		var reply Reply
		switch {
		case m.Kind == KindData && !t.ended && len(m.Data) > 0 && int64(t.inbox.Len()+len(m.Data)) <= t.window:
			t.inbox.Write(m.Data)
		case m.Kind == KindDataAck && m.Offset > t.sentAcked && m.Offset <= t.sent:
			t.sentAcked = m.Offset
		case m.Kind == KindDataEnd && !t.ended:
			t.ended = true
		case m.Kind == KindJSON && len(t.replies) < 2 && json.Unmarshal(m.Data, &reply) == nil:
			t.replies = append(t.replies, reply)
		default:
			err = fmt.Errorf("%w: a message of kind %d and %d bytes in a transfer", ErrGarbled, m.Kind, len(m.Data))
		}
		t.changed.Broadcast()
		t.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

// Abort fails every call that would have to wait.
func (t *Transfer) Abort(err error) {
	t.change(func() { t.err = cmp.Or(t.err, err) })
	t.stream.Close()
}

// Err returns why the transfer has failed, as it does when the other side leaves, or nil.
func (t *Transfer) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

func (t *Transfer) change(edit func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit()
	t.changed.Broadcast()
}

// Close ends the transfer. The other side takes data that has not been ended as cut short.
func (t *Transfer) Close() {
	t.Abort(io.ErrClosedPipe)
	<-t.received
}

// watchdog bounds the call that defers its result.
func (t *Transfer) watchdog(factor time.Duration) (stop func() bool) {
	if t.timeout == 0 {
		return func() bool { return true }
	}
	return t.stream.clock.after(factor*t.timeout, func() { t.Abort(ErrLinkLost) })
}

// await returns with the lock held.
func (t *Transfer) await(direction int, ready func() bool) error {
	t.mu.Lock()
	for {
		switch deadline := t.deadlines[direction]; {
		case t.halted:
			return net.ErrClosed
		case !deadline.IsZero() && time.Until(deadline) <= 0:
			return os.ErrDeadlineExceeded
		case ready():
			return nil
		case t.err != nil:
			return t.err
		case deadline.IsZero():
			t.changed.Wait()
		default:
			wake := time.AfterFunc(time.Until(deadline), func() { t.change(func() {}) })
			t.changed.Wait()
			wake.Stop()
		}
	}
}

func (t *Transfer) readable() bool { return t.inbox.Len() > 0 || t.ended }

func (t *Transfer) send(m Message) error {
	t.sending.Lock()
	defer t.sending.Unlock()
	return t.stream.Send(m)
}

// Read returns the other side's data. It ends with [io.EOF] only if that side ended it.
func (t *Transfer) Read(p []byte) (n int, err error) {
	defer t.watchdog(1)()
	err = t.await(reading, t.readable)
	if err == nil {
		n, err = t.inbox.Read(p)
	}
	t.mu.Unlock()
	t.acknowledge(n)
	return n, err
}

// WriteTo hands over all that has arrived at once, in place of a copy.
func (t *Transfer) WriteTo(w io.Writer) (written int64, err error) {
	for spare := new(bytes.Buffer); err == nil; spare.Reset() {
		stop := t.watchdog(1)
		err = t.await(reading, t.readable)
		if err == nil {
			t.inbox, *spare = *spare, t.inbox
		}
		t.mu.Unlock()
		t.acknowledge(spare.Len())
		stop()
		if spare.Len() == 0 {
			break
		}
		var n int
		n, err = w.Write(spare.Bytes())
		written += int64(n)
	}
	return written, err
}

func (t *Transfer) acknowledge(n int) {
	t.read += int64(n)
	if t.read-t.readAcked >= t.window/4 {
		t.readAcked = t.read
		_ = t.send(Message{Kind: KindDataAck, Offset: t.read}) // the sender may have finished and gone
	}
}

func (t *Transfer) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		part := p[n:min(n+BestData, len(p))]
		stop := t.watchdog(1)
		err = t.await(writing, func() bool { return t.sent+int64(len(part))-t.sentAcked <= t.window })
		if err == nil {
			t.sent += int64(len(part)) // before its acknowledgement can come
		}
		t.mu.Unlock()
		if err == nil {
			err = t.send(Message{Kind: KindData, Data: part})
		}
		stop()
		if err == nil {
			n += len(part)
		}
	}
	return n, err
}

// End says that all data has been written.
func (t *Transfer) End() error {
	defer t.watchdog(1)()
	return t.send(Message{Kind: KindDataEnd})
}

// SendReply is for the side that was asked.
func (t *Transfer) SendReply(reply Reply) error {
	t.sending.Lock()
	defer t.sending.Unlock()
	return t.stream.SendJSON(KindJSON, reply)
}

// Reply returns the agent's next reply, even if the stream has failed since it came.
func (t *Transfer) Reply() (Reply, error) {
	defer t.watchdog(replyTimeoutFactor)()
	err := t.await(reading, func() bool { return len(t.replies) > 0 })
	defer t.mu.Unlock()
	if err != nil {
		return Reply{}, err
	}
	reply := t.replies[0]
	t.replies = t.replies[1:]
	return reply.checked()
}
