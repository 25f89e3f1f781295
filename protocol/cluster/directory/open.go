package directory

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// errURL quotes nothing, because the password could be anywhere in a malformed URL.
var errURL = errors.New("invalid Redis URL: expected redis://[[USER]:PASSWORD@]host[:port][/db], or rediss:// " +
	"for TLS, with any of / ? # % in the password percent-encoded")

// silenceClient stops go-redis from printing the failures that it also returns.
var silenceClient = sync.OnceFunc(logging.Disable)

// Open connects to the Redis at a redis:// or rediss:// URL, and fails if it does not answer.
func Open(ctx context.Context, url string) (Directory, error) {
	options, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	silenceClient()
	options.ContextTimeoutEnabled = true
	options.DialTimeout = callTimeout
	options.DialerRetries = 1 // commands are retried, and each dials anew
	options.Protocol = 2
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	r := &redisDirectory{
		client:   redis.NewClient(options),
		address:  options.Addr,
		password: options.Password,
		// Unlike keys, channels are shared by all of a server's databases.
		channel: fmt.Sprintf("berth:changes:%d", options.DB),
	}
	r.open, r.markClosed = context.WithCancel(context.Background())
	if err := r.call(ctx, "connect", func(ctx context.Context) error { return r.client.Ping(ctx).Err() }); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func parseURL(text string) (*redis.Options, error) {
	text = strings.Trim(text, " \t\r\n\ufeff")
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "redis" && u.Scheme != "rediss") || u.Hostname() == "" ||
		strings.Contains(text, "#") || strings.Contains(u.RawQuery, "@") {
		return nil, errURL
	}
	options, err := redis.ParseURL(text)
	if err != nil {
		return nil, errURL
	}
	return options, nil
}
