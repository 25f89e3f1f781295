package gateway

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"net/http"
	"slices"
)

// A socket keeps its buffers while it sleeps, so they are small. Longer messages pass them by.
const (
	wireReadBuffer  = 256
	wireWriteBuffer = 1024
)

// WebSocket frames as a server writes them: a first byte, a length, and the payload.
var (
	heartbeatFrame = append([]byte{0x81, byte(len(heartbeatMessage))}, heartbeatMessage...)
	// heartbeatAndPing costs one packet, and nobody has to wait for its pong.
	heartbeatAndPing = slices.Concat(heartbeatFrame, []byte{0x89, 0})
)

// wire is the connection under a client's WebSocket. It follows each heartbeat with a ping.
//
// The WebSocket makes one write at a time. A frame begins a write, with all of its header.
type wire struct {
	net.Conn
	unwritten int // of the frame under way
}

func (w *wire) Write(data []byte) (int, error) {
	if w.unwritten == 0 {
		if bytes.Equal(data, heartbeatFrame) {
			n, err := w.Conn.Write(heartbeatAndPing)
			return min(n, len(data)), err
		}
		w.unwritten = frameLength(data)
	}
	w.unwritten -= len(data)
	return w.Conn.Write(data)
}

func frameLength(header []byte) int {
	switch length := int(header[1]); length {
	case 126:
		return 4 + int(binary.BigEndian.Uint16(header[2:]))
	case 127:
		return 10 + int(binary.BigEndian.Uint64(header[2:]))
	default:
		return 2 + length
	}
}

// wiring is a response whose connection, once hijacked, is a wire. That keeps nothing of the HTTP server's.
type wiring struct{ http.ResponseWriter }

func (w wiring) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	wired, reader := &wire{Conn: conn}, buffers.Reader
	if reader.Buffered() == 0 { // or the client did not wait for the handshake's answer
		reader = bufio.NewReaderSize(wired, wireReadBuffer)
	}
	return wired, bufio.NewReadWriter(reader, bufio.NewWriterSize(wired, wireWriteBuffer)), nil
}
