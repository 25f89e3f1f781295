//go:build linux

package gvisor

import (
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// linkBytes is what each direction holds, which is enough for the padding that starts a link.
const linkBytes = 256 << 10

// link is the host's ends of the two pipes to the agent. Like a serial port, they last as long as the sandbox, and
// a restore puts new ones in their place.
type link struct{ from, to *os.File }

// openLink also returns the guest's ends, in the order of [devices.LinkInput] and [devices.LinkOutput].
func openLink() (_ link, guestEnds []*os.File, err error) {
	guestInput, to, err := os.Pipe()
	if err != nil {
		return link{}, nil, err
	}
	from, guestOutput, err := os.Pipe()
	if err != nil {
		closeAll(guestInput, to)
		return link{}, nil, err
	}
	guestEnds = []*os.File{guestInput, guestOutput}
	for _, end := range guestEnds {
		_, _ = unix.FcntlInt(end.Fd(), unix.F_SETPIPE_SZ, linkBytes) // it is then only slower
	}
	return link{from, to}, guestEnds, nil
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // nothing is written to them that a close could lose
	}
}

func (l link) close() { closeAll(l.from, l.to) }

// dial returns a connection that can be closed while the pipes stay open.
func (l link) dial() (net.Conn, error) {
	from, err := duplicate(l.from)
	if err != nil {
		return nil, err
	}
	to, err := duplicate(l.to)
	if err != nil {
		closeAll(from)
		return nil, err
	}
	return linkConn{from, to}, nil
}

func duplicate(file *os.File) (*os.File, error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied int
	var failure error
	err = raw.Control(func(fd uintptr) { copied, failure = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, failure); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "link"), nil
}

type linkConn link

func (c linkConn) Read(p []byte) (int, error)  { return c.from.Read(p) }
func (c linkConn) Write(p []byte) (int, error) { return c.to.Write(p) }
func (c linkConn) Close() error                { return errors.Join(c.from.Close(), c.to.Close()) }
func (c linkConn) LocalAddr() net.Addr         { return &net.UnixAddr{} }
func (c linkConn) RemoteAddr() net.Addr        { return &net.UnixAddr{} }

func (c linkConn) SetReadDeadline(at time.Time) error  { return c.from.SetReadDeadline(at) }
func (c linkConn) SetWriteDeadline(at time.Time) error { return c.to.SetWriteDeadline(at) }

func (c linkConn) SetDeadline(at time.Time) error {
	return errors.Join(c.SetReadDeadline(at), c.SetWriteDeadline(at))
}
