package harness

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
)

// Every SDK goes through one scenario, with a cut socket and a pause in the middle, and prints this.
const ScenarioTranscript = `result 3 out err
file héllo
stream 1..300 once
error file_not_found
fork héllo
state terminated
`

// Cuttable relays TCP to a gateway. A GET of cutURL cuts every connection, and fails unless there was one.
func Cuttable(t *testing.T, gateway string) (url, cutURL string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	var open sync.Map
	cut := func() (some bool) {
		open.Range(func(conn, _ any) bool {
			some = true
			_ = conn.(net.Conn).Close()
			return true
		})
		return some
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer near.Close()
				far, err := net.Dial("tcp", strings.TrimPrefix(gateway, "http://"))
				if err != nil {
					return
				}
				open.Store(near, true)
				defer open.Delete(near)
				go func() {
					_, _ = io.Copy(far, near)
					_ = far.Close()
				}()
				_, _ = io.Copy(near, far)
			}()
		}
	}()
	var cuts sync.Once
	didCut := make(chan struct{})
	knife := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if cut() {
			cuts.Do(func() { close(didCut) })
		}
	}))
	t.Cleanup(func() {
		knife.Close()
		_ = listener.Close()
		cut()
		select {
		case <-didCut:
		default:
			t.Error("the scenario never had a connection cut")
		}
	})
	return "http://" + listener.Addr().String(), knife.URL
}

// RunWithSDK returns what a program prints that is given the gateway and a token.
func RunWithSDK(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, servers.Require(t, program), args...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s%s", program, args, err, output, &stderr)
	}
	return string(output)
}
