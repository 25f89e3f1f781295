package servers

import (
	"crypto/rand"
	"encoding/base64"
	"net"
	"os/exec"
	"testing"
)

// TTYDServer is a ttyd, the web terminal that benchmarks hold Berth against.
type TTYDServer struct {
	// URL is that of its WebSocket. Each socket runs the shell command in its parameter arg.
	URL string
	// Token is both the credential for basic authentication and the AuthToken of the first message.
	Token string
	Pid   int
}

// TTYD starts a server that stops with the test.
func TTYD(t testing.TB) *TTYDServer {
	t.Helper()
	program, credential, log := Require(t, "ttyd"), "berth:"+rand.Text(), new(logTail)
	log.showOnFailure(t, "ttyd")
	server := &TTYDServer{Token: base64.StdEncoding.EncodeToString([]byte(credential))}
	err := onFreePorts(1, func(ports []string) error {
		cmd := exec.Command(program, "--interface", loopback, "--port", ports[0], "--credential",
			credential, "--writable", "--url-arg", "/bin/bash", "-c")
		c, err := startChild(cmd, log, func() bool { return log.contains("Listening on port") })
		if err == nil {
			t.Cleanup(c.kill)
			server.URL, server.Pid = "ws://"+net.JoinHostPort(loopback, ports[0])+"/ws", cmd.Process.Pid
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return server
}
