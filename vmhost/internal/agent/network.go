//go:build linux

package agent

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/wait"
)

// linkTimeout is how long a lookup or a new connection waits for a link, as after a snapshot.
const linkTimeout = 10 * time.Second

// network carries the guest's lookups and connections to the host.
type network struct {
	// explain shows the owner of a socket why the host refused it, if err says.
	explain     func(client socket, err error)
	names       *aliases
	destination func(*net.TCPConn) (netip.AddrPort, error)
	halfClosed  halfClosed

	mu   wait.Monitor
	host *guest.Host // nil between links
}

// startNetwork serves whichever sockets the setup has. A guest without a network is still of use.
func startNetwork(setup Setup, explain func(socket, error)) *network {
	n := &network{explain: explain, names: newAliases(), destination: setup.Destination}
	if n.destination == nil {
		n.destination = localAddress
	}
	// The host refuses those past its limit, and says why. This only bounds the agent's memory.
	var connections errgroup.Group
	connections.SetLimit(guest.MaxConnections + guest.MaxWaitingConnections + guest.MaxLookups)
	for _, listener := range setup.Intercepted {
		go n.accept(listener, &connections)
	}
	if setup.NameServer != nil {
		go n.serveDNS(setup.NameServer)
	}
	return n
}

// use sends everything over the link of a stream, until that stream ends.
func (n *network) use(offer *guest.Stream) {
	host := offer.Host()
	n.mu.Change(func() { n.host = host })
	_, _ = offer.Receive() // the host sends nothing more
	n.mu.Change(func() {
		if n.host == host {
			n.host = nil
		}
	})
}

// withHost calls ask, and again on the next link if this one turns out to be lost.
func (n *network) withHost(ask func(*guest.Host) error) error {
	for {
		n.mu.Lock()
		host, changed := n.host, n.mu.Changed()
		n.mu.Unlock()
		if host != nil {
			if err := ask(host); !errors.Is(err, guest.ErrLinkLost) {
				return err
			}
		}
		select {
		case <-changed:
		case <-time.After(linkTimeout):
			return guest.ErrLinkLost
		}
	}
}

func (n *network) accept(listener *net.TCPListener, connections *errgroup.Group) {
	for {
		client, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond) // memory or descriptors ran short
			continue
		}
		connections.Go(func() error {
			n.carry(client)
			return nil
		})
	}
}

func localAddress(conn *net.TCPConn) (netip.AddrPort, error) {
	return conn.LocalAddr().(*net.TCPAddr).AddrPort(), nil
}

func (n *network) carry(client *net.TCPConn) {
	to, err := n.destination(client)
	if err != nil {
		closeTCP(client, err)
		return
	}
	from := socket{protocol: "tcp", port: client.RemoteAddr().(*net.TCPAddr).Port, peerPort: int(to.Port())}
	name, resolved := n.names.hostOf(to.Addr().Unmap())
	var conn *guest.Conn
	err = n.withHost(func(host *guest.Host) (err error) {
		conn, err = host.Dial(name, resolved, int(to.Port()))
		return err
	})
	if err == nil {
		err = relay(client, conn, func() { n.halfClosed.add(client, from, conn.Reset) })
		n.halfClosed.remove(client)
	}
	n.explain(from, err)
	closeTCP(client, err)
}
