package e2e

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

// curlPreview returns what curl prints. It takes every name under localhost for loopback.
func curlPreview(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(Bounded(t), servers.Require(t, "curl"),
		append([]string{"-q", "-sS", "--noproxy", "*"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("curl: %v: %s", err, output)
	}
	return string(output)
}

func wantPreview(t *testing.T, answer string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(answer, part) {
			t.Fatalf("%q is not in\n%s", part, answer)
		}
	}
	if strings.Contains(answer, "eyJ") {
		t.Fatalf("a token is in\n%s", answer)
	}
}

func TestPreviews(t *testing.T) {
	b := sharedUp(t).NewBox(t, protocol.CreateRequest{IdleTimeout: Duration(time.Hour)})
	app, err := os.ReadFile("testdata/preview_app.py")
	Must(t, err)
	b.AwaitOutput(t, b.Begin(t,
		protocol.ProcessRequest{Argv: []string{"python3", "-ISc", string(app)}, Background: true}), "listening")
	link := func(t *testing.T, port int, path string) string {
		preview, err := b.Client.CreatePreview(Bounded(t), b.ID, protocol.PreviewRequest{Port: port})
		Must(t, err)
		return strings.Replace(preview.URL, "/?", path+"?", 1)
	}
	mirror := link(t, 8000, "/mirror")
	bare, _, _ := strings.Cut(mirror, "?")

	t.Run("PortsAreListed", func(t *testing.T) {
		Eventually(t, "the session lists its ports", func() bool {
			ports := b.Session(t, b.ID).Ports
			return slices.Contains(ports, 8000) && slices.Contains(ports, 8001)
		})
	})
	t.Run("Curl", func(t *testing.T) {
		wantPreview(t, curlPreview(t, "-L", "-e", ";auto", "-H",
			"Authorization: Bearer "+b.Admin, link(t, 8000, "/moved")), "GET /mirror HTTP", "Host: localhost:8000")
		wantPreview(t, curlPreview(t, bare), "token_missing")
		jar := filepath.Join(t.TempDir(), "jar")
		curlPreview(t, "-c", jar, mirror)
		wantPreview(t, curlPreview(t, "-b", jar, "-H", "Authorization: Bearer mine", "-d", "sent", bare),
			"POST /mirror HTTP", "Bearer mine", "\nsent")
		wantPreview(t, curlPreview(t, link(t, 9, "/")), "port_closed")
	})
	t.Run("TheGuestKnowsItsAddress", func(t *testing.T) {
		b.Want(t, "sed s/{port}/8000/ /run/berth/preview-origin", strings.TrimSuffix(bare, "/mirror"))
		fork, err := b.Client.Fork(Bounded(t), b.ID, protocol.ForkRequest{})
		Must(t, err)
		forked := Box{Site: b.Site, ID: fork.ID}
		forked.Want(t, "grep -c "+fork.ID[2:]+" /run/berth/preview-origin", "1")
		Must(t, b.Client.DeleteSession(Bounded(t), fork.ID))
	})
	t.Run("Forward", func(t *testing.T) {
		forward := start(t, "BERTH_URL="+b.URL, "BERTH_TOKEN="+b.Admin, "forward", b.ID, "0:8001", "0:9")
		exchange := func(port, text string) (string, error) {
			conn, err := net.Dial("tcp", forward.Await(t, `(127\.0\.0\.1:\d+) +`+port+`\n`))
			Must(t, err)
			defer conn.Close()
			Must(t, conn.SetDeadline(time.Now().Add(Patience)))
			_, err = io.WriteString(conn, text)
			err = errors.Join(err, conn.(*net.TCPConn).CloseWrite())
			answer, readErr := io.ReadAll(conn)
			return string(answer), errors.Join(err, readErr)
		}
		if answer, _ := exchange("9", ""); answer != "" {
			t.Errorf("a closed port answers %q", answer)
		}
		forward.Await(t, `port 9: .*port_closed`)
		if answer, err := exchange("8001", strings.Repeat("abc\x00", 100_000)); err != nil ||
			answer != strings.Repeat("ABC\x00", 100_000) {
			t.Errorf("got %d bytes and %v", len(answer), err)
		}
		forward.Interrupt(t)
	})
	t.Run("PauseEndsConnectionsAndARequestWakes", func(t *testing.T) {
		conn, err := b.Client.DialPort(Bounded(t), b.ID, 8001)
		Must(t, err)
		defer conn.Close()
		Must(t, conn.SetDeadline(time.Now().Add(Patience)))
		curlPreview(t, mirror)
		holds := b.Session(t, b.ID).AwakeFor
		if !slices.ContainsFunc(holds, func(h protocol.Hold) bool { return h.Kind == "connection" }) {
			t.Errorf("a quiet connection is not among the holds: %+v", holds)
		}
		b.Pause(t, b.ID)
		WantCode(t, Failure(io.ReadAll(conn)), protocol.ErrInterrupted, "")
		wantPreview(t, curlPreview(t, "-d", "woken", mirror), "\nwoken")
	})
	t.Run("Chromium", func(t *testing.T) {
		requireBrowser(t)
		b.Pause(t, b.ID)
		browserScript{
			file: "preview.js", settings: map[string]any{"session": b.ID, "scratch": t.TempDir()},
		}.run(t, b.Site)
	})
	t.Run("AccessAndRevocation", func(t *testing.T) {
		watcher, err := b.Client.MintToken(Bounded(t), b.ID, protocol.TokenRequest{Scope: protocol.ScopeWatch})
		Must(t, err)
		watching := b.ClientFor(t, watcher.Token)
		WantCode(t, Failure(watching.CreatePreview(Bounded(t), b.ID, protocol.PreviewRequest{Port: 8000})),
			protocol.ErrForbidden, "")
		WantCode(t, Failure(watching.DialPort(Bounded(t), b.ID, 8000)), protocol.ErrForbidden, "")

		visitor, err := b.Client.MintToken(Bounded(t), b.ID, protocol.TokenRequest{})
		Must(t, err)
		conn, err := b.ClientFor(t, visitor.Token).DialPort(Bounded(t), b.ID, 8001)
		Must(t, err)
		defer conn.Close()
		Must(t, conn.SetDeadline(time.Now().Add(Patience)))
		wantPreview(t, curlPreview(t, mirror), "GET /mirror") // leaves a connection for reuse
		Must(t, b.Client.RevokeTokens(Bounded(t), b.ID))
		wantPreview(t, curlPreview(t, mirror), "token_revoked")
		WantCode(t, Failure(io.ReadAll(conn)), protocol.ErrTokenRevoked, "")
	})
	t.Run("Deleted", func(t *testing.T) {
		last := link(t, 8000, "/")
		Must(t, b.Client.DeleteSession(Bounded(t), b.ID))
		wantPreview(t, curlPreview(t, last), "session_deleted")
	})
}
