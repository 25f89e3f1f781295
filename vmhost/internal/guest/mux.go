package guest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
)

// A frame is a version, a command, the length of its data and its stream, little-endian.
const (
	frameVersion = 2
	frameHeader  = 1 + 1 + 2 + 4
	maxFrame     = 32 << 10

	frameOpen   = 0
	frameClose  = 1
	frameData   = 2
	frameWindow = 4 // how much of the stream has been read, and how much more may be sent
	frameHeld   = 5 // the agent writes no more until the link is resumed
)

const (
	// muxBuffer bounds what has arrived and is unread, in all streams together. Each end reads every
	// stream promptly and paces its peer with acknowledgements instead, so that blocks nobody.
	muxBuffer = PipeWindow
	// maxUnaccepted streams wait to be accepted before the link stops being read.
	maxUnaccepted = 64
)

// The host's streams are odd and the agent's even.
const firstHostStream, firstAgentStream = 3, 2

// mux carries many streams over one connection. A frame is written by the goroutine
// that sends it: handing it to another is much of a keystroke's time in a guest.
type mux struct {
	conn io.ReadWriteCloser
	// awaitResume, at the host's end only, returns once conn can be read again after a frameHeld.
	awaitResume func() error
	arrivals    chan *muxStream // the streams that the other end opens; closed when receive has returned
	closed      chan struct{}
	closing     sync.Once

	turn  chan struct{} // full while a frame is being written; those who wait are served in order
	frame []byte        // guarded by turn

	mu       sync.Mutex
	drained  sync.Cond // buffered has shrunk, or err is set
	streams  map[uint32]*muxStream
	next     uint32
	buffered int
	err      error // why the link has ended
}

func newMux(conn io.ReadWriteCloser, firstStream uint32, awaitResume func() error) *mux {
	m := &mux{
		conn: conn, awaitResume: awaitResume,
		arrivals: make(chan *muxStream, maxUnaccepted), closed: make(chan struct{}),
		turn: make(chan struct{}, 1), streams: map[uint32]*muxStream{}, next: firstStream,
	}
	m.drained.L = &m.mu
	go func() {
		defer close(m.arrivals)
		m.fail(m.receive())
	}()
	return m
}

func (m *mux) open() (*muxStream, error) {
	m.mu.Lock()
	id := m.next
	if id > math.MaxUint32-2 {
		m.mu.Unlock()
		return nil, errors.New("the link has run out of streams")
	}
	m.next += 2
	s := m.add(id)
	m.mu.Unlock()
	return s, m.write(frameOpen, id, nil)
}

// add needs the lock.
func (m *mux) add(id uint32) *muxStream {
	s := &muxStream{mux: m, id: id, peerWindow: firstWindow, updateAt: firstWindow / 2}
	s.readable.L, s.writable.L = &m.mu, &m.mu
	m.streams[id] = s
	return s
}

// write waits for as long as the connection takes no bytes, until the mux is closed.
func (m *mux) write(command byte, id uint32, data []byte) error {
	m.turn <- struct{}{}
	defer func() { <-m.turn }()
	select {
	case <-m.closed:
		return io.ErrClosedPipe
	default:
	}
	m.frame = appendFrame(m.frame[:0], command, id, data)
	_, err := m.conn.Write(m.frame)
	if err != nil {
		m.close() // nothing can follow a part of a frame
	}
	return err
}

func appendFrame(buffer []byte, command byte, id uint32, data []byte) []byte {
	buffer = binary.LittleEndian.AppendUint16(append(buffer, frameVersion, command), uint16(len(data)))
	return append(binary.LittleEndian.AppendUint32(buffer, id), data...)
}

// receive never writes, so two ends cannot wait for each other.
func (m *mux) receive() error {
	header := make([]byte, frameHeader)
	data := newChunk()
	for {
		if _, err := io.ReadFull(m.conn, header); err != nil {
			return err
		}
		command := header[1]
		size := int(binary.LittleEndian.Uint16(header[2:]))
		id := binary.LittleEndian.Uint32(header[4:])
		if header[0] != frameVersion || !possibleFrame(command, size) {
			return fmt.Errorf("%w: a frame that starts %x", ErrGarbled, header)
		}
		if command == frameHeld && m.awaitResume != nil {
			if err := m.awaitResume(); err != nil {
				return err
			}
			continue
		}
		data.unread = data.space[:size]
		if _, err := io.ReadFull(m.conn, data.unread); err != nil {
			return err
		}
		m.mu.Lock()
		if command == frameOpen && id%2 == m.next%2 {
			m.mu.Unlock()
			return fmt.Errorf("%w: the other end opened stream %d, which is not its own", ErrGarbled, id)
		}
		var opened *muxStream
		switch s := m.streams[id]; {
		case s == nil && command == frameOpen:
			opened = m.add(id)
		case s == nil:
		case command == frameClose:
			s.ended = true
			s.readable.Broadcast()
		case command == frameWindow:
			s.peerRead = binary.LittleEndian.Uint32(data.unread)
			s.peerWindow = binary.LittleEndian.Uint32(data.unread[4:])
			s.writable.Broadcast()
		case command == frameData && size > 0:
			data = s.push(data)
		}
		for m.buffered >= muxBuffer && m.err == nil {
			m.drained.Wait()
		}
		err := m.err
		m.mu.Unlock()
		if err != nil {
			return err
		}
		if opened != nil {
			select {
			case m.arrivals <- opened:
			case <-m.closed:
			}
		}
	}
}

func possibleFrame(command byte, size int) bool {
	switch command {
	case frameOpen, frameClose, frameHeld:
		return size == 0
	case frameData:
		return size <= maxFrame
	}
	return command == frameWindow && size == 8
}

// fail ends every stream, after what it has been given already.
func (m *mux) fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.err = cmp.Or(m.err, err)
	for _, s := range m.streams {
		s.readable.Broadcast()
		s.writable.Broadcast()
	}
	m.drained.Broadcast()
}

// close ends every stream and the connection.
func (m *mux) close() {
	m.closing.Do(func() {
		close(m.closed)
		m.fail(io.ErrClosedPipe)
		_ = m.conn.Close()
	})
}
