package guest

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// maxStaleBytes bounds what is discarded while looking for the agent's echo.
const maxStaleBytes = 16 << 20

// Link is the host's end of one link.
type Link struct {
	// AgentVersion is the [Version] that the agent speaks.
	AgentVersion int
	// Earlier is the last status that the agent took before this link, or nil.
	Earlier *Status
	// Attempts is how many tries [Dial] needed.
	Attempts int

	mux  *mux
	done chan struct{}
	// egressServer is where the agent's streams go, while its egress is served.
	egressServer atomic.Pointer[egressServer]
}

// Connect opens a link over conn, which it then owns, and says hello. It fills
// in the hello's time and seed. ctx bounds only the connecting.
func Connect(ctx context.Context, conn net.Conn, hello Hello) (*Link, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	incoming, err := handshake(conn)
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("wait for the agent: %w", cause(ctx, err))
	}
	link := &Link{mux: newMux(&hostConn{Reader: incoming, conn: conn}, firstHostStream), done: make(chan struct{})}
	go func() {
		link.accept()
		link.mux.close()
		close(link.done)
	}()

	hello.Now = time.Now()
	hello.Seed = make([]byte, 64)
	rand.Read(hello.Seed)
	reply, err := link.Call(ctx, Request{Hello: &hello})
	if err == nil && (reply.Version < 1 || reply.Version > Version) {
		const mismatch = "the machine's agent has version %d and this host speaks up to %d"
		err = protocol.ErrSnapshotMismatch.Errorf(mismatch, reply.Version, Version)
	}
	if err == nil && !stop() {
		err = context.Cause(ctx) // too late: conn is being closed
	}
	if err != nil {
		link.Close()
		return nil, fmt.Errorf("greet the agent: %w", err)
	}
	link.AgentVersion = reply.Version
	link.Earlier = reply.Status
	return link, nil
}

func handshake(conn net.Conn) (io.Reader, error) {
	nonce := []byte(rand.Text())
	// The guest may be stuck writing old output, so read while writing.
	written := make(chan error, 1)
	go func() {
		_, err := conn.Write(appendRecord(make([]byte, paddingBytes), recordOpen, nonce))
		written <- err
	}()
	incoming := bufio.NewReaderSize(conn, 64<<10)
	err := discardThrough(incoming, nonce)
	if err != nil {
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

// hostConn wraps what the multiplexer writes in records.
type hostConn struct {
	io.Reader
	conn   net.Conn
	buffer []byte
}

func (c *hostConn) Write(p []byte) (int, error) {
	c.buffer = c.buffer[:0]
	for part := range slices.Chunk(p, maxRecordData) {
		c.buffer = appendRecord(c.buffer, recordData, part)
	}
	if _, err := c.conn.Write(c.buffer); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *hostConn) Close() error { return c.conn.Close() }

// Open sends a request on a new stream, which the caller closes.
func (l *Link) Open(request Request) (*Stream, error) {
	conn, err := l.mux.open()
	if err != nil {
		l.Close()
		return nil, fmt.Errorf("%w: %w", ErrLinkLost, err)
	}
	stream := &Stream{conn: conn}
	if err := stream.SendJSON(KindJSON, request); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

// Call sends a request and returns its reply. A refusal by the agent is a
// [*protocol.Problem]. A guest that takes no bytes at all can hold a call past
// the end of ctx, until the link is closed.
func (l *Link) Call(ctx context.Context, request Request) (Reply, error) {
	stream, err := l.Open(request)
	if err != nil {
		return Reply{}, cause(ctx, err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	reply, err := stream.Reply()
	return reply, cause(ctx, err)
}

// refusals are the codes that an agent may use. It cannot, for instance, declare its session deleted.
var refusals = []protocol.Code{
	protocol.ErrProgramNotFound, protocol.ErrCwdNotFound, protocol.ErrUserNotFound,
	protocol.ErrStartFailed, protocol.ErrProcessEnded, protocol.ErrLimitExceeded, protocol.ErrTooLarge,
	protocol.ErrFileNotFound, protocol.ErrFileExists, protocol.ErrNotAFile, protocol.ErrNotAFolder,
	protocol.ErrFolderNotEmpty, protocol.ErrPermissionDenied, protocol.ErrPathNotAllowed, protocol.ErrDiskFull,
	protocol.ErrInvalidArchive, protocol.ErrInvalidRange, protocol.ErrInvalidRequest, protocol.ErrConflict,
	protocol.ErrPortClosed,
}

// Reply reads the agent's reply.
func (s *Stream) Reply() (Reply, error) {
	var reply Reply
	if err := s.ReceiveJSON(&reply); err != nil {
		return Reply{}, err
	}
	return reply.checked()
}

func (reply Reply) checked() (Reply, error) {
	switch {
	case reply.Code == "":
		return reply, reply.checkReports()
	case slices.Contains(refusals, reply.Code):
		return Reply{}, reply.Code.Errorf("%.1000s", strings.ToValidUTF8(reply.Detail, "?"))
	}
	return Reply{}, fmt.Errorf("the agent failed: %.1000q", reply.Detail)
}

// Done is closed when the link has ended.
func (l *Link) Done() <-chan struct{} { return l.done }

// Close ends the link and all its streams.
func (l *Link) Close() {
	l.mux.close()
	<-l.done
}

// cause prefers the end of ctx to the failure that it provoked.
func cause(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
