package gateway

import (
	"bufio"
	"bytes"
	"net"
	"net/http"
	"sync/atomic"
)

// A socket keeps its buffers while it sleeps, so they are small. Longer messages pass them by.
const (
	wireReadBuffer  = 256
	wireWriteBuffer = 1024
)

// wire is the connection under a client's WebSocket, which writes to it one call at a time.
type wire struct {
	net.Conn
	awaited atomic.Pointer[[]byte]
	held    []byte
}

// sendWithNext makes the next write that ends in message wait for the one after it, which the caller
// must see to. Two frames then cost one packet. It does no harm if other bytes end in the same way.
func (w *wire) sendWithNext(message *[]byte) { w.awaited.Store(message) }

func (w *wire) Write(data []byte) (int, error) {
	if awaited := w.awaited.Load(); awaited != nil && bytes.HasSuffix(data, *awaited) {
		w.awaited.Store(nil)
		w.held = append(w.held, data...)
		return len(data), nil
	}
	held := w.held
	if w.held = nil; held == nil {
		return w.Conn.Write(data)
	}
	n, err := w.Conn.Write(append(held, data...))
	return max(n-len(held), 0), err
}

// wiring is a response whose connection, once hijacked, is the wire. That keeps nothing of the HTTP server's.
type wiring struct {
	http.ResponseWriter
	wire *wire
}

func (w wiring) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	w.wire.Conn = conn
	reader := buffers.Reader
	if reader.Buffered() == 0 { // or the client did not wait for the handshake's answer
		reader = bufio.NewReaderSize(w.wire, wireReadBuffer)
	}
	return w.wire, bufio.NewReadWriter(reader, bufio.NewWriterSize(w.wire, wireWriteBuffer)), nil
}
