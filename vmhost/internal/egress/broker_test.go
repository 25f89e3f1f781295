package egress

import (
	"compress/gzip"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

const token = "tok/en-1234"

// brokering returns a filter with a credential for a.test, where the handler answers with a certificate for that name.
func brokering(t *testing.T, name string, handler http.HandlerFunc) *fixture {
	issuer, file := testAuthority(2), filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(file, []byte("\ufeff"+strings.ReplaceAll(issuer.PEM(), "\n", " \r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	f := newFixture(t, Config{CAFile: file}, Options{
		Rules: Rules{Credentials: []Credential{{Name: "KEY", Host: "a.test", Value: " " + token + "\n"}}},
	})
	config := &tls.Config{Certificates: []tls.Certificate{*must(issuer.leaf(target{name: name}, time.Now()))}}
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	listener := tls.NewListener(f.listen(public+":443"), config)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return f
}

func fetch(t *testing.T, client *http.Client, url string, change ...func(*http.Request)) (*http.Response, string) {
	t.Helper()
	request := must(http.NewRequest(http.MethodGet, url, nil))
	for _, change := range change {
		change(request)
	}
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response, string(must(io.ReadAll(response.Body)))
}

func TestEachRequestGetsTheCurrentCredential(t *testing.T) {
	seen := make(chan string, 10)
	f := brokering(t, "a.test", func(w http.ResponseWriter, r *http.Request) {
		seen <- fmt.Sprint(r.Host, r.RequestURI, r.Header.Values("Authorization"))
		http.Redirect(w, r, "https://a.test/elsewhere", http.StatusFound)
	})
	client := f.client()
	check := func(want string) {
		t.Helper()
		response, _ := fetch(t, client, "https://a.test/a%2Fb?x=1;y")
		got := <-seen
		if got != "a.test/a%2Fb?x=1;y["+want+"]" || response.StatusCode != http.StatusFound || len(seen) > 0 {
			t.Errorf("the host saw %q and the guest %s; want %q", got, response.Status, want)
		}
	}
	check("Bearer " + token)
	f.Update(Rules{Credentials: []Credential{
		{Host: "a.test:8443", Value: "other port"}, {Host: "a.test", Value: "expired", ExpiresAt: time.Now()},
		{Name: "KEY", Host: "a.test:443", Username: "me", Value: "p@ss"},
	}})
	check("Basic bWU6cEBzcw==")
	if len(f.dialed) != 1 {
		t.Errorf("dialed %q for one kept-alive connection", f.dialed)
	}

	response, _ := fetch(t, client, "https://a.test/", func(r *http.Request) { r.Host = "b.test" })
	event := <-f.events
	if response.StatusCode != http.StatusMisdirectedRequest || len(seen) > 0 ||
		event.Result != protocol.ResultRefused || event.BytesSent == 0 {
		t.Errorf("another Host: %s, recorded %+v", response.Status, event)
	}
	response, _ = fetch(t, client, "https://a.test/", func(r *http.Request) { r.Method = http.MethodTrace })
	if response.StatusCode != http.StatusMethodNotAllowed {
		t.Errorf("TRACE: %s", response.Status)
	}
}

func TestCredentialGoesOnlyToTheVerifiedHostOverTLS(t *testing.T) {
	f := brokering(t, "b.test", func(http.ResponseWriter, *http.Request) { t.Error("a request arrived") })
	client := f.client()
	response, body := fetch(t, client, "https://a.test/")
	client.CloseIdleConnections()
	event := <-f.events
	if response.StatusCode != http.StatusBadGateway || !strings.Contains(body, "cannot be verified") ||
		event.Result != protocol.ResultFailed {
		t.Errorf("%s %q, recorded %+v", response.Status, body, event)
	}
	for want, sends := range map[string]string{"only HTTPS": get("a.test"), "differs": clientHello("b.test")} {
		guest, wait := f.connect("a.test", 443)
		send(t, guest, sends)
		if err := wait(); !errors.Is(err, protocol.ErrNetworkDenied) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func TestCredentialDoesNotComeBack(t *testing.T) {
	f := brokering(t, "a.test", func(w http.ResponseWriter, r *http.Request) {
		echo := r.Header.Get("Authorization")
		w.Header().Set("Echo", echo)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Content-Encoding", r.URL.Path[1:])
		w.Header().Set("Trailer", "Last")
		var body io.Writer = w
		if r.URL.Path == "/gzip" {
			packed := gzip.NewWriter(w)
			defer packed.Close()
			body = packed
		}
		for _, b := range []byte(echo + " tok%2Fen-1234 tok\\/en-1234 tok") {
			_, _ = body.Write([]byte{b})
			w.(http.Flusher).Flush()
		}
		w.Header().Set("Last", echo)
	})
	client := f.client()
	for username, want := range map[string]string{"": "Bearer ***********", "me": "Basic *******************="} {
		f.Update(Rules{Credentials: []Credential{{Host: "a.test", Username: username, Value: token}}})
		for _, encoding := range []string{"identity", "gzip"} {
			var early string
			response, body := fetch(t, client, "https://a.test/"+encoding, func(r *http.Request) {
				*r = *r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
					Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
						early = header.Get("Echo")
						return nil
					},
				}))
			})
			if early != want || response.Header.Get("Echo") != want || response.Trailer.Get("Last") != want ||
				body != want+" ************* ************ tok" {
				t.Errorf("%s: %q, %v, %q, %v", encoding, early, response.Header, body, response.Trailer)
			}
		}
	}
	response, body := fetch(t, client, "https://a.test/br")
	if response.StatusCode != http.StatusBadGateway || !strings.Contains(body, "encoding") {
		t.Errorf("an unknown encoding: %s %q", response.Status, body)
	}
}

func TestEagerMaskKeepsEveryByte(t *testing.T) {
	r := &maskingReader{
		in: iotest.OneByteReader(strings.NewReader("a sec, a secret, a se")), values: [][]byte{[]byte("secret")},
		eager: true,
	}
	if got := string(must(io.ReadAll(r))); got != "a sec, a secre*, a se" {
		t.Errorf("got %q", got)
	}
}

func TestBrokerStreamsBothWays(t *testing.T) {
	f := brokering(t, "a.test", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			socket := must(websocket.Accept(w, r, &websocket.AcceptOptions{
				CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1,
			}))
			defer func() { _ = socket.CloseNow() }()
			_, message, _ := socket.Read(t.Context())
			_ = socket.Write(t.Context(), websocket.MessageText,
				append([]byte(r.Header.Get("Authorization")), message...))
			_, _, _ = socket.Read(t.Context())
			return
		}
		_ = http.NewResponseController(w).EnableFullDuplex()
		for piece := make([]byte, 64); ; {
			w.(http.Flusher).Flush()
			n, err := r.Body.Read(piece)
			_, _ = w.Write(piece[:n])
			if err != nil {
				return
			}
		}
	})
	in, out := io.Pipe()
	go func() { _, _ = io.WriteString(out, "data: 0\n\n") }()
	response := must(f.client().Post("https://a.test/", "text/event-stream", in))
	defer response.Body.Close()
	expect(t, response.Body, "data: 0\n\n")
	send(t, out, "data: 1\n\n")
	expect(t, response.Body, "data: 1\n\n")
	out.Close()
	expectEnd(t, response.Body)
	<-f.events

	socket, _, err := websocket.Dial(t.Context(), "wss://a.test/", &websocket.DialOptions{
		HTTPClient: f.client(), CompressionMode: websocket.CompressionContextTakeover,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()
	_ = socket.Write(t.Context(), websocket.MessageText, []byte(" tok"))
	if _, message, err := socket.Read(t.Context()); err != nil || string(message) != "Bearer *********** tok" {
		t.Errorf("got %q, %v", message, err)
	}
	f.Update(Rules{})
	if event := <-f.events; event.Result != protocol.ResultRefused {
		t.Errorf("with the secret withdrawn: %+v", event)
	}
}

func TestStreamEndsWhenItsCredentialExpires(t *testing.T) {
	f := brokering(t, "a.test", func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		// Returning when the broker hangs up would end the stream properly, which the broker may still read.
		<-t.Context().Done()
	})
	f.Update(Rules{
		Credentials: []Credential{{Host: "a.test", Value: token, ExpiresAt: time.Now().Add(300 * time.Millisecond)}},
	})
	// On a slow machine it expires before the request is answered.
	if response, err := f.client().Get("https://a.test/"); err == nil {
		defer response.Body.Close()
		_, err := io.ReadAll(response.Body)
		if response.StatusCode == http.StatusOK && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("the stream ended with %v", err)
		}
	}
}

func TestRegistryAnswersForItsNames(t *testing.T) {
	registry := registries{
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Host, r.URL.Path, " ", r.TLS != nil)
		}),
	}
	f := newFixture(t, Config{}, Options{
		Registry: registry, Rules: Rules{Allow: []string{"*"}, Bytes: 1, BytesPerSecond: 1}, Sent: 1,
	})
	client := f.client()
	for url, want := range map[string]string{
		"http://open.test/a": "open.test/a false", "https://open.test/b": "open.test/b true",
	} {
		if _, body := fetch(t, client, url); body != want {
			t.Errorf("%s: %q", url, body)
		}
		response, _ := fetch(t, client, url, func(r *http.Request) { r.Host = "closed.test" })
		if response.StatusCode != http.StatusMisdirectedRequest {
			t.Errorf("%s with another Host: %s", url, response.Status)
		}
		if event := <-f.events; event.BytesReceived == 0 {
			t.Errorf("recorded %+v", event)
		}
	}
	traffic := f.Traffic()
	if traffic.Sent != 1 || traffic.Received != 0 || traffic.Last.IsZero() || f.looked != nil || f.dialed != nil {
		t.Errorf("%+v, looked up %q, dialed %q", traffic, f.looked, f.dialed)
	}
}
