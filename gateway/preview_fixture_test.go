package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/protocol/portconn"
)

const previewSession = "s_abcdefghijklmnopqrst"

var previewKey = []byte(strings.Repeat("k", 32))

// previewSite is a real gateway before a fake host, on which every session has the guest at port 8000.
type previewSite struct {
	*testing.T
	url, token string
	api        *client.Client
	// web takes every host name for the gateway's, and follows no redirect.
	web        *http.Client
	stop       func()
	unplug     func() error // closes the listener, which ends a shutdown delay
	mint       atomic.Int64
	dials      atomic.Int64
	sockets    atomic.Int64   // the tenant's quota
	hostRoutes *http.ServeMux // for a test to add to
}

func newPreviewSite(t *testing.T, guest http.HandlerFunc, settings ...func(*Config)) *previewSite {
	s := &previewSite{T: t}
	s.mint.Store(1)
	inGuest := httptest.NewServer(guest)
	t.Cleanup(inGuest.Close)
	host := httptest.NewServer(s.host(inGuest.Listener.Addr().String()))
	t.Cleanup(host.Close)
	d := directory.NewMemory()
	s.must(d.Announce(t.Context(), directory.Host{ID: "h", URL: host.URL, FreeMiB: 1}, time.Hour))

	config := DefaultConfig()
	for _, set := range settings {
		set(&config)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	s.unplug = listener.Close
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		err := Run(ctx, config, Environment{
			Listener: listener, Directory: d, TokenKey: previewKey, ClusterKey: previewKey,
			Log: slog.New(slog.DiscardHandler), Redact: strings.NewReplacer("hush", "***").Replace,
		})
		if err != nil && !errors.Is(err, net.ErrClosed) {
			t.Error(err)
		}
	})
	s.web = &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
		}},
	}
	s.stop = func() {
		s.web.CloseIdleConnections()
		cancel()
		running.Wait()
	}
	t.Cleanup(s.stop)
	s.url = "http://" + listener.Addr().String()
	s.token, s.api = s.user(cluster.Principal{Scopes: []protocol.Scope{protocol.ScopeAdmin}}, time.Hour)
	return s
}

func (s *previewSite) host(guest string) http.Handler {
	routes := http.NewServeMux()
	s.hostRoutes = routes
	routes.HandleFunc("GET "+cluster.QuotasPath, func(w http.ResponseWriter, _ *http.Request) {
		cluster.WriteJSON(w, http.StatusOK, cluster.Quotas{Tenant: protocol.Quotas{Sockets: int(s.sockets.Load())}})
	})
	routes.HandleFunc("POST /v1/sessions/{id}/previews", func(w http.ResponseWriter, _ *http.Request) {
		cluster.WriteJSON(w, http.StatusOK, cluster.Grant{Mint: int(s.mint.Load())})
	})
	routes.HandleFunc("GET /v1/sessions/{id}/ports/{port}", func(w http.ResponseWriter, r *http.Request) {
		s.dials.Add(1)
		switch p, err := cluster.Admit(previewKey, r); {
		case err != nil || p.Access(r.PathValue("id"), cluster.Owner{}) < protocol.AccessAttach:
			cluster.WriteProblem(w, protocol.ErrForbidden.Errorf("no access"))
		case p.Mint != 0 && int64(p.Mint) != s.mint.Load():
			cluster.WriteProblem(w, protocol.ErrTokenRevoked.Errorf("revoked"))
		case r.PathValue("port") != "8000":
			cluster.WriteProblem(w, protocol.ErrPortClosed.Errorf("nothing <b>listens</b>"))
		default:
			conn, err := net.Dial("tcp", guest)
			if err != nil {
				return
			}
			if socket, err := websocket.Accept(w, r, nil); err == nil {
				_ = portconn.Join(r.Context(), portconn.New(socket, 0), conn)
			}
		}
	})
	return routes
}

func (s *previewSite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *previewSite) user(p cluster.Principal, ttl time.Duration) (string, *client.Client) {
	p.Tenant, p.Subject = "default", "local"
	token, _, err := auth.Sign(previewKey, p, ttl)
	s.must(err)
	c, err := client.New(s.url, token, client.WithHTTPClient(s.web))
	s.must(err)
	return token, c
}

// previewLink is a link and its parts.
type previewLink struct{ url, origin, token, cookie string }

func (s *previewSite) link(port int, ttl time.Duration) previewLink {
	s.Helper()
	preview, err := s.api.CreatePreview(s.Context(), previewSession, protocol.PreviewRequest{
		Port: port, TTL: protocol.Duration(ttl),
	})
	s.must(err)
	origin, token, _ := strings.Cut(preview.URL, "/?berth_preview=")
	return previewLink{preview.URL, origin, token, "__Host-berth-preview=" + token}
}

// open sends a request with headers given as names and values.
func (s *previewSite) open(method, address string, body io.Reader, headers ...string) *http.Response {
	s.Helper()
	request, err := http.NewRequestWithContext(s.Context(), method, address, body)
	s.must(err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := s.web.Do(request)
	s.must(err)
	s.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (s *previewSite) get(address string, headers ...string) (*http.Response, string) {
	s.Helper()
	response := s.open(http.MethodGet, address, nil, headers...)
	body, err := io.ReadAll(response.Body)
	s.must(err)
	return response, string(body)
}

// code returns the problem's code that a GET is answered with, if any.
func (s *previewSite) code(address string, headers ...string) protocol.Code {
	s.Helper()
	response, body := s.get(address, headers...)
	var problem protocol.Problem
	if response.StatusCode != http.StatusOK {
		s.must(json.Unmarshal([]byte(body), &problem))
	}
	return problem.Code
}

// mirrorGuest answers with the request's head, and sets the headers that the query names. It echoes a WebSocket.
func mirrorGuest(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") != "" {
		if socket, err := websocket.Accept(w, r, nil); err == nil { // refuses an Origin that is not its Host
			conn := websocket.NetConn(context.Background(), socket, websocket.MessageText)
			_, _ = io.Copy(conn, conn)
		}
		return
	}
	for name, values := range r.URL.Query() {
		w.Header()[http.CanonicalHeaderKey(name)] = values
	}
	_, _ = io.WriteString(w, r.Method+" "+r.RequestURI+"\nHost: "+r.Host+"\n")
	_ = r.Header.Write(w)
}
