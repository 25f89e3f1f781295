package guest

import (
	"errors"
	"fmt"
)

// Host is the agent's way to its [Egress], over one link. What that refuses
// is a [*protocol.Problem]. After [ErrLinkLost], a call may be repeated on the next link.
type Host struct{ mux *mux }

// Host returns the link that a request came on.
func (s *Stream) Host() *Host { return &Host{s.mux} }

// Resolve returns nil if the guest may know the name.
func (h *Host) Resolve(name string) error {
	stream, err := h.ask(egressRequest{Host: name})
	if err == nil {
		stream.Close()
	}
	return err
}

// Dial opens a connection to a name or an address. Most refusals come later, from [Conn.Wait].
func (h *Host) Dial(host string, port int) (*Conn, error) {
	stream, err := h.ask(egressRequest{Host: host, Port: port})
	if err != nil {
		return nil, err
	}
	return NewConn(stream), nil
}

func (h *Host) ask(asked egressRequest) (*Stream, error) {
	conn, err := h.mux.open()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrLinkLost, err)
	}
	stream := &Stream{conn: conn}
	var reply Reply
	err = stream.SendJSON(KindJSON, asked)
	if err == nil {
		err = stream.ReceiveJSON(&reply)
	}
	if err == nil {
		err = reply.asError()
	}
	if err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

// asError undoes replyFor.
func (reply Reply) asError() error {
	switch {
	case reply.Code == "":
		return nil
	case reply.Detail == "":
		return errors.New("the other end of the link failed")
	}
	return reply.Code.Errorf("%s", reply.Detail)
}
