package guest

import (
	"bytes"
	"io"
	"sync"
)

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
		for {
			accepted, ok := mux.accept()
			if !ok {
				break
			}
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
