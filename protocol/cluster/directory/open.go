package directory

import (
	"context"
	"fmt"
	"log/slog"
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
