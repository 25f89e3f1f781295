//go:build linux

package agent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/cilium/ebpf/link"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// linkPatience is how long a lookup or a new connection waits for a link, as after a snapshot.
const linkPatience = 10 * time.Second

// network carries the guest's lookups and connections to the host.
type network struct {
	// explain shows the owner of a socket why the outside refused it, if err says.
	explain     func(client socket, err error)
	names       standIns
	attachments []link.Link // kept from the garbage collector, which would close them

	mu      sync.Mutex
	host    *guest.Host   // nil between links
	changed chan struct{} // closed and replaced when host changes
}

// startNetwork does what the kernel allows. A guest without a network is still of use.
func startNetwork(explain func(socket, error)) *network {
	n := &network{explain: explain, changed: make(chan struct{})}
	// The host refuses those past its limit, and says why. This only bounds the agent's memory.
	places := make(chan struct{}, 2*guest.MaxConnections)
	for _, f := range []family{ipv4, ipv6} {
		listener, attachment, err := f.intercept()
		if err != nil {
			fmt.Fprintf(os.Stderr, "berth-agent: no network from %s: %v\n", f.own, err)
			continue
		}
		n.attachments = append(n.attachments, attachment)
		go n.accept(listener, places)
	}
	if err := n.startDNS(); err != nil {
		fmt.Fprintf(os.Stderr, "berth-agent: no DNS: %v\n", err)
	}
	return n
}

// use sends everything over the link of a stream, until that stream ends.
func (n *network) use(offer *guest.Stream) {
	host := offer.Host()
	n.mu.Lock()
	n.setHost(host)
	n.mu.Unlock()
	_, _ = offer.Receive() // the host sends nothing more
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.host == host {
		n.setHost(nil)
	}
}

func (n *network) setHost(host *guest.Host) {
	close(n.changed)
	n.host, n.changed = host, make(chan struct{})
}

// withHost calls ask, and again on the next link if this one turns out to be lost.
func (n *network) withHost(ask func(*guest.Host) error) error {
	for {
		n.mu.Lock()
		host, changed := n.host, n.changed
		n.mu.Unlock()
		if host != nil {
			if err := ask(host); !errors.Is(err, guest.ErrLinkLost) {
				return err
			}
		}
		select {
		case <-changed:
		case <-time.After(linkPatience):
			return guest.ErrLinkLost
		}
	}
}

func (n *network) accept(listener *net.TCPListener, places chan struct{}) {
	for {
		client, err := listener.AcceptTCP()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // memory or descriptors ran short
			continue
		}
		places <- struct{}{}
		go func() {
			defer func() { <-places }()
			n.carry(client)
		}()
	}
}

func (n *network) carry(client *net.TCPConn) {
	to, from := client.LocalAddr().(*net.TCPAddr), client.RemoteAddr().(*net.TCPAddr)
	var conn *guest.Conn
	err := n.withHost(func(host *guest.Host) (err error) {
		conn, err = host.Dial(n.names.nameOf(to.AddrPort().Addr().Unmap()), to.Port)
		return err
	})
	if err == nil {
		err = relay(client, conn)
	}
	n.explain(socket{protocol: "tcp", port: from.Port, peerPort: to.Port}, err)
	hangUp(client, err)
}
