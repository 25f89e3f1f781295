package directory

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/berth-sh/berth/e2e/servers"
)

// open returns a directory whose calls outlast a stall of the machine.
func open(t *testing.T, url string) Directory {
	t.Helper()
	d, err := connect(t.Context(), url, time.Minute)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func clientOf(d Directory) redis.UniversalClient { return d.(*redisDirectory).client }

func TestWatchOutlastsARestart(t *testing.T) {
	server := servers.Redis(t)
	d := open(t, server.URL)
	w := watch(t, d)
	w.await(t, d, "before")

	server.Stop()
	if _, err := d.Lookup(t.Context(), "before"); err == nil || !strings.Contains(err.Error(), "Redis at 127.0.0.1:") {
		t.Errorf("got %v, want an error that names the server", err)
	}
	if _, err := Open(t.Context(), server.URL); err == nil {
		t.Error("opened a stopped server")
	}
	late := watch(t, d)

	server.Start()
	w.await(t, d, "after")
	late.await(t, d, "after")
}

// muffler is a hook that can silence, for good, the connections made so far.
type muffler struct{ muffles atomic.Int32 }

type muffledConn struct {
	net.Conn
	muffled func() bool
}

func (c muffledConn) Write(p []byte) (int, error) {
	if c.muffled() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (m *muffler) DialHook(dial redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		before := m.muffles.Load()
		return muffledConn{conn, func() bool { return m.muffles.Load() != before }}, nil
	}
}

func (*muffler) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (*muffler) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func TestWatchLeavesASilentConnection(t *testing.T) {
	d, m := open(t, servers.Redis(t).URL), new(muffler)
	clientOf(d).AddHook(m)
	w := watch(t, d)
	w.await(t, d, "before")
	subscriberID := func() string {
		list, _ := clientOf(d).Do(t.Context(), "CLIENT", "LIST", "TYPE", "pubsub").Text()
		id, _, _ := strings.Cut(list, " ")
		return id
	}
	first := subscriberID()
	m.muffles.Add(1)
	eventually(t, "the watcher has a new connection", func() bool {
		id := subscriberID()
		return id != "" && id != first
	})
	w.await(t, d, "after")
}

func TestCallGivesUpOnASilentServer(t *testing.T) {
	d, err := Open(t.Context(), servers.Redis(t).URL)
	must(t, err)
	defer d.Close()
	must(t, clientOf(d).ClientPause(t.Context(), 3*callTimeout).Err())
	if _, err := d.Hosts(t.Context()); err == nil {
		t.Error("a call outwaited a silent server")
	}
}

func TestFlushLosesOnlyWhatCanBeSaidAgain(t *testing.T) {
	server := servers.Redis(t)
	d := open(t, server.URL)
	w := watch(t, d)
	w.await(t, d, "s")
	must(t, d.Announce(t.Context(), Host{ID: "a"}, long))
	wantClaim(t, d, "s", "a", long, "a")

	server.Flush()
	if listed, found := hosts(t, d), route(t, d, "s"); len(listed) != 0 || found != (Route{}) {
		t.Errorf("after a flush, got %v and %v", listed, found)
	}
	wantRenew(t, d, "s", "a", long, false)
	wantClaim(t, d, "s", "a", long, "a")
	must(t, d.Announce(t.Context(), Host{ID: "a"}, long))
	if listed := hosts(t, d); len(listed) != 1 {
		t.Errorf("got %v, want the host again", listed)
	}
	w.await(t, d, "after")
}

func TestChangesExpireFromRedis(t *testing.T) {
	d := open(t, servers.Redis(t).URL)
	must(t, d.Publish(t.Context(), Change{Session: "s"}))
	if ttl, err := clientOf(d).PTTL(t.Context(), changeKey("s")).Result(); err != nil || ttl <= 0 || ttl > ChangeTTL {
		t.Errorf("the change lives for %v, %v", ttl, err)
	}
}

func TestWatchSeesOnlyItsOwnDatabasesChanges(t *testing.T) {
	url := servers.Redis(t).URL
	ours, theirs := open(t, url+"/1"), open(t, url+"/2")
	w := watch(t, ours)
	w.await(t, ours, "first")
	must(t, theirs.Publish(t.Context(), Change{Session: "theirs"}))
	for _, junk := range []string{"not JSON", "{}"} {
		must(t, clientOf(ours).Publish(t.Context(), ours.(*redisDirectory).channel, junk).Err())
	}
	w.await(t, ours, "last")
	if got := append(w.of("theirs"), w.of("")...); len(got) != 0 {
		t.Errorf("saw %v", got)
	}
}

func TestPasswordIsUsedAndNeverShown(t *testing.T) {
	url := servers.Redis(t).URL
	must(t, clientOf(open(t, url)).ConfigSet(t.Context(), "requirepass", "right/one").Err())
	address := strings.TrimPrefix(url, "redis://")
	wantClaim(t, open(t, " redis://:right%2Fone@"+address+"\r\n"), "s", "a", long, "a")

	_, err := Open(t.Context(), "redis://:hunter2@"+address)
	if shown := fmt.Sprint(err); !strings.Contains(shown, "WRONGPASS") || strings.Contains(shown, "hunter2") {
		t.Errorf("got %v, want a refusal without the password", err)
	}
}

func TestInvalidURLsAreRefusedWithoutTheirPasswords(t *testing.T) {
	for _, text := range []string{
		"", "localhost:6379", "redis://", "http://:hunter2@localhost", "unix:///hunter2", "redis://:hunter2",
		"redis://:hunter2%zz@localhost", "redis://user:1/hunter2@localhost", "redis://user:1#hunter2@localhost",
		"redis://user:1?client_name=hunter2@localhost", "redis://localhost/hunter2", "redis://localhost?hunter2=1",
		"redis://:hunter2@one,two", "redis://:hunter2@localhost?ca_file=ca.pem", "redis+sentinel://:hunter2@localhost",
		"redis+cluster://:hunter2@localhost/1",
		"redis+sentinel://user:1/hunter2@localhost/berth",
		"redis+sentinel://localhost/berth?sentinel_password=a&hunter2", "redis+other://:hunter2@localhost",
	} {
		_, err := parseURL(text)
		shown := fmt.Sprint(err)
		if !strings.Contains(shown, "invalid Redis URL") || strings.Contains(shown, "hunter2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestRedissStartsWithATLSHandshake(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	first := make(chan byte, 1)
	go func() {
		defer close(first)
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		var head [1]byte
		_, _ = conn.Read(head[:])
		first <- head[0]
	}()
	if _, err := Open(t.Context(), "rediss://:hunter2@"+listener.Addr().String()+"?max_retries=-1"); err == nil {
		t.Error("opened a server that hung up")
	}
	listener.Close()
	const handshakeRecord = 22
	if got := <-first; got != handshakeRecord {
		t.Errorf("the first byte was %q", got)
	}
}
