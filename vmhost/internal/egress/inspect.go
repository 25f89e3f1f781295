package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"regexp"
)

// maxHeadBytes bounds the head of an HTTP message.
const maxHeadBytes = 64 << 10

// inspector copies what a guest sends, unchanged, and holds back each name in it until that is checked.
type inspector struct {
	in    *bufio.Reader
	out   io.Writer
	check func(what, name string) error
}

// inspect copies until the guest has ended, and returns a problem if it refused something.
// What is neither TLS nor HTTP passes unread.
func inspect(out io.Writer, guest io.Reader, port int, check func(what, name string) error) error {
	i := &inspector{in: bufio.NewReaderSize(guest, 32<<10), out: out, check: check}
	if err := i.run(port); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (i *inspector) run(port int) error {
	// Another protocol may begin at the start, and after a request to switch.
	for mayChange := true; ; {
		if mayChange && i.startsTLS(port) {
			if err := i.hello(); err != nil {
				return err
			}
			break
		}
		line, passed, err := i.requestLine()
		if err != nil {
			return err
		}
		if line == nil && mayChange {
			break
		}
		if line == nil {
			return unreadable("HTTP request")
		}
		if string(line) == http2Line {
			return i.http2(passed)
		}
		mayChange, err = i.request(line, passed)
		if err != nil {
			return err
		}
	}
	_, err := io.Copy(i.out, struct{ io.Reader }{i.in})
	return err
}

func unreadable(what string) error {
	return denied("the %s is malformed, ambiguous or too large, so the name in it cannot be checked", what)
}

// startsTLS tells a TLS record from the little-endian lengths with which MySQL and MongoDB begin.
func (i *inspector) startsTLS(port int) bool {
	const changeCipherSpec, applicationData, clientHello = 20, 23, 1
	start, err := i.in.Peek(1)
	if err != nil || start[0] < changeCipherSpec || start[0] > applicationData {
		return false
	}
	if port == 443 {
		return true
	}
	start, err = i.in.Peek(2)
	if err != nil || start[1] != 3 {
		return false
	}
	start, err = i.in.Peek(6)
	return err == nil && (start[2] != 0 || start[5] == clientHello)
}

// hello passes on a ClientHello, however it is split, if its name is right or it has none.
func (i *inspector) hello() error {
	var held bytes.Buffer
	var hello *tls.ClientHelloInfo
	// The handshake fails on purpose. The library bounds what it reads.
	_ = tls.Server(readOnlyConn{in: io.TeeReader(i.in, &held)}, &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = info
			return nil, errors.ErrUnsupported
		},
	}).Handshake()
	if hello == nil {
		return unreadable("TLS hello")
	}
	if hello.ServerName != "" {
		if err := i.check("TLS server name", hello.ServerName); err != nil {
			return err
		}
	}
	_, err := held.WriteTo(i.out)
	return err
}

// readOnlyConn is as much of a connection as reading a ClientHello takes. It drops what is written.
type readOnlyConn struct {
	net.Conn
	in io.Reader
}

func (c readOnlyConn) Read(p []byte) (int, error) { return c.in.Read(p) }
func (readOnlyConn) Write(p []byte) (int, error)  { return len(p), nil }

// These are laxer than HTTP, as servers are. What they let in is then parsed strictly.
var (
	mayBeRequest = regexp.MustCompile("^[\\s\\v]*[-!#$%&'*+.^_`|~0-9A-Za-z]*([\\s\\v]|$)")
	isRequest    = regexp.MustCompile(`(?i)[\s\v]HTTP/[0-9.]+[\s\v]*$|^\s*GET\s+https?://`)
)

// requestLine reads the line that starts an HTTP request, or returns nil at the first sign of anything else.
//
// A client of another protocol may wait for an answer in mid-line, so the line is passed on as it comes,
// but for the piece that ends it. No server acts on it before that. passed counts the bytes that have gone.
func (i *inspector) requestLine() (line []byte, passed int, err error) {
	const ends = 256 // all that is looked at of a long line, at either end
	for tooLong := false; ; {
		if _, err := i.in.Peek(1); err != nil {
			return nil, 0, err
		}
		piece, _ := i.in.Peek(i.in.Buffered())
		end := bytes.IndexByte(piece, '\n')
		if end >= 0 {
			piece = piece[:end+1]
		}
		passed = len(line)
		line = append(line, piece...)
		switch {
		case !mayBeRequest.Match(line[:min(ends, len(line))]):
			return nil, 0, nil
		case end < 0:
		case len(bytes.TrimSpace(line)) == 0 && !tooLong: // servers skip empty lines
			line = nil
		case !isRequest.Match(line):
			return nil, 0, nil
		case tooLong:
			return nil, 0, unreadable("HTTP request")
		default:
			_, err := i.in.Discard(len(piece))
			return line, passed, err
		}
		if _, err := io.CopyN(i.out, i.in, int64(len(piece))); err != nil {
			return nil, 0, err
		}
		if len(line) > maxHeadBytes {
			line = append(line[:ends], line[len(line)-ends:]...)
			tooLong = true
		}
	}
}
