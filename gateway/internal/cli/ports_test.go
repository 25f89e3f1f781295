package cli

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestForwardRefusesWhatIsNoPort(t *testing.T) {
	emptyDataDir(t)
	for _, arg := range []string{"", "0", "http", "65536", "80:", ":80", "80:0", "0.0.0.0:80", "1:2:3"} {
		code, _, stderr := runBerth(t, "forward", "s_1", arg)
		if code != exitUsage || !strings.Contains(stderr, "LOCAL:PORT") {
			t.Errorf("%q: exit %d, %q", arg, code, stderr)
		}
	}
}

func TestForwardSaysWhatToDoAboutATakenPort(t *testing.T) {
	server := serveLocally(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{}`) })
	_, taken, _ := net.SplitHostPort(server.Listener.Addr().String())
	code, _, stderr := runBerth(t, "forward", "s_1", taken+":80")
	if code != ExitFailure || !strings.Contains(stderr, "as in 0:80") {
		t.Errorf("exit %d, %q", code, stderr)
	}
}

func TestPreviewPrintsOnlyTheLink(t *testing.T) {
	serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/v1/sessions/s_1/previews" && string(body) == `{"port":80,"ttl":"5m0s"}` {
			_, _ = io.WriteString(w, `{"url": "http://80-s-1.localhost/?x"}`)
		}
	})
	var out strings.Builder
	cmd := previewCommand()
	cmd.SetArgs([]string{"s_1", "80", "--ttl", "5m"})
	cmd.SetOut(&out)
	if code := Execute(t.Context(), cmd); code != 0 || out.String() != "http://80-s-1.localhost/?x\n" {
		t.Errorf("exit %d, %q", code, &out)
	}
}
