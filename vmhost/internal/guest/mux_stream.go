package guest

import (
	"encoding/binary"
	"io"
	"slices"
	"sync"
)

// A stream may have firstWindow bytes unread at the other end, until that end grants streamWindow.
const (
	firstWindow  = 256 << 10
	streamWindow = muxBuffer
)

// muxStream is one stream of a [mux]. One goroutine may read while another writes; any may close it.
type muxStream struct {
	mux *mux
	id  uint32

	// Guarded by the mux's lock. The counts of bytes wrap around.
	readable, writable sync.Cond
	chunks             []*chunk
	ended, closed      bool // by the other end, and by this one
	read, updateAt     uint32
	written            uint32
	peerRead           uint32
	peerWindow         uint32
}

// chunk holds the data of one frame, or of several small ones.
type chunk struct {
	space  []byte
	unread []byte // a part of space
}

var chunks = sync.Pool{New: func() any { return &chunk{space: make([]byte, maxFrame)} }}

func newChunk() *chunk { return chunks.Get().(*chunk) }

// push takes the data, and returns a chunk for the next. It needs the lock.
func (s *muxStream) push(data *chunk) *chunk {
	s.mux.buffered += len(data.unread)
	s.readable.Broadcast()
	if n := len(s.chunks); n > 0 {
		if last := s.chunks[n-1]; len(data.unread) <= cap(last.unread)-len(last.unread) {
			last.unread = append(last.unread, data.unread...)
			return data
		}
	}
	s.chunks = append(s.chunks, data)
	return newChunk()
}

// failure needs the lock.
func (s *muxStream) failure() error {
	if s.closed {
		return io.ErrClosedPipe
	}
	return s.mux.err
}

func (s *muxStream) Read(p []byte) (int, error) {
	m := s.mux
	m.mu.Lock()
	for len(s.chunks) == 0 {
		err := s.failure()
		if s.ended {
			err = io.EOF
		}
		if err != nil {
			m.mu.Unlock()
			return 0, err
		}
		s.readable.Wait()
	}
	first := s.chunks[0]
	n := copy(p, first.unread)
	first.unread = first.unread[n:]
	if len(first.unread) == 0 {
		s.chunks = slices.Delete(s.chunks, 0, 1)
		chunks.Put(first)
	}
	m.buffered -= n
	m.drained.Signal()
	s.read += uint32(n)
	var update []byte
	if int32(s.read-s.updateAt) >= 0 {
		s.updateAt = s.read + streamWindow/2
		update = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, s.read), streamWindow)
	}
	m.mu.Unlock()
	if update != nil {
		_ = m.write(frameWindow, s.id, update) // a failure ends the link, as a later read reports
	}
	return n, nil
}

func (s *muxStream) Write(p []byte) (n int, err error) {
	for n < len(p) {
		size, err := s.reserve(min(len(p)-n, maxFrame))
		if err == nil {
			err = s.mux.write(frameData, s.id, p[n:n+size])
		}
		if err != nil {
			return n, err
		}
		n += size
	}
	return n, nil
}

// reserve waits for room in the other end's window, and takes up to most of it.
func (s *muxStream) reserve(most int) (int, error) {
	s.mux.mu.Lock()
	defer s.mux.mu.Unlock()
	for {
		if err := s.failure(); err != nil {
			return 0, err
		}
		unread := int32(s.written - s.peerRead)
		if unread < 0 {
			return 0, ErrGarbled
		}
		if room := min(int64(s.peerWindow)-int64(unread), int64(most)); room > 0 {
			s.written += uint32(room)
			return int(room), nil
		}
		s.writable.Wait()
	}
}

// Close drops what is unread. The other end can still read all that was written.
func (s *muxStream) Close() error {
	m := s.mux
	m.mu.Lock()
	if s.closed {
		m.mu.Unlock()
		return nil
	}
	for _, c := range s.chunks {
		m.buffered -= len(c.unread)
	}
	s.chunks = nil
	s.closed = true
	delete(m.streams, s.id)
	s.readable.Broadcast()
	s.writable.Broadcast()
	m.drained.Signal()
	m.mu.Unlock()
	return m.write(frameClose, s.id, nil)
}
