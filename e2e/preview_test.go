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

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

// curlPreview returns what curl prints. It takes every name under localhost for loopback.
func curlPreview(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(bounded(t), servers.Require(t, "curl"), append([]string{"-q", "-sS", "--noproxy", "*"}, args...)...).CombinedOutput()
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
	b := sharedUp(t).newBox(t, protocol.CreateRequest{IdleTimeout: duration(time.Hour)})
	app, err := os.ReadFile("testdata/preview_app.py")
	must(t, err)
	b.awaitOutput(t, b.begin(t, protocol.ProcessRequest{Argv: []string{"python3", "-ISc", string(app)}, Background: true}), "listening")
	link := func(t *testing.T, port int, path string) string {
		preview, err := b.client.CreatePreview(bounded(t), b.id, protocol.PreviewRequest{Port: port})
		must(t, err)
		return strings.Replace(preview.URL, "/?", path+"?", 1)
	}
	mirror := link(t, 8000, "/mirror")
	bare, _, _ := strings.Cut(mirror, "?")

	t.Run("PortsAreListed", func(t *testing.T) {
		eventually(t, "the session lists its ports", func() bool {
			ports := b.session(t, b.id).Ports
			return slices.Contains(ports, 8000) && slices.Contains(ports, 8001)
		})
	})
	t.Run("Curl", func(t *testing.T) {
		wantPreview(t, curlPreview(t, "-L", "-e", ";auto", "-H", "Authorization: Bearer "+b.admin, link(t, 8000, "/moved")), "GET /mirror HTTP", "Host: localhost:8000")
		wantPreview(t, curlPreview(t, bare), "token_missing")
		jar := filepath.Join(t.TempDir(), "jar")
		curlPreview(t, "-c", jar, mirror)
		wantPreview(t, curlPreview(t, "-b", jar, "-H", "Authorization: Bearer mine", "-d", "sent", bare), "POST /mirror HTTP", "Bearer mine", "\nsent")
		wantPreview(t, curlPreview(t, link(t, 9, "/")), "port_closed")
	})
	t.Run("Forward", func(t *testing.T) {
		forward := start(t, "BERTH_URL="+b.url, "BERTH_TOKEN="+b.admin, "forward", b.id, "0:8001", "0:9")
		exchange := func(port, text string) (string, error) {
			conn, err := net.Dial("tcp", forward.await(t, `(127\.0\.0\.1:\d+) +`+port+`\n`))
			must(t, err)
			defer conn.Close()
			must(t, conn.SetDeadline(time.Now().Add(patience)))
			_, err = io.WriteString(conn, text)
			err = errors.Join(err, conn.(*net.TCPConn).CloseWrite())
			answer, readErr := io.ReadAll(conn)
			return string(answer), errors.Join(err, readErr)
		}
		if answer, _ := exchange("9", ""); answer != "" {
			t.Errorf("a closed port answers %q", answer)
		}
		forward.await(t, `port 9: .*port_closed`)
		if answer, err := exchange("8001", strings.Repeat("abc\x00", 100_000)); err != nil || answer != strings.Repeat("ABC\x00", 100_000) {
			t.Errorf("got %d bytes and %v", len(answer), err)
		}
		forward.interrupt(t)
	})
	t.Run("PauseEndsConnectionsAndARequestWakes", func(t *testing.T) {
		conn, err := b.client.DialPort(bounded(t), b.id, 8001)
		must(t, err)
		defer conn.Close()
		must(t, conn.SetDeadline(time.Now().Add(patience)))
		curlPreview(t, mirror)
		for _, hold := range b.session(t, b.id).AwakeFor {
			if hold.Kind != "activity" && hold.Kind != "cpu" {
				t.Errorf("quiet connections hold the session: %+v", hold)
			}
		}
		b.pause(t, b.id)
		wantCode(t, failure(io.ReadAll(conn)), protocol.ErrInterrupted, "")
		wantPreview(t, curlPreview(t, "-d", "woken", mirror), "\nwoken")
	})
	t.Run("Chromium", func(t *testing.T) {
		requireBrowser(t)
		b.pause(t, b.id)
		browserScript{file: "preview.js", settings: map[string]any{"session": b.id, "scratch": t.TempDir()}}.run(t, b.site)
	})
	t.Run("AccessAndRevocation", func(t *testing.T) {
		watcher, err := b.client.MintToken(bounded(t), b.id, protocol.TokenRequest{Scope: protocol.ScopeWatch})
		must(t, err)
		watching := b.clientFor(t, watcher.Token)
		wantCode(t, failure(watching.CreatePreview(bounded(t), b.id, protocol.PreviewRequest{Port: 8000})), protocol.ErrForbidden, "")
		wantCode(t, failure(watching.DialPort(bounded(t), b.id, 8000)), protocol.ErrForbidden, "")

		visitor, err := b.client.MintToken(bounded(t), b.id, protocol.TokenRequest{})
		must(t, err)
		conn, err := b.clientFor(t, visitor.Token).DialPort(bounded(t), b.id, 8001)
		must(t, err)
		defer conn.Close()
		must(t, conn.SetDeadline(time.Now().Add(patience)))
		wantPreview(t, curlPreview(t, mirror), "GET /mirror") // leaves a connection for reuse
		must(t, b.client.RevokeTokens(bounded(t), b.id))
		wantPreview(t, curlPreview(t, mirror), "token_revoked")
		wantCode(t, failure(io.ReadAll(conn)), protocol.ErrTokenRevoked, "")
	})
	t.Run("Deleted", func(t *testing.T) {
		last := link(t, 8000, "/")
		must(t, b.client.DeleteSession(bounded(t), b.id))
		wantPreview(t, curlPreview(t, last), "session_deleted")
	})
}
