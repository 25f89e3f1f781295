package guest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// fakeEgress is an Egress in which a lookup is a connection to port 0.
type fakeEgress func(ctx context.Context, host string, port int, conn net.Conn) error

func (w fakeEgress) Resolve(ctx context.Context, name string) ([]netip.Addr, bool, error) {
	return nil, false, w(ctx, name, 0, nil)
}

func (fakeEgress) Choose(_ string, address netip.Addr, _ int) string { return address.String() }

func (h *Host) lookUp(name string) error {
	_, err := h.Resolve(name)
	return err
}

func (w fakeEgress) Serve(ctx context.Context, host string, port int, conn net.Conn) error {
	return w(ctx, host, port, conn)
}

func (fakeEgress) RecordRefusal(string, int, error) {}

// served is both ends of a link whose egress is served until the test ends.
type served struct {
	*Host
	link  *Link
	cable *cable
}

func serving(t *testing.T, egress fakeEgress) served {
	hosts := make(chan *Host)
	c := newCable(t, greeting(func(request Request, s *Stream) {
		if request.Egress == nil {
			replying(Reply{Status: &Status{}})(request, s)
			return
		}
		hosts <- s.Host()
		silent(request, s)
	}))
	link, err := Connect(t.Context(), c.plug(whole, whole), Hello{})
	must(t, err)
	t.Cleanup(link.Close)
	var running sync.WaitGroup
	running.Go(func() { link.ServeEgress(t.Context(), egress) })
	t.Cleanup(running.Wait)
	return served{<-hosts, link, c}
}

func (s served) open(t *testing.T, port int) *Conn {
	t.Helper()
	conn, err := s.Dial("example.test", netip.Addr{}, port)
	must(t, err)
	t.Cleanup(conn.Reset)
	return conn
}

func stalling(ctx context.Context, _ string, _ int, _ net.Conn) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestGuestHearsOfProblemsButNotOfOtherErrors(t *testing.T) {
	host := serving(t, func(_ context.Context, name string, _ int, _ net.Conn) error {
		return map[string]error{
			"denied.test": fmt.Errorf("policy: %w", protocol.ErrNetworkDenied.Errorf("not on the list")),
			"broken.test": errors.New("a detail of the host's"),
		}[name]
	})
	must(t, host.lookUp("allowed.test"))
	problem, ok := errors.AsType[*protocol.Problem](host.lookUp("denied.test"))
	if !ok || problem.Detail != "not on the list" {
		t.Errorf("a refusal came as %v", problem)
	}
	if err := host.lookUp("broken.test"); err == nil || strings.Contains(err.Error(), "detail") {
		t.Errorf("a failure came as %v", err)
	}
}

func TestConnectionCarriesBothWaysAndHalfCloses(t *testing.T) {
	conn := serving(t, func(_ context.Context, name string, port int, conn net.Conn) error {
		_, err := io.Copy(conn, conn)
		fmt.Fprint(conn, name, port)
		return err
	}).open(t, 7)
	sent := make([]byte, 5*connWindow+1)
	rand.Read(sent)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	must(t, errors.Join(err, conn.Wait()))
	if string(got) != string(sent)+"example.test7" {
		t.Errorf("got %d other bytes", len(got))
	}
}

func TestFailureIsNoEndOfFileEvenIfServeClosed(t *testing.T) {
	conn := serving(t, func(_ context.Context, _ string, _ int, conn net.Conn) error {
		fmt.Fprint(conn, "part")
		conn.Close()
		return protocol.ErrLimitExceeded.Errorf("too many bytes")
	}).open(t, 80)
	got, err := io.ReadAll(conn)
	if string(got) != "part" || err == nil || !errors.Is(conn.Wait(), protocol.ErrLimitExceeded) {
		t.Errorf("got %q, %v and then %v", got, err, conn.Wait())
	}
}

func TestStalledConnectionsHoldUpNothingAndEndWithTheLink(t *testing.T) {
	host := serving(t, stalling)
	var conn *Conn
	for range 2 * PipeWindow / connWindow {
		conn = host.open(t, 80)
		_, err := conn.Write(make([]byte, connWindow))
		must(t, err)
	}
	_, err := host.link.Status(t.Context(), time.Hour)
	must(t, err)
	must(t, conn.SetWriteDeadline(time.Now().Add(time.Millisecond)))
	if _, err := conn.Write([]byte{0}); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a write past the window: %v", err)
	}
	// The agent learns that a link has ended when the next one opens.
	host.link.Close()
	next, err := Connect(t.Context(), host.cable.plug(whole, whole), Hello{})
	must(t, err)
	defer next.Close()
	if err := conn.Wait(); !errors.Is(err, ErrLinkLost) {
		t.Errorf("the connection ended with %v", err)
	}
	if err := host.lookUp("example.test"); !errors.Is(err, ErrLinkLost) {
		t.Errorf("a lookup on the old link: %v", err)
	}
}

func TestConnectionsAndLookupsAreBounded(t *testing.T) {
	asked := make(chan struct{}, MaxConnections+MaxLookups)
	host := serving(t, func(ctx context.Context, name string, port int, conn net.Conn) error {
		asked <- struct{}{}
		return stalling(ctx, name, port, conn)
	})
	var first *Conn
	for range MaxConnections {
		first = cmp.Or(first, host.open(t, 80))
	}
	for range MaxLookups {
		go func() { _ = host.lookUp("example.test") }()
	}
	for range cap(asked) {
		<-asked
	}
	dialed := make(chan error, MaxWaitingConnections+1)
	for range cap(dialed) {
		go func() {
			_, err := host.Dial("example.test", netip.Addr{}, 80)
			dialed <- err
		}()
	}
	if err := <-dialed; !errors.Is(err, protocol.ErrLimitExceeded) {
		t.Errorf("one more connection than may wait: %v", err)
	}
	first.Reset()
	must(t, <-dialed)
	<-asked
	if err := host.lookUp("example.test"); err == nil || len(asked) > 0 {
		t.Errorf("one more lookup: %v", err)
	}
}

func TestSilentStreamsAreBounded(t *testing.T) {
	host := serving(t, func(context.Context, string, int, net.Conn) error { return nil })
	for range maxEgressStreams {
		_, err := host.mux.open()
		must(t, err)
	}
	if err := host.lookUp("example.test"); !errors.Is(err, ErrLinkLost) {
		t.Errorf("one more stream: %v", err)
	}
}

func TestImpossibleRequestsNeverReachTheEgress(t *testing.T) {
	host := serving(t, func(_ context.Context, name string, port int, _ net.Conn) error {
		t.Errorf("asked for %q and %d", name, port)
		return nil
	})
	for _, asked := range []struct {
		Host string
		Port int
	}{
		{"", 0}, {"a..test", 0}, {"A.test", 0}, {"a.test.", 80}, {"a\r\nb.test", 80}, {"a b", 80}, {"::1%lo", 80},
		{strings.Repeat("a", maxName+1), 0}, {strings.Repeat("a", MaxData), 0}, {"a.test", -1}, {"a.test", 1 << 16},
	} {
		if _, _, err := host.ask(egressRequest{Host: asked.Host, Port: asked.Port}); err == nil {
			t.Errorf("%.50q and %d were taken", asked.Host, asked.Port)
		}
	}
}

func TestAgentThatIgnoresTheWindowLosesItsConnection(t *testing.T) {
	ended := make(chan error)
	stream, _, err := serving(t, func(ctx context.Context, _ string, _ int, conn net.Conn) error {
		<-ctx.Done()
		_, err := io.Copy(io.Discard, conn)
		ended <- err
		return err
	}).ask(egressRequest{Host: "example.test", Port: 80})
	must(t, err)
	for range connWindow/MaxData + 1 {
		must(t, stream.Send(Message{Kind: KindData, Data: make([]byte, MaxData)}))
	}
	if err := <-ended; !errors.Is(err, ErrGarbled) {
		t.Errorf("got %v", err)
	}
}

func TestStreamIsRefusedWhileNobodyServesTheEgress(t *testing.T) {
	refused := make(chan error, 1)
	link := connect(t, func(request Request, s *Stream) {
		refused <- s.Host().lookUp("example.test")
		replying(Reply{})(request, s)
	})
	_, err := link.Call(t.Context(), Request{})
	must(t, err)
	if <-refused == nil {
		t.Error("the lookup succeeded")
	}
}

func TestPortCarriesHTTPSAndOutlivesADeadline(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "hello")
	}))
	defer server.Close()
	link := connect(t, func(request Request, s *Stream) {
		if request.Port != 443 {
			replying(Reply{Code: protocol.ErrPortClosed})(request, s)
			return
		}
		replying(Reply{})(request, s)
		near := NewConn(s)
		defer near.Close()
		if far, err := net.Dial("tcp", server.Listener.Addr().String()); err == nil {
			defer far.Close()
			go func() { _, _ = io.Copy(near, far) }()
			_, _ = io.Copy(far, near)
		}
	})
	if _, err := link.DialPort(t.Context(), 80); !errors.Is(err, protocol.ErrPortClosed) {
		t.Errorf("a closed port: %v", err)
	}
	conn, err := link.DialPort(t.Context(), 443)
	must(t, err)
	must(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
	if _, err := conn.Read([]byte{0}); !os.IsTimeout(err) {
		t.Errorf("a read past its deadline: %v", err)
	}
	must(t, conn.SetDeadline(time.Time{}))
	client := server.Client()
	transport := client.Transport.(*http.Transport)
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	response, err := client.Get(server.URL)
	must(t, err)
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); !bytes.Equal(body, []byte("hello")) {
		t.Errorf("got %q, %v", body, err)
	}
}

func TestImpossibleReportsAreRefused(t *testing.T) {
	for name, reply := range map[string]Reply{
		"port 0":         {Status: &Status{Ports: []int{0}}},
		"port 65536":     {Status: &Status{Ports: []int{1 << 16}}},
		"too many ports": {Status: &Status{Ports: slices.Repeat([]int{80}, MaxPorts+1)}},
		"negative usage": {Status: &Status{DiskUsed: -1}},
		"too many paths": {Changes: &Changes{Paths: slices.Repeat([]string{"/a"}, MaxChanges+1)}},
		"long path":      {Changes: &Changes{Paths: []string{"/" + strings.Repeat("a", MaxChangedPath)}}},
		"relative path":  {Changes: &Changes{Paths: []string{"a"}}},
		"unclean path":   {Changes: &Changes{Paths: []string{"/workspace/../a"}}},
	} {
		if _, err := connect(t, replying(reply)).Call(t.Context(), Request{}); !errors.Is(err, ErrGarbled) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
