package sockets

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
	readBufferBytes  = 256
	writeBufferBytes = 1024
)

// WebSocket frames as a server writes them: a first byte, a length, and the payload.
var (
	heartbeatFrame = append([]byte{0x81, byte(len(heartbeatMessage))}, heartbeatMessage...)
	// heartbeatAndPing costs one packet, and nobody has to wait for its pong.
	heartbeatAndPing = slices.Concat(heartbeatFrame, []byte{0x89, 0})
)

// emptyPong is how a client's answer to that ping begins. Its mask follows.
const emptyPong, maskBytes = "\x8a\x80", 4

// lost is the length of a frame that could not be told.
const lost = -1

// pingConn is the connection under a client's WebSocket. It follows each heartbeat with a ping, and takes the
// pong, since those are all that a sleeping socket costs, and the WebSocket sets timers for each of its own.
//
// The WebSocket makes one read and one write at a time. A frame begins a write, with all of its header.
type pingConn struct {
	net.Conn
	onPong func()
	// These are what is left of the frames under way. Once unread is lost, the WebSocket gets every pong.
	unread, unwritten int
}

func (w *pingConn) Read(buffer []byte) (int, error) {
	n, err := w.Conn.Read(buffer)
	for err == nil && w.unread == 0 && n == len(emptyPong)+maskBytes && string(buffer[:len(emptyPong)]) == emptyPong {
		w.onPong()
		n, err = w.Conn.Read(buffer)
	}
	for data := buffer[:n]; len(data) > 0 && w.unread != lost; {
		if w.unread == 0 {
			w.unread = frameLength(data)
			continue
		}
		taken := min(w.unread, len(data))
		w.unread -= taken
		data = data[taken:]
	}
	return n, err
}

func (w *pingConn) Write(data []byte) (int, error) {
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

// frameLength returns the length, with its header, of the frame that data begins.
func frameLength(data []byte) int {
	if len(data) < 2 {
		return lost
	}
	header := 2 + int(data[1]>>7)*maskBytes
	length := int(data[1] & 0x7f)
	switch {
	case length < 126:
		return header + length
	case length == 126 && len(data) >= 4:
		return header + 2 + int(binary.BigEndian.Uint16(data[2:]))
	case length == 127 && len(data) >= 10 && binary.BigEndian.Uint64(data[2:]) < 1<<30:
		return header + 8 + int(binary.BigEndian.Uint64(data[2:]))
	}
	return lost
}

// pingHijacker is a response whose connection, once hijacked, is a pingConn.
// That keeps nothing of the HTTP server's.
type pingHijacker struct {
	http.ResponseWriter
	onPong func()
}

func (w pingHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	wrapped := &pingConn{Conn: conn, onPong: w.onPong, unread: lost}
	reader := buffers.Reader
	if reader.Buffered() == 0 { // or the client did not wait for the handshake's answer
		reader = bufio.NewReaderSize(wrapped, readBufferBytes)
		wrapped.unread = 0
	}
	return wrapped, bufio.NewReadWriter(reader, bufio.NewWriterSize(wrapped, writeBufferBytes)), nil
}
