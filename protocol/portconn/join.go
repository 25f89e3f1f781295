package portconn

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// probeEvery is how often a TCP peer that has no more to send is checked for having gone.
const probeEvery = time.Second

// Join copies between two connections, passing on half closes, until both
// directions have finished, one connection fails or ctx ends. It closes both,
// in a way that tells a failure from a finish, and returns that failure.
func Join(ctx context.Context, a, b io.ReadWriteCloser) error {
	ctx, stop := context.WithCancelCause(ctx) // io.EOF is a finish
	defer stop(nil)
	var finished atomic.Int32
	var workers sync.WaitGroup
	for _, way := range [][2]io.ReadWriteCloser{{a, b}, {b, a}} {
		from, to := way[0], way[1]
		copied := make(chan struct{})
		workers.Go(func() {
			defer close(copied)
			err := copyOneWay(ctx, to, from)
			if !errors.Is(err, io.EOF) || finished.Add(1) == 2 {
				stop(err)
			}
		})
		if conn, ok := from.(*Conn); ok {
			workers.Go(func() { stop(conn.await(ctx, copied)) })
		}
		local, isTCP := from.(*net.TCPConn)
		if far, ok := to.(*Conn); ok && isTCP {
			workers.Go(func() {
				<-copied
				stop(awaitGone(ctx, local, far))
			})
		}
		workers.Go(func() {
			<-ctx.Done()
			closeWith(from, failure(ctx))
		})
	}
	workers.Wait()
	return failure(ctx)
}

func failure(ctx context.Context) error {
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// copyOneWay returns [io.EOF] once it has passed on all that there is.
func copyOneWay(ctx context.Context, to io.Writer, from io.Reader) error {
	for buffer := make([]byte, chunkBytes); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				linger(ctx) // it may have answered before it stopped reading
				return err
			}
		}
		if half, ok := to.(interface{ CloseWrite() error }); ok && errors.Is(err, io.EOF) {
			_ = half.CloseWrite() // if it is broken, the other direction finds out
		}
		if err != nil {
			return err
		}
	}
}

// await returns why c ended, which copyOneWay cannot see once it has finished or while it is held back.
func (c *Conn) await(ctx context.Context, copied <-chan struct{}) error {
	select {
	case <-c.ctx.Done():
	case <-ctx.Done():
	}
	if failure(c.ctx) != nil {
		linger(ctx)
	} else {
		<-copied
	}
	return context.Cause(c.ctx)
}

// awaitGone returns [io.EOF] once a local peer that had finished sending has gone altogether, and the far end has all
// that it sent. Its closing looks like a half close until a keep-alive probe is refused. No read tells of that, but
// an empty write does.
func awaitGone(ctx context.Context, local *net.TCPConn, far *Conn) error {
	for err := error(nil); err == nil; _, err = local.Write(nil) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(probeEvery):
		}
	}
	_ = far.socket.Ping(ctx) // answered after all before it; if it fails, the connection is over anyway
	return io.EOF
}

func closeWith(conn io.Closer, why error) {
	switch conn := conn.(type) {
	case *Conn:
		conn.End(why)
	case *net.TCPConn:
		if why != nil {
			_ = conn.SetLinger(0) // a reset
		}
	}
	_ = conn.Close()
}
