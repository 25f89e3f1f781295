package directory

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/berth-sh/berth/protocol/cluster"
)

const resubscribeDelay = 250 * time.Millisecond

func (r *redisDirectory) Watch(ctx context.Context, seen func(Change)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.open, cancel)()
	for ctx.Err() == nil {
		r.subscribe(ctx, seen)
		_ = cluster.Sleep(ctx, resubscribeDelay)
	}
}

// subscribe passes on changes until ctx ends, or its connection breaks or ignores a ping.
func (r *redisDirectory) subscribe(ctx context.Context, seen func(Change)) {
	subscription := r.client.Subscribe(ctx, r.channel)
	defer subscription.Close()
	// Cancelling a context does not interrupt a read.
	defer context.AfterFunc(ctx, func() { subscription.Close() })()
	for pinged := false; ctx.Err() == nil; {
		received, err := subscription.ReceiveTimeout(ctx, callTimeout)
		pinged = errors.Is(err, os.ErrDeadlineExceeded) && !pinged
		if pinged {
			err = subscription.Ping(ctx)
		}
		if err != nil {
			return
		}
		if message, ok := received.(*redis.Message); ok {
			if change, ok := decodeChange(message.Payload); ok {
				seen(change)
			}
		}
	}
}
