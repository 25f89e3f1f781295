// Package network joins a session's guest to the world: connections in to its ports, and its way out.
package network

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/queue"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
)

const (
	// maxTunnels bounds the connections to one guest's ports, and maxWaiting those that wait for a place.
	maxTunnels = 256
	maxWaiting = 1024
	// placeTimeout is shorter than the SDKs wait for a handshake.
	placeTimeout = 25 * time.Second
	// abandonedAfter is how long a guest may be silent towards a client that has no more to send, while others wait.
	// TCP does not say whether such a client still listens, and some servers never close their end.
	abandonedAfter = 5 * time.Second
	reclaimEvery   = 250 * time.Millisecond
)

// Ports is the ports of one session's guest.
type Ports struct {
	guest       guestconn.Waker
	audit       *audit.Recorder
	hangTimeout time.Duration
	places      *queue.Queue

	mu          sync.Mutex
	tunnels     []*tunnel // oldest first
	lastTraffic time.Time
}

// NewPorts returns ports whose guest has hangTimeout to answer a dial.
func NewPorts(guest guestconn.Waker, audit *audit.Recorder, hangTimeout time.Duration) *Ports {
	places := queue.New(queue.Limit{
		What: "connections to a session's ports", Places: maxTunnels, Waiting: maxWaiting, Patience: placeTimeout,
	})
	return &Ports{guest: guest, audit: audit, hangTimeout: hangTimeout, places: places}
}

// Busy reports whether a connection is open, or about to be.
func (p *Ports) Busy() bool { return p.places.Len() > 0 }

// Jobs returns how many connections have a client that may be waiting for the guest.
func (p *Ports) Jobs() (jobs int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.tunnels {
		if t.use != cluster.PortHotReload && !t.guestEnded {
			jobs++
		}
	}
	return jobs
}

// LastTraffic returns when a byte that counts as activity last went to or from a port.
func (p *Ports) LastTraffic() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lastTraffic
}

// Dial waits for a place, wakes the session and connects to a port in its guest. The connection
// has a CloseWrite method, and ends at a pause.
func (p *Ports) Dial(ctx context.Context, port int, use cluster.PortUse) (net.Conn, error) {
	leave, err := p.awaitPlace(ctx)
	if err != nil {
		return nil, err
	}
	t := &tunnel{ports: p, caller: ctx, port: port, use: use, leave: leave}
	dial := func(link *guest.Link) (err error) {
		ctx, cancel := link.Within(ctx, p.hangTimeout, guest.ErrLinkLost)
		defer cancel()
		t.Conn, err = link.DialPort(ctx, port)
		return err
	}
	err = p.guest.WithLink(ctx, dial)
	if errors.Is(err, protocol.ErrInterrupted) { // nothing has been sent yet
		err = p.guest.WithLink(ctx, dial)
	}
	if err != nil {
		leave()
		return nil, err
	}
	p.audit.Record(ctx, protocol.AuditEvent{Kind: protocol.AuditAttached, Detail: "port", Port: port})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tunnels = append(p.tunnels, t)
	return t, nil
}

// awaitPlace takes places back from abandoned connections for as long as it waits.
func (p *Ports) awaitPlace(ctx context.Context) (leave func(), err error) {
	p.reclaim(1)
	waiting, stop := context.WithCancel(ctx)
	var reclaiming sync.WaitGroup
	reclaiming.Go(func() {
		for cluster.Sleep(waiting, reclaimEvery) == nil {
			p.reclaim(0)
		}
	})
	defer reclaiming.Wait()
	defer stop()
	return p.places.Enter(ctx)
}

// reclaim ends as many abandoned connections as there are callers who wait, or are about to.
func (p *Ports) reclaim(arriving int) {
	var taken []*tunnel
	p.mu.Lock()
	for p.places.Len()+arriving > maxTunnels {
		i := slices.IndexFunc(p.tunnels, (*tunnel).abandoned)
		if i < 0 {
			break
		}
		t := p.tunnels[i]
		p.remove(t)
		taken = append(taken, t)
	}
	p.mu.Unlock()
	for _, t := range taken {
		_ = t.Conn.Close() // its reader fails, and closes the tunnel
	}
}

// remove frees a connection's place, if it still has one. It needs the lock.
func (p *Ports) remove(t *tunnel) {
	p.tunnels = slices.DeleteFunc(p.tunnels, func(other *tunnel) bool { return other == t })
	t.leave()
}
