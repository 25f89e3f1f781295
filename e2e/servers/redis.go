package servers

import (
	"context"
	"net"
	"os/exec"
	"testing"

	"github.com/redis/go-redis/v9"
)

// RedisServer is a redis-server that keeps nothing on disk. Its methods are
// for the test's own goroutine.
type RedisServer struct {
	// URL is for directory.Open.
	URL string

	t                  testing.TB
	program, dir, port string
	child              *child // nil while stopped
}

// Redis starts a server that stops with the test.
func Redis(t testing.TB) *RedisServer {
	t.Helper()
	r := &RedisServer{t: t, program: Require(t, "redis-server"), dir: t.TempDir()}
	t.Cleanup(r.Stop)
	err := onFreePorts(1, func(ports []string) error {
		r.port = ports[0]
		return r.start()
	})
	if err != nil {
		t.Fatal(err)
	}
	r.URL = "redis://" + net.JoinHostPort(loopback, r.port)
	return r
}

// Stop kills the server, which loses all it held.
func (r *RedisServer) Stop() {
	if r.child != nil {
		r.child.kill()
		r.child = nil
	}
}

// Start brings a stopped server back, empty, at the same URL.
func (r *RedisServer) Start() {
	r.t.Helper()
	if r.child != nil {
		return
	}
	if err := r.start(); err != nil {
		r.t.Fatal(err)
	}
}

// Flush makes the server forget its keys and scripts, and keeps its connections.
func (r *RedisServer) Flush() {
	r.t.Helper()
	client := redis.NewClient(&redis.Options{Addr: net.JoinHostPort(loopback, r.port), Protocol: 2})
	defer client.Close()
	ctx := context.Background()
	_, err := client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.FlushAll(ctx)
		pipe.ScriptFlush(ctx)
		return nil
	})
	if err != nil {
		r.t.Fatalf("flush Redis: %v", err)
	}
}

func (r *RedisServer) start() (err error) {
	log := new(logTail)
	log.showOnFailure(r.t, "redis-server")
	cmd := exec.Command(r.program,
		"--bind", loopback, "--port", r.port, "--dir", r.dir, "--save", "", "--appendonly", "no")
	r.child, err = startChild(cmd, log, func() bool { return log.contains("Ready to accept connections") })
	return err
}
