package guest

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"sync"
)

// A serial port is not a connection: when the host hangs up, the guest gets
// some prefix of what was sent and often no end of file. So the host sends
// records (kind, length, payload, trailer), and starts each link with enough
// zeros to fill out any torn record. That record then lacks its trailer and is
// dropped, and the zeros left over are skipped. A recordOpen follows, with a
// nonce that the agent echoes once nothing more of the old link can be written.
// The host discards all before the echo, so that direction needs no framing.
const (
	recordOpen    = 1
	recordData    = 2
	recordTrailer = 0xA5

	maxRecordData = maxFrame + 64
	paddingBytes  = maxRecordData + 4
)

func appendRecord(buffer []byte, kind byte, payload []byte) []byte {
	buffer = binary.BigEndian.AppendUint16(append(buffer, kind), uint16(len(payload)))
	return append(append(buffer, payload...), recordTrailer)
}

// recordReader returns whole records, and nothing of torn ones.
type recordReader struct{ from *bufio.Reader }

func newRecordReader(r io.Reader) recordReader { return recordReader{bufio.NewReaderSize(r, 1<<16+4)} }

// next returns a record whose payload is valid until the following call.
func (r recordReader) next() (kind byte, payload []byte, err error) {
	for {
		if kind, err = r.from.ReadByte(); err != nil {
			return 0, nil, err
		}
		if kind == 0 {
			r.skipPadding()
			continue
		}
		length, err := r.from.Peek(2)
		if err != nil {
			return 0, nil, err
		}
		size := 2 + int(binary.BigEndian.Uint16(length)) + 1
		record, err := r.from.Peek(size)
		if err != nil {
			return 0, nil, err
		}
		_, _ = r.from.Discard(size) // cannot fail after Peek
		if record[size-1] == recordTrailer {
			return kind, record[2 : size-1], nil
		}
	}
}

// skipPadding drops the zeros that have arrived, a word at a time: every link starts with very many.
func (r recordReader) skipPadding() {
	arrived, _ := r.from.Peek(r.from.Buffered())
	zeros := 0
	for zeros+8 <= len(arrived) && binary.NativeEndian.Uint64(arrived[zeros:]) == 0 {
		zeros += 8
	}
	_, _ = r.from.Discard(zeros) // cannot fail after Peek
}

// maxStaleBytes bounds what is discarded while looking for the agent's echo.
const maxStaleBytes = 16 << 20

func handshake(conn net.Conn) (io.Reader, error) {
	nonce := []byte(rand.Text())
	// The guest may be stuck writing old output, so read while writing.
	written := make(chan error, 1)
	go func() {
		_, err := conn.Write(appendRecord(make([]byte, paddingBytes), recordOpen, nonce))
		written <- err
	}()
	incoming := bufio.NewReaderSize(conn, 64<<10)
	if err := discardThrough(incoming, nonce); err != nil {
		_ = conn.Close()
		<-written
		return nil, err
	}
	return incoming, <-written
}

func discardThrough(r *bufio.Reader, marker []byte) error {
	for range maxStaleBytes {
		head, err := r.Peek(len(marker))
		if err != nil {
			return err
		}
		if bytes.Equal(head, marker) {
			_, err := r.Discard(len(marker))
			return err
		}
		_, _ = r.Discard(1) // cannot fail after Peek
	}
	return ErrGarbled
}

// hostConn wraps each frame that the multiplexer writes in a record, which has room for the largest.
type hostConn struct {
	io.Reader
	conn   net.Conn
	buffer []byte
}

func (c *hostConn) Write(p []byte) (int, error) {
	c.buffer = appendRecord(c.buffer[:0], recordData, p)
	if _, err := c.conn.Write(c.buffer); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *hostConn) Close() error { return c.conn.Close() }

// Serve is the agent's end of every link that the host opens over port. It
// runs handle in a goroutine for each request, and returns when port fails.
func Serve(port io.ReadWriter, handle func(Request, *Stream)) error {
	shared := &agentPort{records: newRecordReader(port), to: port}
	for {
		for shared.nonce == nil {
			if _, err := shared.readData(); err != nil && shared.nonce == nil {
				return err
			}
		}
		conn, err := shared.open()
		if err != nil {
			return err
		}
		mux := newMux(conn, firstAgentStream)
		for accepted := range mux.arrivals {
			go func() {
				stream := &Stream{conn: accepted, mux: mux}
				defer stream.Close()
				var request Request
				if stream.ReceiveJSON(&request) == nil {
					handle(request, stream)
				}
			}()
		}
		mux.close()
	}
}

// agentPort is the byte stream that successive links share.
type agentPort struct {
	// Owned by whoever is reading: the current link, or Serve between links.
	records recordReader
	nonce   []byte // of a link that has been asked for and not yet opened

	mu      sync.Mutex
	to      io.Writer
	current *agentConn
}

// readData returns the next payload, or io.EOF when the host starts a new link.
func (p *agentPort) readData() ([]byte, error) {
	kind, payload, err := p.records.next()
	if err == nil && kind == recordOpen {
		p.nonce = bytes.Clone(payload)
		return nil, io.EOF
	}
	return payload, err
}

func (p *agentPort) open() (*agentConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current = &agentConn{port: p}
	_, err := p.to.Write(p.nonce)
	p.nonce = nil
	return p.current, err
}

// agentConn is one link's view of the port.
type agentConn struct {
	port   *agentPort
	unread []byte
}

func (c *agentConn) Read(p []byte) (n int, err error) {
	for len(c.unread) == 0 {
		if c.unread, err = c.port.readData(); err != nil {
			return 0, err
		}
	}
	n = copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *agentConn) Write(p []byte) (int, error) {
	c.port.mu.Lock()
	defer c.port.mu.Unlock()
	if c.port.current != c {
		return 0, io.ErrClosedPipe
	}
	return c.port.to.Write(p)
}

func (c *agentConn) Close() error { return nil }
