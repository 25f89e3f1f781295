package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/berth-sh/berth/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a filter whose dialer can reach nothing but the test's own listeners.
type fixture struct {
	*Filter
	t      *testing.T
	events chan protocol.AuditEvent

	mu        sync.Mutex
	answers   map[string][]netip.Addr // of the resolver
	listeners map[string]string       // what a dial really reaches, by the address asked for
	looked    []string
	dialed    []string
}

// public is where the resolver puts a.test and b.test. Like any address, it is never dialed.
const public = "93.184.216.34"

func newFixture(t *testing.T, config Config, options Options) *fixture {
	address := []netip.Addr{netip.MustParseAddr(public)}
	f := &fixture{
		t: t, events: make(chan protocol.AuditEvent, 100),
		answers: map[string][]netip.Addr{"a.test.": address, "b.test.": address}, listeners: map[string]string{},
	}
	dialer := must(New(config, slog.New(slog.NewTextHandler(t.Output(), nil))))
	dialer.lookUp = func(_ context.Context, _, name string) ([]netip.Addr, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.looked = append(f.looked, name)
		if f.answers[name] == nil {
			return nil, &net.DNSError{Name: name, IsNotFound: name != "slow.test."}
		}
		return f.answers[name], nil
	}
	dialer.dial = func(_ context.Context, _, address string) (net.Conn, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.dialed = append(f.dialed, address)
		if listener, ok := f.listeners[address]; ok {
			return net.Dial("tcp", listener)
		}
		return nil, errors.New("only recorded")
	}
	dialer.own = func() ([]net.Addr, error) {
		return []net.Addr{
			&net.IPNet{IP: net.ParseIP("93.184.216.1"), Mask: net.CIDRMask(24, 32)},
			&net.IPNet{IP: net.ParseIP("2606:2800::1"), Mask: net.CIDRMask(64, 128)},
		}, nil
	}
	if options.Registry == nil {
		options.Registry = registries{}
	}
	if options.Mask == nil {
		options.Mask = func(text string) string { return text }
	}
	options.Authority = testAuthority(1)
	options.Record = func(event protocol.AuditEvent) { f.events <- event }
	f.Filter = dialer.Open(options)
	return f
}

func allowing(t *testing.T, entries ...string) *fixture {
	return newFixture(t, Config{}, Options{Rules: Rules{Allow: entries}})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func testAuthority(seed byte) *Authority { return must(NewAuthority(bytes.Repeat([]byte{seed}, 32))) }

// listen returns a listener on loopback that stands in for the address.
func (f *fixture) listen(address string) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	f.t.Cleanup(func() { listener.Close() })
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listeners[address] = listener.Addr().String()
	return listener
}

func (f *fixture) accept(listener net.Listener) *net.TCPConn {
	conn := must(listener.Accept()).(*net.TCPConn)
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	f.t.Cleanup(func() { conn.Close() })
	return conn
}

// connect returns the guest's end of a connection, and a function that waits for what Serve returns.
func (f *fixture) connect(host string, port int) (*net.TCPConn, func() error) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	guest := must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn)
	_ = guest.SetDeadline(time.Now().Add(time.Minute))
	conn := must(listener.Accept())
	served := make(chan error, 1)
	go func() {
		defer conn.Close()
		served <- f.Serve(f.t.Context(), host, port, conn)
	}()
	wait := sync.OnceValue(func() error { return <-served })
	f.t.Cleanup(func() {
		_ = wait() // the test's context has ended it
		guest.Close()
	})
	return guest, wait
}

// client is a guest's HTTP client, which trusts only the session's authority.
func (f *fixture) client() *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(f.authority.PEM()))
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableCompression: true,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			to, _ := parseAuthority(address)
			conn, _ := f.connect(to.host(), to.port)
			return conn, nil
		},
	}
	f.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{
		Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error {
			return http.ErrUseLastResponse
		},
	}
}

func send(t *testing.T, w io.Writer, text string) {
	t.Helper()
	if _, err := io.WriteString(w, text); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Fatalf("read %q, %v; want %q", got[:n], err, want)
	}
}

func expectEnd(t *testing.T, r io.Reader) {
	t.Helper()
	if rest, err := io.ReadAll(r); err != nil || len(rest) > 0 {
		t.Fatalf("read %q, %v; want the end", rest, err)
	}
}
