package fast

import (
	"context"
	_ "embed"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

//go:embed testdata/port_server.py
var portServer string

// newServingBox returns a session that runs portServer, and a link to its web server.
func newServingBox(t *testing.T) (Box, *protocol.Preview) {
	b := newUp(t).NewBox(t, protocol.CreateRequest{IdleTimeout: Duration(time.Hour)})
	server := protocol.ProcessRequest{Argv: []string{"python3", "-ISc", portServer}, Background: true}
	b.AwaitOutput(t, b.Begin(t, server), "listening")
	preview, err := b.Client.CreatePreview(Bounded(t), b.ID, protocol.PreviewRequest{Port: 8000})
	Must(t, err)
	return b, preview
}

// forwardPort runs berth forward until the test ends, and returns its address.
func forwardPort(t *testing.T, b Box, port string) string {
	cmd := Berth(t, "BERTH_URL="+b.URL, "BERTH_TOKEN="+b.Admin, "forward", b.ID, "0:"+port)
	var printed Transcript
	cmd.Stdout = &printed
	Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	Eventually(t, "it listens", func() bool { return strings.HasSuffix(printed.String(), port+"\n") })
	words := strings.Fields(printed.String())
	return words[len(words)-2]
}

func setTimeouts(t *testing.T, b Box, idle, job time.Duration) {
	request := protocol.UpdateRequest{IdleTimeout: Duration(idle), JobTimeout: Duration(job)}
	Must(t, Failure(b.Client.UpdateSession(Bounded(t), b.ID, request)))
}

func isConnection(hold protocol.Hold) bool { return hold.Kind == "connection" }

func awaitConnectionHold(t *testing.T, b Box, held bool) {
	b.AwaitSession(t, b.ID, "its connections are counted", func(s *protocol.Session) bool {
		return slices.ContainsFunc(s.AwakeFor, isConnection) == held
	})
}

// outlastIdleTimeout waits until only a connection keeps the session awake, and it must not sleep meanwhile.
func outlastIdleTimeout(t *testing.T, b Box) {
	awaitConnectionHold(t, b, true)
	setTimeouts(t, b, time.Second, time.Hour)
	b.AwaitSession(t, b.ID, "only a connection holds it", func(s *protocol.Session) bool {
		if s.State != protocol.StateRunning {
			t.Fatalf("in spite of the connection, the session is %s", s.State)
		}
		return len(s.AwakeFor) == 1 && isConnection(s.AwakeFor[0])
	})
	setTimeouts(t, b, time.Hour, time.Hour)
}

func openPreviewSocket(ctx context.Context, preview *protocol.Preview, offers ...string) (*websocket.Conn, error) {
	header := http.Header{protocol.PreviewHostHeader: {preview.DirectHeaders[protocol.PreviewHostHeader]}}
	options := &websocket.DialOptions{HTTPHeader: header, Subprotocols: offers}
	socket, _, err := websocket.Dial(ctx, preview.DirectURL, options)
	return socket, err
}

func TestAQuietInboundConnectionIsAJob(t *testing.T) {
	t.Parallel()
	b, preview := newServingBox(t)
	forwarded := "http://" + forwardPort(t, b, "8000")
	oneUse := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for name, get := range map[string]func() (*http.Response, error){
		"Forward": func() (*http.Response, error) { return oneUse.Get(forwarded + "/slow") },
		"Preview": func() (*http.Response, error) { return b.Client.PreviewClient(preview).Get("/slow") },
	} {
		t.Run(name, func(t *testing.T) {
			var response *http.Response
			answered := make(chan error, 1)
			go func() {
				var err error
				response, err = get()
				answered <- err
			}()
			outlastIdleTimeout(t, b)
			b.Want(t, "touch /tmp/go", "")
			Must(t, <-answered)
			if got := ReadWhole(t, response.Body, nil); got != "GET /slow" {
				t.Errorf("the answer is %q", got)
			}
			b.Want(t, "rm /tmp/go", "")
			awaitConnectionHold(t, b, false)
		})
	}
	t.Run("SSHUntilItsClientVanishes", func(t *testing.T) {
		Must(t, listUser())
		ssh := b.SSH(t).Start(t, `exec ssh -W localhost:8001 $HOST`)
		ssh.Type(t, "", "!")
		outlastIdleTimeout(t, b)
		Must(t, ssh.Cmd.Process.Kill())
		awaitConnectionHold(t, b, false)
	})
	t.Run("UntilTheJobTimeout", func(t *testing.T) {
		conn, err := b.Client.DialPort(Bounded(t), b.ID, 8001)
		Must(t, err)
		defer conn.Close()
		setTimeouts(t, b, time.Second, time.Second)
		b.AwaitState(t, b.ID, protocol.StatePaused)
		WantCode(t, Failure(io.ReadAll(conn)), protocol.ErrInterrupted, "")
	})
}

func TestAForgottenTabLetsItsSessionSleep(t *testing.T) {
	t.Parallel()
	t.Run("Heartbeats", func(t *testing.T) {
		t.Parallel()
		b, preview := newServingBox(t)
		socket, err := openPreviewSocket(Bounded(t), preview)
		Must(t, err)
		defer func() { _ = socket.CloseNow() }()
		socket.CloseRead(t.Context()) // and answer its pings
		awaitConnectionHold(t, b, true)
		setTimeouts(t, b, 2*time.Second, 3*time.Second)
		b.AwaitState(t, b.ID, protocol.StatePaused)
	})
	t.Run("HotReload", func(t *testing.T) {
		t.Parallel()
		b, preview := newServingBox(t)
		socket, err := openPreviewSocket(Bounded(t), preview, "vite-hmr")
		Must(t, err)
		defer func() { _ = socket.CloseNow() }()
		socket.CloseRead(t.Context())
		setTimeouts(t, b, 2*time.Second, 0)
		b.AwaitState(t, b.ID, protocol.StatePaused)

		setTimeouts(t, b, 0, 0)
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := openPreviewSocket(impatient, preview, "vite-ping"); impatient.Err() == nil {
			t.Errorf("a socket that reconnects to a sleeping session gets %v", err)
		}
		b.WantStillAsleep(t, b.ID)
		Must(t, Failure(b.Client.ResumeSession(Bounded(t), b.ID)))
		socket, err = openPreviewSocket(Bounded(t), preview, "vite-ping")
		Must(t, err)
		_ = socket.CloseNow()
	})
}

func TestClosedConnectionsNeedNoServerToFreeTheirPlaces(t *testing.T) {
	t.Parallel()
	b, _ := newServingBox(t)
	address := forwardPort(t, b, "8001")
	for i := range 300 {
		conn, err := net.Dial("tcp", address)
		Must(t, err)
		Must(t, conn.SetDeadline(time.Now().Add(Patience)))
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			t.Fatalf("connection %d: %v", i+1, err)
		}
		Must(t, conn.Close())
	}
}

func TestProgramsFetchALocalPreview(t *testing.T) {
	t.Parallel()
	b, _ := newServingBox(t)
	env := []string{"BERTH_URL=" + b.URL, "BERTH_TOKEN=" + b.Admin, "SESSION=" + b.ID}
	for program, script := range map[string]string{
		"node": "../../web/e2e/fetch-preview.js", "../../.tools/python/bin/python": "testdata/fetch_preview.py",
	} {
		const want = "POST /a%2Fb?x=1 sent\n302 GET /here?a=1\nGET /here?a=1\n"
		if got := RunWithSDK(t, env, program, script); got != want {
			t.Errorf("%s printed:\n%swant:\n%s", script, got, want)
		}
	}
}

func TestAGuestCanReadWhereItsPreviewsAre(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	const read = "cat /run/berth/preview-origin"
	_, port, _ := net.SplitHostPort(strings.TrimPrefix(u.URL, "http://"))
	origin := func(scheme, id string) string { return scheme + "://{port}-s-" + id[2:] + ".localhost:" + port }
	b := u.NewBox(t, protocol.CreateRequest{})
	b.Want(t, read, origin("http", b.ID))
	for _, paused := range []bool{false, true} {
		fork, err := u.Client.Fork(Bounded(t), b.ID, protocol.ForkRequest{Paused: paused})
		Must(t, err)
		Box{Site: u.Site, ID: fork.ID}.Want(t, read, origin("http", fork.ID))
	}

	u.Ask(t, u.Admin, "POST /v1/sessions/"+b.ID+"/previews", `{"port": 80}`, "X-Forwarded-Proto", "https").
		WantStatus(t, http.StatusCreated)
	b.Want(t, read, origin("https", b.ID))
	Must(t, Failure(u.Client.RestartSession(Bounded(t), b.ID)))
	b.Want(t, read, origin("https", b.ID))

	u.Pause(t, b.ID)
	Must(t, Failure(u.Client.CreatePreview(Bounded(t), b.ID, protocol.PreviewRequest{Port: 80})))
	u.WantStillAsleep(t, b.ID)
	b.Want(t, read, origin("http", b.ID))
}
