package guest

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// maxQueued bounds what is written to a held link. An honest guest's windows let no stream get far.
const maxQueued = 128 << 20

// hostPort is the host's end of the byte streams under one link. It wraps each frame that the multiplexer writes
// in a record, which has room for the largest.
type hostPort struct {
	incoming io.Reader // owned by the multiplexer's reader
	held     chan struct{}
	resumed  chan io.Reader
	closed   chan struct{}
	holding  atomic.Bool // changed under writing

	writing sync.Mutex
	buffer  []byte // one record or, while holding, all that wait

	mu   sync.Mutex
	conn net.Conn // nil once the port is closed
}

func newHostPort(conn net.Conn, incoming io.Reader) *hostPort {
	return &hostPort{
		conn: conn, incoming: incoming,
		held: make(chan struct{}, 1), resumed: make(chan io.Reader, 1), closed: make(chan struct{}),
	}
}

func (p *hostPort) Read(data []byte) (int, error) { return p.incoming.Read(data) }

func (p *hostPort) Write(frame []byte) (int, error) {
	p.writing.Lock()
	defer p.writing.Unlock()
	p.buffer = appendRecord(p.buffer, recordData, frame)
	if !p.holding.Load() {
		return len(frame), p.flush()
	}
	if len(p.buffer) > maxQueued {
		return 0, ErrGarbled
	}
	return len(frame), nil
}

// flush needs the writers' lock.
func (p *hostPort) flush() error {
	records := p.buffer
	p.buffer = p.buffer[:0]
	conn := p.current()
	if conn == nil {
		return io.ErrClosedPipe
	}
	_, err := conn.Write(records)
	return err
}

func (p *hostPort) current() net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.conn
}

func (p *hostPort) askToHold() error {
	p.writing.Lock()
	defer p.writing.Unlock()
	p.holding.Store(true)
	p.buffer = appendRecord(p.buffer, recordHold, nil)
	return p.flush()
}

// awaitResume is the reader's, once the agent has said that it writes no more.
func (p *hostPort) awaitResume() error {
	conn := p.current()
	if conn == nil || !p.holding.Load() {
		return ErrGarbled
	}
	_ = conn.Close() // all that it carried has arrived
	select {
	case p.held <- struct{}{}:
	case <-p.closed:
	}
	select {
	case p.incoming = <-p.resumed:
		return nil
	case <-p.closed:
		return io.ErrClosedPipe
	}
}

// replace takes over the stream on which a held link is to go on.
func (p *hostPort) replace(conn net.Conn) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn == nil {
		_ = conn.Close()
		return io.ErrClosedPipe
	}
	p.conn = conn
	return nil
}

// resume lets the reader go first: the agent may take what has waited only once it is being read itself.
func (p *hostPort) resume(incoming io.Reader) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	p.holding.Store(false)
	p.resumed <- incoming
	if len(p.buffer) == 0 {
		return nil
	}
	err := p.flush()
	p.buffer = nil
	return err
}

// Close is called once.
func (p *hostPort) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.closed)
	err := p.conn.Close()
	p.conn = nil
	return err
}
