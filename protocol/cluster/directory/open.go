package directory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/berth-sh/berth/protocol/cluster/certs"
)

// silenceClient stops go-redis from printing the failures that it also returns.
var silenceClient = sync.OnceFunc(logging.Disable)

// Open connects to the Redis at a URL, and fails if it does not answer. docs/reference/cluster.md has the forms.
func Open(ctx context.Context, url string) (Directory, error) {
	return connect(ctx, url, callTimeout)
}

func connect(ctx context.Context, url string, timeout time.Duration) (Directory, error) {
	t, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if t.tls != nil {
		store, err := certs.Open(*t.tls, slog.New(slog.DiscardHandler))
		if err != nil {
			return nil, fmt.Errorf("TLS for Redis: %w", err)
		}
		t.options.Dialer = store.Dial
	}
	silenceClient()
	r := &redisDirectory{
		client:    t.client(),
		timeout:   timeout,
		address:   strings.Join(t.addresses, ","),
		passwords: []string{t.options.Password, t.sentinelPassword},
		// Unlike keys, channels are shared by all of a server's databases.
		channel: fmt.Sprintf("berth:changes:%d", t.options.DB),
	}
	r.open, r.markClosed = context.WithCancel(context.Background())
	if err := r.call(ctx, "connect", func(ctx context.Context) error { return r.client.Ping(ctx).Err() }); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (t target) client() redis.UniversalClient {
	options := &redis.UniversalOptions{
		Addrs: t.addresses, Username: t.options.Username, Password: t.options.Password, DB: t.options.DB,
		MasterName: t.master, SentinelUsername: t.sentinelUsername, SentinelPassword: t.sentinelPassword,
		Dialer: t.options.Dialer, DialTimeout: callTimeout, ContextTimeoutEnabled: true, Protocol: 2,
		DialerRetries:            1, // commands are retried, and each dials anew
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	switch t.mode {
	case sentinel:
		return redis.NewFailoverClient(options.Failover())
	case sharded:
		return redis.NewClusterClient(options.Cluster())
	}
	// A single server's client keeps the rest of what the URL's query has set.
	t.options.DialTimeout, t.options.DialerRetries = options.DialTimeout, options.DialerRetries
	t.options.ContextTimeoutEnabled = options.ContextTimeoutEnabled
	t.options.Protocol = options.Protocol
	t.options.MaintNotificationsConfig = options.MaintNotificationsConfig
	return redis.NewClient(t.options)
}

// errURL quotes nothing, because the password could be anywhere in a malformed URL.
var errURL = errors.New("invalid Redis URL: expected redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], " +
	"redis+sentinel://[[USER]:PASSWORD@]HOST[:PORT][,HOST...]/MASTER[/DB] or " +
	"redis+cluster://[[USER]:PASSWORD@]HOST[:PORT][,HOST...], " +
	"with rediss in place of redis for TLS and its files, and any of / ? # % @ & + in a password percent-encoded")

// The ways in which Redis runs, as a URL's scheme ends.
const (
	standalone = ""
	sentinel   = "+sentinel"
	sharded    = "+cluster"
)

// target is what a URL says.
type target struct {
	mode      string
	addresses []string
	options   *redis.Options // of the servers that hold the data
	tls       *certs.Files   // nil without TLS

	master, sentinelUsername, sentinelPassword string
}

func parseURL(given string) (t target, err error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(given), "://")
	mode, isRedis := strings.CutPrefix(strings.ToLower(scheme), "redis")
	mode, secure := strings.CutPrefix(mode, "s")
	rest, rawQuery, _ := strings.Cut(rest, "?")
	authority, path, _ := strings.Cut(rest, "/")
	query, err := url.ParseQuery(rawQuery)
	if err != nil || !isRedis || mode != standalone && mode != sentinel && mode != sharded ||
		strings.Contains(given, "#") || strings.Contains(path+rawQuery, "@") {
		return t, errURL
	}
	take := func(name string) string {
		defer query.Del(name)
		return query.Get(name)
	}
	t.mode = mode
	if secure {
		pair := certs.Pair{CertFile: take("cert_file"), KeyFile: take("key_file")}
		t.tls = &certs.Files{Pair: pair, CAFile: take("ca_file"), ServerName: take("server_name")}
	}
	port := "6379"
	if mode == sentinel {
		t.master, path, _ = strings.Cut(path, "/")
		t.sentinelUsername, t.sentinelPassword = take("sentinel_username"), take("sentinel_password")
		port = "26379"
	}
	user := authority[:strings.LastIndex(authority, "@")+1]
	for host := range strings.SplitSeq(authority[len(user):], ",") {
		u, err := url.Parse("redis://" + strings.TrimSpace(host))
		if err != nil || u.Hostname() == "" {
			return t, errURL
		}
		t.addresses = append(t.addresses, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
	}
	// What is left of the query tunes the client of a single server.
	t.options, err = redis.ParseURL("redis://" + user + t.addresses[0] + "/" + path + "?" + query.Encode())
	switch {
	case err != nil,
		mode == standalone && len(t.addresses) > 1,
		mode != standalone && len(query) > 0,
		mode == sentinel && t.master == "",
		mode == sharded && t.options.DB != 0:
		return t, errURL
	}
	return t, nil
}
