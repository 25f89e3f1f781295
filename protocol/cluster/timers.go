package cluster

import (
	"context"
	"sync"
	"time"
)

// Sleep returns nil after d, or the cause of ctx if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Heartbeat calls beat after each interval. Once stop has returned, no call is under way.
func Heartbeat(interval time.Duration, beat func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var beating sync.WaitGroup
	beating.Go(func() {
		for Sleep(ctx, interval) == nil {
			beat()
		}
	})
	return func() {
		cancel()
		beating.Wait()
	}
}
