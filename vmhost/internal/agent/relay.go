//go:build linux

package agent

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	// drainTimeout is how long a program gets to take what came before its connection failed.
	drainTimeout = time.Second
	// dialTimeout bounds the wait for a server whose backlog is full.
	dialTimeout = 10 * time.Second
)

// relay copies both ways until the connection is over, and closes far. The caller closes local.
// halfClosed is called once local's end of file has been passed on.
func relay(local *net.TCPConn, far *guest.Conn, halfClosed func()) error {
	var farErr error
	var sending, watching sync.WaitGroup
	watching.Go(func() {
		farErr = far.Wait()
		if farErr != nil {
			_ = local.SetWriteDeadline(time.Now().Add(drainTimeout))
		}
		_ = local.SetReadDeadline(time.Unix(1, 0))
	})
	sending.Go(func() {
		readErr, writeErr := copyUntilEOF(far, local)
		switch {
		case writeErr != nil || errors.Is(readErr, os.ErrDeadlineExceeded):
			// far has closed, and may have left data to deliver.
		case readErr != nil:
			far.Reset()
		default:
			_ = far.CloseWrite()
			halfClosed()
		}
	})
	err := cmp.Or(copyUntilEOF(local, far))
	if err == nil {
		_ = local.CloseWrite()
		sending.Wait()
	}
	far.Reset() // after an end of file each way, the same as closing
	watching.Wait()
	sending.Wait()
	return cmp.Or(farErr, err)
}

// copyUntilEOF copies until the end of file, and says which side failed if one did.
func copyUntilEOF(to io.Writer, from io.Reader) (readErr, writeErr error) {
	buffer := make([]byte, guest.BestData)
	for readErr == nil && writeErr == nil {
		var n int
		n, readErr = from.Read(buffer)
		if n > 0 {
			_, writeErr = to.Write(buffer[:n])
		}
	}
	// A lost link wraps the end of file of its stream.
	if errors.Is(readErr, io.EOF) && !errors.Is(readErr, guest.ErrLinkLost) {
		readErr = nil
	}
	return readErr, writeErr
}

// closeTCP closes a connection, with a reset if it failed.
func closeTCP(conn *net.TCPConn, failure error) {
	if failure != nil {
		_ = conn.SetLinger(0)
	}
	_ = conn.Close()
}

// servePort joins a stream to a server in the guest.
func servePort(port int, stream *guest.Stream) {
	server, err := dialServer(port)
	if err != nil {
		_ = stream.SendJSON(guest.KindJSON, orRefusal(guest.Reply{}, err)) // or the host reports it as interrupted
		return
	}
	err = stream.SendJSON(guest.KindJSON, guest.Reply{})
	if err == nil {
		err = relay(server, guest.NewConn(stream), func() {})
	}
	closeTCP(server, err)
}

// dialServer connects to whatever listens on the port, at any of the guest's addresses.
func dialServer(port int) (*net.TCPConn, error) {
	conn := dialFirst(port, netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback())
	if conn == nil {
		conn = dialFirst(port, listeningAddresses(port)...)
	}
	if conn == nil {
		return nil, protocol.ErrPortClosed.Errorf("nothing in the session accepts connections on port %d", port)
	}
	return conn, nil
}

func dialFirst(port int, addresses ...netip.Addr) *net.TCPConn {
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	for _, address := range addresses {
		if conn, err := dialer.Dial("tcp", netip.AddrPortFrom(address, uint16(port)).String()); err == nil {
			return conn.(*net.TCPConn)
		}
	}
	return nil
}
