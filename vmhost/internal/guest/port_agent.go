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
	shared.released.L = &shared.mu
	defer shared.endLink()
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
		mux := newMux(conn, firstAgentStream, nil)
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

	mu       sync.Mutex
	to       io.Writer
	current  *agentConn
	held     bool
	released sync.Cond
}

// readData returns the next payload, which may be empty, or io.EOF when the host starts a new link.
func (p *agentPort) readData() ([]byte, error) {
	kind, payload, err := p.records.next()
	switch {
	case err != nil:
		return nil, err
	case kind == recordOpen:
		p.nonce = bytes.Clone(payload)
		return nil, io.EOF
	case kind == recordHold:
		return nil, p.hold()
	case kind == recordResume:
		return nil, p.resume(payload)
	}
	return payload, nil
}

func (p *agentPort) open() (*agentConn, error) {
	p.endLink()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current = &agentConn{port: p}
	_, err := p.to.Write(p.nonce)
	p.nonce = nil
	return p.current, err
}

// endLink fails the writes of the current link, those that wait included.
func (p *agentPort) endLink() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current = nil
	p.held = false
	p.released.Broadcast()
}

func (p *agentPort) hold() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = true
	_, err := p.to.Write(appendFrame(nil, frameHeld, 0, nil))
	return err
}

func (p *agentPort) resume(nonce []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	answer := byte(resumeRefused)
	if p.held {
		answer = resumeAccepted
	}
	p.held = false
	p.released.Broadcast()
	_, err := p.to.Write(append(bytes.Clone(nonce), answer))
	return err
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
	for c.port.held && c.port.current == c {
		c.port.released.Wait()
	}
	if c.port.current != c {
		return 0, io.ErrClosedPipe
	}
	return c.port.to.Write(p)
}

func (c *agentConn) Close() error { return nil }
