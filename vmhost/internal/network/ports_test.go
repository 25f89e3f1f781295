package network

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn/conntest"
)

// newStubbornPorts has, on every port, an echo server that never closes its end.
func newStubbornPorts(t *testing.T) *Ports {
	s := conntest.New(t, func(_ guest.Request, stream *guest.Stream) {
		_ = stream.SendJSON(guest.KindJSON, guest.Reply{})
		conn := guest.NewConn(stream)
		defer conn.Close()
		_, _ = io.Copy(conn, conn)
		_ = conn.Wait()
	})
	return NewPorts(s, s.Audit, time.Minute)
}

func mustDial(t *testing.T, p *Ports, use cluster.PortUse) *tunnel {
	t.Helper()
	conn, err := p.Dial(t.Context(), 7, use)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*tunnel)
}

// drain reads a connection in the background, and tells how it ended.
func drain(conn net.Conn) <-chan error {
	ended := make(chan error, 1)
	go func() {
		_, err := io.Copy(io.Discard, conn)
		ended <- err
	}()
	return ended
}

func TestAConnectionWaitsForAPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := newPorts(t)
		if _, err := p.Dial(t.Context(), 80, cluster.PortPlain); !errors.Is(err, protocol.ErrPortClosed) || p.Busy() {
			t.Errorf("a closed port gave %v, and keeps a place: %t", err, p.Busy())
		}
		var last net.Conn
		for range maxTunnels {
			last = mustDial(t, p, cluster.PortPlain)
			drain(last)
		}
		if _, err := p.Dial(t.Context(), 7, cluster.PortPlain); !errors.Is(err, protocol.ErrLimitExceeded) {
			t.Errorf("with every client still there, one more gave %v", err)
		}
		time.AfterFunc(placeTimeout/2, func() { _ = last.Close() })
		mustDial(t, p, cluster.PortPlain)
	})
}

func TestAbandonedConnectionsGiveUpTheirPlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newStubbornPorts(t)
		slowReader := mustDial(t, p, cluster.PortPlain)
		_, _ = io.WriteString(slowReader, "kept")
		_ = slowReader.CloseWrite()
		var endings []<-chan error
		for range 299 {
			conn := mustDial(t, p, cluster.PortPlain)
			endings = append(endings, drain(conn))
			_ = conn.CloseWrite()
		}
		time.Sleep(time.Hour)
		for i, ending := range endings {
			if cut, needed := len(ending) > 0, i < 300-maxTunnels; cut != needed {
				t.Errorf("connection %d was cut: %t", i, cut)
			}
		}
		if err := <-endings[0]; err == nil {
			t.Error("a connection that was cut seems to have finished")
		}
		if _, err := io.ReadFull(slowReader, make([]byte, 4)); err != nil {
			t.Errorf("a client that was slow to read got %v", err)
		}
	})
}

func TestWhatKeepsASessionAwake(t *testing.T) {
	for name, c := range map[string]struct {
		use    cluster.PortUse
		sizes  []int
		apart  time.Duration
		jobs   int
		active bool
	}{
		"any byte of plain TCP": {cluster.PortPlain, []int{6}, time.Minute, 1, true},
		"a page's pings":        {cluster.PortStream, []int{6, 21, 6}, 20 * time.Second, 1, false},
		"a page's long pings":   {cluster.PortStream, []int{900, 900}, 3 * time.Second, 1, false},
		"a page's messages":     {cluster.PortStream, []int{300, 200}, time.Minute, 1, true},
		"typing in a page":      {cluster.PortStream, []int{7, 7, 7, 7}, time.Second / 5, 1, true},
		"hot reload":            {cluster.PortHotReload, []int{300, 200}, time.Second, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newStubbornPorts(t)
				conn := mustDial(t, p, c.use)
				drain(conn)
				for _, size := range c.sizes {
					time.Sleep(c.apart)
					_, _ = io.WriteString(conn, strings.Repeat("x", size))
					synctest.Wait()
				}
				if active := p.LastTraffic().Equal(time.Now()); active != c.active || p.Jobs() != c.jobs {
					t.Errorf("the last piece was activity: %t, and there are %d jobs", active, p.Jobs())
				}
			})
		})
	}
}

func TestAConnectionThatTheGuestHasEndedIsNoJob(t *testing.T) {
	p, _ := newPorts(t)
	conn := mustDial(t, p, cluster.PortPlain)
	_ = conn.CloseWrite()
	if err := <-drain(conn); err != nil || p.Jobs() != 0 {
		t.Errorf("it ended with %v, and there are %d jobs", err, p.Jobs())
	}
}
