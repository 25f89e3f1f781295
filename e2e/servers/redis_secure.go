package servers

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// The passwords of a [SecureRedis], which need escaping in a URL.
const (
	RedisPassword    = "data/word@1"
	SentinelPassword = "watch&word+2"
)

// SecureRedis is Redis in one of its modes, where every server wants TLS, a client certificate and a password.
type SecureRedis struct {
	// URL is for directory.Open.
	URL string

	t                 testing.TB
	authority         *Authority
	certFile, keyFile string
	data              []*redisNode // the masters
	replica, sentinel *redisNode
}

type redisNode struct {
	*redis.Client
	port, busPort string
	child         *child
}

func newSecureRedis(t testing.TB) *SecureRedis {
	r := &SecureRedis{t: t, authority: NewAuthority(t)}
	r.certFile, r.keyFile = r.authority.Issue(loopback)
	return r
}

func (r *SecureRedis) setURL(scheme, hosts, path string, query url.Values) {
	query.Set("ca_file", r.authority.File)
	query.Set("cert_file", r.certFile)
	query.Set("key_file", r.keyFile)
	r.URL = fmt.Sprintf("%s://:%s@%s%s?%s", scheme, url.QueryEscape(RedisPassword), hosts, path, query.Encode())
}

// RedisAlone starts one server.
func RedisAlone(t testing.TB) *SecureRedis {
	r := newSecureRedis(t)
	r.data = []*redisNode{r.start(RedisPassword, "")}
	r.setURL("rediss", r.data[0].Options().Addr, "/3", url.Values{})
	return r
}

// RedisSentinel starts a master, its replica and a sentinel.
func RedisSentinel(t testing.TB) *SecureRedis {
	r := newSecureRedis(t)
	master := r.start(RedisPassword, "repl-diskless-sync-delay 0")
	r.data = []*redisNode{master}
	r.replica = r.start(RedisPassword,
		fmt.Sprintf("replicaof %s %s\nmasterauth %s", loopback, master.port, RedisPassword))
	r.await(r.replica, "master_link_status:up", "INFO", "replication")
	r.sentinel = r.start(SentinelPassword, fmt.Sprintf("sentinel monitor berth %s %s 1\nsentinel auth-pass berth %s",
		loopback, master.port, RedisPassword), "--sentinel")
	r.await(r.sentinel, "master-link-status ok", "SENTINEL", "REPLICAS", "berth")
	r.setURL("rediss+sentinel", r.sentinel.Options().Addr, "/berth/2",
		url.Values{"sentinel_password": {SentinelPassword}})
	return r
}

// RedisCluster starts two masters that have half the slots each.
func RedisCluster(t testing.TB) *SecureRedis {
	r := newSecureRedis(t)
	const half = 8192
	for i := range 2 {
		node := r.start(RedisPassword, "cluster-enabled yes\ncluster-port BUS\ntls-cluster yes")
		r.await(node, "OK", "CLUSTER", "ADDSLOTSRANGE", i*half, (i+1)*half-1)
		r.data = append(r.data, node)
	}
	a, b := r.data[0], r.data[1]
	r.await(a, "OK", "CLUSTER", "MEET", loopback, b.port, b.busPort)
	for _, node := range r.data {
		r.await(node, "cluster_state:ok", "CLUSTER", "INFO")
	}
	r.setURL("rediss+cluster", a.Options().Addr+","+b.Options().Addr, "", url.Values{})
	return r
}

// Flush makes the servers forget their keys and scripts.
func (r *SecureRedis) Flush() {
	for _, node := range r.data {
		r.await(node, "OK", "FLUSHALL")
		r.await(node, "OK", "SCRIPT", "FLUSH")
	}
}

// KillMaster kills a sentinel's master once the replica has the key, and leaves the failover to the sentinel.
func (r *SecureRedis) KillMaster(key string) {
	r.await(r.replica, "1", "EVAL", "redis.call('SELECT', 2) return redis.call('EXISTS', KEYS[1])", 1, key)
	r.await(r.sentinel, "OK", "SENTINEL", "SET", "berth", "down-after-milliseconds", 1000)
	r.data[0].child.kill()
	r.data = []*redisNode{r.replica}
}

// await repeats a command until its answer has the text.
func (r *SecureRedis) await(node *redisNode, text string, command ...any) {
	r.t.Helper()
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(20 * time.Millisecond) {
		answer, err := node.Do(r.t.Context(), command...).Result()
		if err == nil && strings.Contains(fmt.Sprint(answer), text) {
			return
		} else if time.Now().After(deadline) {
			r.t.Fatalf("%v answers %v, %v", command, answer, err)
		}
	}
}

// start runs a server with more settings, in which BUS stands for a free port.
func (r *SecureRedis) start(password, settings string, flags ...string) *redisNode {
	t, node := r.t, new(redisNode)
	program, log := Require(t, "redis-server"), new(logTail)
	log.showOnFailure(t, "redis-server")
	must(t, onFreePorts(2, func(ports []string) (err error) {
		node.port, node.busPort = ports[0], ports[1]
		dir := t.TempDir()
		file := filepath.Join(dir, "redis.conf")
		must(t, os.WriteFile(file, fmt.Appendf(nil,
			"bind %s\nport 0\ntls-port %s\ntls-cert-file %q\ntls-key-file %q\ntls-ca-cert-file %q\n"+
				"tls-replication yes\nrequirepass %q\ndir %q\nsave \"\"\n%s\n",
			loopback, node.port, r.certFile, r.keyFile, r.authority.File, password, dir, strings.ReplaceAll(settings,
				"BUS", node.busPort)), 0o600))
		node.child, err = startChild(exec.Command(program, append([]string{file}, flags...)...), log, func() bool {
			return log.contains("Ready to accept connections") || log.contains("+monitor")
		})
		return err
	}))
	t.Cleanup(node.child.kill)
	own, err := tls.LoadX509KeyPair(r.certFile, r.keyFile)
	must(t, err)
	config := r.authority.Trust()
	config.Certificates = []tls.Certificate{own}
	node.Client = redis.NewClient(&redis.Options{
		Addr: net.JoinHostPort(loopback, node.port), Password: password, TLSConfig: config, Protocol: 2,
	})
	t.Cleanup(func() { _ = node.Close() })
	return node
}
