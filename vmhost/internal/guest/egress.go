package guest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/queue"
)

// How many connections to the outside a guest may have at once, how many more may wait, and for how long.
const (
	MaxConnections        = 256
	MaxWaitingConnections = 768
	connectionPatience    = time.Minute
)

// MaxLookups is how many lookups the host makes at once. The agent keeps others waiting.
const MaxLookups = 32

const (
	// maxEgressStreams bounds the agent's open streams, with room for those that are being told of a limit.
	maxEgressStreams = MaxConnections + MaxWaitingConnections + 4*MaxLookups
	maxName          = 253
)

// Egress makes a guest's lookups and connections. The text of a [*protocol.Problem] that it returns is shown to
// the guest's user. A name is in lower case and has no final dot.
type Egress interface {
	// Resolve fails unless the guest may know the name. It returns the name's public IPv4 addresses, if it
	// knows any, and whether the name has only internal ones.
	Resolve(ctx context.Context, name string) (public []netip.Addr, internal bool, err error)
	// Choose returns the name or the address, for a connection to an address that a lookup of the name gave.
	Choose(name string, address netip.Addr, port int) string
	// Serve carries one connection to a name or an address, and returns when it has ended. The
	// caller closes conn, which has the methods CloseWrite and Closed,
	// and resets it if there is an error.
	Serve(ctx context.Context, host string, port int, conn net.Conn) error
	// RecordRefusal is told of a connection that was one too many.
	RecordRefusal(host string, port int, why error)
}

// egressRequest opens a stream of the agent's, and gets a [Reply]. With no port it is a lookup.
// Otherwise the stream becomes a [Conn], on which a second reply may say why it failed.
type egressRequest struct {
	Host string `json:"host"`
	Port int    `json:"port,omitempty"`
	// Address is the real one that the program connected to, if Host is a name that has it.
	Address netip.Addr `json:"address,omitzero"`
}

// Resolved is what the host knows of a name.
type Resolved struct {
	Public   []netip.Addr `json:"public,omitempty"`
	Internal bool         `json:"internal,omitempty"`
}

func (e egressRequest) possible() bool {
	if e.Port != 0 && impossiblePort(e.Port) || e.Address.Zone() != "" {
		return false
	}
	if address, err := netip.ParseAddr(e.Host); err == nil {
		return address.Zone() == ""
	}
	for label := range strings.SplitSeq(e.Host, ".") {
		if label == "" || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(e.Host) <= maxName
}

// egressServer is one call of ServeEgress.
type egressServer struct {
	egress      Egress
	connections *queue.Queue
	lookups     *semaphore.Weighted
	arrivals    chan *Stream
	stopped     <-chan struct{}
}

// accept takes the agent's streams until the link fails, or the agent has opened too many that nobody asked for.
func (l *Link) accept() {
	for unasked := 0; unasked <= maxEgressStreams; {
		conn, ok := <-l.mux.arrivals
		if !ok {
			return
		}
		stream := &Stream{conn: conn, clock: &l.clock, limit: MaxData}
		if e := l.egressServer.Load(); e != nil {
			select {
			case e.arrivals <- stream:
				continue
			case <-e.stopped:
			}
		}
		unasked++
		stream.Close()
	}
}

// ServeEgress answers the guest's lookups and connections until the link or ctx ends, and waits for them.
func (l *Link) ServeEgress(ctx context.Context, egress Egress) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	e := &egressServer{
		egress: egress, arrivals: make(chan *Stream), stopped: ctx.Done(),
		lookups: semaphore.NewWeighted(MaxLookups),
		connections: queue.New(queue.Limit{
			What:   "the session's connections to the outside",
			Places: MaxConnections, Waiting: MaxWaitingConnections, Patience: connectionPatience,
		}),
	}
	streams := semaphore.NewWeighted(maxEgressStreams)
	l.egressServer.Store(e)
	offer, err := l.Open(Request{Egress: &struct{}{}})
	if err != nil {
		return
	}
	defer offer.Close()
	running.Go(func() {
		_, _ = offer.Receive() // nothing should come, and whatever does must not pile up
		offer.Close()
	})
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.done:
			return
		case stream := <-e.arrivals:
			if !streams.TryAcquire(1) {
				stream.Close()
				continue
			}
			running.Go(func() {
				defer streams.Release(1)
				defer stream.Close()
				defer context.AfterFunc(ctx, stream.Close)()
				e.run(ctx, stream)
			})
		}
	}
}

func (e *egressServer) run(ctx context.Context, stream *Stream) {
	var asked egressRequest
	if stream.ReceiveJSON(&asked) != nil {
		return
	}
	answer := func(reply Reply) {
		// With no answer, the agent asks again on the next link.
		if ctx.Err() == nil {
			_ = stream.SendJSON(KindJSON, reply)
		}
	}
	if !asked.possible() {
		answer(replyFor(protocol.ErrInvalidRequest.Errorf("%.100q is not a host name", asked.Host)))
		return
	}
	if asked.Port == 0 {
		answer(e.lookUp(ctx, asked.Host))
		return
	}
	leave, err := e.connections.Enter(ctx)
	if errors.Is(err, protocol.ErrLimitExceeded) {
		e.egress.RecordRefusal(asked.Host, asked.Port, err)
	}
	if err != nil {
		answer(replyFor(err))
		return
	}
	defer leave()
	e.connect(ctx, asked, stream)
}

func (e *egressServer) lookUp(ctx context.Context, name string) Reply {
	if !e.lookups.TryAcquire(1) {
		return replyFor(fmt.Errorf("more than %d lookups at once", MaxLookups))
	}
	defer e.lookups.Release(1)
	public, internal, err := e.egress.Resolve(ctx, name)
	reply := replyFor(err)
	reply.Resolved = Resolved{Public: public, Internal: internal}
	return reply
}

func (e *egressServer) connect(ctx context.Context, asked egressRequest, stream *Stream) {
	if stream.SendJSON(KindJSON, Reply{}) != nil {
		return
	}
	conn := NewConn(stream)
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		if conn.Wait() != nil {
			cancel()
		}
	})
	host := asked.Host
	if asked.Address.IsValid() {
		host = e.egress.Choose(asked.Host, asked.Address, asked.Port)
	}
	err := e.egress.Serve(ctx, host, asked.Port, servedConn{conn})
	if err == nil && ctx.Err() == nil {
		_ = conn.Close()
		return
	}
	conn.finish(func() error { return conn.transfer.SendReply(replyFor(errors.Join(err, ctx.Err()))) })
}

// servedConn leaves it to the outcome of Serve whether the guest sees an end of file or a reset.
type servedConn struct{ *Conn }

func (c servedConn) Close() error {
	c.halt()
	return nil
}

// Closed is closed once the guest reads no more. What it has written may still be there to read.
func (c servedConn) Closed() <-chan struct{} { return c.transfer.received }

// replyFor tells the guest of a problem, and of any other error only that there was one.
func replyFor(err error) Reply {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return Reply{Code: problem.Code, Detail: fmt.Sprintf("%.1000s", problem.Detail)}
	}
	if err != nil {
		return Reply{Code: protocol.ErrInternal}
	}
	return Reply{}
}

// Host is the agent's way to its [Egress], over one link. What that refuses
// is a [*protocol.Problem]. After [ErrLinkLost], a call may be repeated on the next link.
type Host struct{ mux *mux }

// Host returns the link that a request came on.
func (s *Stream) Host() *Host { return &Host{s.mux} }

// Resolve fails unless the guest may know the name.
func (h *Host) Resolve(name string) (Resolved, error) {
	stream, reply, err := h.ask(egressRequest{Host: name})
	if err == nil {
		stream.Close()
	}
	return reply.Resolved, err
}

// Dial opens a connection to a name or an address. Most refusals come later, from [Conn.Wait].
// If the program connected to one of the name's [Resolved] addresses, that is given too.
func (h *Host) Dial(host string, resolved netip.Addr, port int) (*Conn, error) {
	stream, _, err := h.ask(egressRequest{Host: host, Port: port, Address: resolved})
	if err != nil {
		return nil, err
	}
	return NewConn(stream), nil
}

func (h *Host) ask(asked egressRequest) (*Stream, Reply, error) {
	conn, err := h.mux.open()
	if err != nil {
		return nil, Reply{}, fmt.Errorf("%w: %w", ErrLinkLost, err)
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
		return nil, Reply{}, err
	}
	return stream, reply, nil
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
